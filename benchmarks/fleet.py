"""A day of 10,000 nodes, all booted in the same second: the real policy on a simulated clock."""

from collections import Counter

from benchmarks.table import row
from nodeagent.advert.policy import jitter_of, until_next
from tests.fakes.clock import play

NODES, DAY, REPOSITORIES, INTERVAL = 10_000, 86400, 8, 30
OUTAGE = (43200, 43800)
# The world: when it changes, and what a probe finds at a given moment.
SCENARIOS = {
    "nothing changes": ((), lambda now: {"HAS": True, "REV": 1}),
    "a revision every 5 min": (range(300, DAY, 300), lambda now: {"HAS": True, "REV": now // 300}),
    "a proxy fails for 10 min": (
        OUTAGE,
        lambda now: {"HAS": False} if OUTAGE[0] <= now < OUTAGE[1] else {"HAS": True, "REV": 1},
    ),
}


def main():
    jitters = [jitter_of(f"node{number:05}.example.org") for number in range(NODES)]
    turns = Counter(int(until_next(INTERVAL, 0, jitter)) for jitter in jitters)
    peak, mean = max(turns.values()) * REPOSITORIES, NODES * REPOSITORIES / INTERVAL
    row("fleet: CVMFS probes a second after the boot, peak", str(peak), f"even spread {mean:.0f}")
    for name, (changes, world) in SCENARIOS.items():
        losses, others = Counter(), Counter()
        for jitter in jitters:
            readings = [0, *(moment + until_next(INTERVAL, moment, jitter) for moment in changes)]
            for when, advert in play([(now, world(now)) for now in readings], DAY, jitter)[1:]:
                (others if advert["HAS"] else losses)[int(when)] += 1
        daily = (sum(losses.values()) + sum(others.values())) / NODES
        row(f"fleet: {name}: updates a node a day", f"{daily:.1f}")
        row(f"fleet: {name}: mean updates a second", f"{daily * NODES / DAY:.1f}")
        for kind, counts in (("losses", losses), ("gains" if losses else "updates", others)):
            if counts:
                row(f"fleet: {name}: peak {kind} a second", str(max(counts.values())))
