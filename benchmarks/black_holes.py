"""How much of a pool two users with broken jobs can close, by simulation of the real rules."""

import heapq
import random
from collections import Counter

from benchmarks.table import row
from nodeagent.htcondor.job_history import Job
from nodeagent.probes.checks import black_hole

NODES, SLOTS, HOURS = 10_000, 16, 8
LIMITS = black_hole.Limits(failures=20, owners=2, shorter_than=60, close_for=600)
GOOD_JOB, CLAIM_WORKLIFE = 2 * 3600, 1200
# A claim runs a broken job every 5 s. They are simulated in batches.
BATCH, BATCH_SECONDS = 12, 60


def closures_of_a_node(chance, share, lasting_jobs_count):
    """Each closure's start and end. `share` of all new claims go to each of the two users."""
    ledger, closures, end = black_hole.new_ledger(), [], HOURS * 3600
    # (when it is next heard of, its owner, when its job or claim began)
    slots = [(chance.expovariate(1 / GOOD_JOB), "good", -GOOD_JOB) for _ in range(SLOTS)]
    heapq.heapify(slots)
    while slots[0][0] < end:
        now, owner, began = heapq.heappop(slots)
        if owner == "good":
            seconds = now - began if lasting_jobs_count else 0
            black_hole.note_ended_job(
                ledger, Job(owner, began, now, seconds, "succeeded", ""), LIMITS
            )
        elif owner:
            for _, other, since in slots if lasting_jobs_count else ():
                if other == "good" and now - since >= LIMITS.shorter_than:
                    black_hole.note_lasting_job(ledger, since)
            until = ledger["closed_until"]
            counted = ledger["runs"].get(owner, {"count": 0})["count"]
            for _ in range(BATCH if counted < LIMITS.failures else 1):
                black_hole.note_ended_job(ledger, Job(owner, now, now, 0, "failed", "1"), LIMITS)
            if ledger["closed_until"] > until:
                closures.append((now, ledger["closed_until"]))
        if now < ledger["closed_until"]:
            heapq.heappush(slots, (ledger["closed_until"], "", now))
        elif owner not in ("good", "") and now - began < CLAIM_WORKLIFE:
            heapq.heappush(slots, (now + BATCH_SECONDS, owner, began))
        elif (draw := chance.random()) < 2 * share:
            heapq.heappush(slots, (now + BATCH_SECONDS, "a" if draw < share else "b", now))
        else:
            heapq.heappush(slots, (now + chance.expovariate(1 / GOOD_JOB), "good", now))
    return closures


def closed_share(share, lasting_jobs_count=True, nodes=NODES):
    """The mean and the peak, by the minute."""
    chance, closed = random.Random(1), Counter()
    for _ in range(nodes):
        for begin, end in closures_of_a_node(chance, share, lasting_jobs_count):
            closed.update(range(int(begin // 60), int(min(end / 60, HOURS * 60))))
    return sum(closed.values()) / nodes / (HOURS * 60), max(closed.values(), default=0) / nodes


def main():
    for share in (0.02, 0.1, 0.25):
        ours, plain = (closed_share(share, counts) for counts in (True, False))
        row(
            f"black holes: closed, with {share:.0%} of new claims each",
            "mean {:.2%}, peak {:.1%}".format(*ours),
            "no disregarding {:.1%}, {:.0%}".format(*plain),
        )
