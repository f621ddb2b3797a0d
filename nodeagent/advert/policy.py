"""What to advertise and when: one pure step, with no clock and no I/O."""

from collections.abc import Collection, Mapping
from typing import NamedTuple, Optional

from nodeagent.model import CAPABILITY, DIRECT, FAULTS, REMARK, REVISION, Value, Values, same

LOSSES_SHARE = 5
REVISION_GAP = 30 * 60
REVISION_SPREAD = 10 * 60
LONG_AGO = -1e9

# The kinds of change.
FRESH, LOSS, CORRECTION, GAIN, MINOR, RIDER = range(6)


class Rules(NamedTuple):
    restore_after: float
    min_gap: float
    jitter: float  # 0 to 1, fixed for a host


class Memory(NamedTuple):
    advert: Values = {}
    lost: list[str] = []  # what was lost once must prove itself whenever it returns
    waiting: dict[str, tuple[float, Optional[Value]]] = {}  # since when, and for which value
    last_change: float = LONG_AGO
    last_loss: float = LONG_AGO


def step(
    memory: Memory,
    seen: Values,
    paces: Mapping[str, str],
    fresh: Collection[str],
    now: float,
    rules: Rules,
) -> tuple[Memory, dict[str, float]]:
    """The new memory, and when each change that is held back falls due.

    `fresh` names the attributes that were just read for the first time, after a boot or a reload.
    """
    lost = set(memory.lost).difference(fresh)
    waiting, ripe, due, kinds = {}, set(), {}, {}
    for name in memory.advert.keys() | seen.keys():
        old, new, pace = memory.advert.get(name), seen.get(name), paces.get(name, CAPABILITY)
        if same(old, new):
            continue
        kind = kinds[name] = FRESH if name in fresh else classify(old, new, pace)
        since, awaited = memory.waiting.get(name, (now, new))
        # A count must hold steady. A path need not, lest its flag return without it.
        if pace in (CAPABILITY, FAULTS) and not same(awaited, new) and not isinstance(new, str):
            since = now
        waiting[name] = since, new
        ready = since + (rules.restore_after if kind == GAIN and name in lost else 0)
        if ready <= now:
            ripe.add(name)
        due[name] = _due(kind, ready, memory, rules)

    if not any(when <= now for when in due.values()):
        return memory._replace(lost=sorted(lost), waiting=waiting), due

    # One change is due, and every other that is ripe shares its reconfig.
    advert = {name: value for name, value in memory.advert.items() if name not in ripe}
    advert.update((name, seen[name]) for name in ripe if name in seen)
    lost.update(name for name in ripe if kinds[name] == LOSS)
    has_loss = any(kinds[name] in (LOSS, CORRECTION) for name in ripe)
    waiting = {name: wait for name, wait in waiting.items() if name not in ripe}
    memory = Memory(advert, sorted(lost), waiting, now, now if has_loss else memory.last_loss)
    return step(memory, seen, paces, (), now, rules)


def classify(old: Optional[Value], new: Optional[Value], pace: str) -> int:
    if pace == DIRECT:
        return FRESH
    if pace == FAULTS:
        before, after = (set(each if isinstance(each, list) else ()) for each in (old, new))
        return LOSS if after - before else GAIN
    had, has = (each is not None and each is not False for each in (old, new))
    if not (had and has):
        return LOSS if had else GAIN if has else MINOR
    if pace in (REVISION, REMARK):
        return RIDER if pace == REVISION else MINOR
    if isinstance(old, (int, float)) and isinstance(new, (int, float)):
        return LOSS if new < old else GAIN
    return CORRECTION


def _due(kind: int, ready: float, memory: Memory, rules: Rules) -> float:
    if kind == FRESH:
        return ready
    if kind in (LOSS, CORRECTION):
        return max(ready, memory.last_loss + LOSSES_SHARE)
    if kind == RIDER:
        return max(ready, memory.last_change + REVISION_GAP) + rules.jitter * REVISION_SPREAD
    return max(ready + rules.jitter * rules.min_gap, memory.last_change + rules.min_gap)


def until_next(interval: float, now: float, jitter: float) -> float:
    """Seconds to this host's next turn at periodic work. Hosts that boot together still differ."""
    return interval - (now - jitter * interval) % interval
