"""The real policy, with its default settings, on a simulated clock."""

from nodeagent.advert.policy import Memory, Rules, step
from nodeagent.model import DIRECT, FAULTS, MEASURE, REMARK

PACES = {"REV": MEASURE, "LIMIT": DIRECT, "NOTE": REMARK, "OFFLINE": FAULTS}
RESTORE, GAP = 300, 120


def play(events, until, jitter=0.5):
    """Run the policy over (time, readings) as the daemon does. Returns each (time, advert)."""
    memory, published = Memory(), []
    for at, (now, seen) in enumerate(events):
        end = events[at + 1][0] if at + 1 < len(events) else until
        fresh = () if at else seen
        while now < end:
            before = memory.advert
            memory, due = step(memory, seen, PACES, fresh, now, Rules(RESTORE, GAP, jitter))
            if memory.advert != before:
                published.append((now, memory.advert))
            assert all(when > now for when in due.values())
            now, fresh = min(due.values(), default=end), ()
    return published
