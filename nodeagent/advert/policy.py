"""What to advertise and when: one pure step, with no clock and no I/O."""

from binascii import crc32
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple, Optional, TypedDict, get_args

from nodeagent.model import (
    CAPABILITY,
    DIRECT,
    FAULTS,
    MEASURE,
    NOTE,
    REMARK,
    Found,
    Pace,
    Value,
    Values,
    same,
)

MEASURE_GAP = 10 * 60
LONG_AGO = -1e9

Kind = Literal[
    "at once",  # a first reading, or an attribute that is never held
    "loss",
    "correction",  # a path or a version is another one now
    "gain",
    "minor",  # neither better nor worse
    "drift",  # a measure has moved
]
KINDS: tuple[Kind, ...] = get_args(Kind)
AT_ONCE, LOSS, CORRECTION, GAIN, MINOR, DRIFT = KINDS


class Rules(NamedTuple):
    """The settings that the policy goes by."""

    restore_after: float
    min_gap: float
    jitter: float  # 0 to 1, fixed for a host


class Wait(TypedDict):
    """A change that has been seen and not yet advertised."""

    since: float
    value: Optional[Value]


class Memory(NamedTuple):
    """What the policy carries from one step to the next."""

    advert: Values = {}
    lost: list[str] = []  # these are held for `restore_after` each time that they return
    waiting: dict[str, Wait] = {}
    floors: dict[str, Wait] = {}  # for a count above the advert's: since when, and its lowest
    last_change: float = LONG_AGO


def step(
    memory: Memory,
    seen: Values,
    paces: Mapping[str, Pace],
    unheld: Collection[str],
    now: float,
    rules: Rules,
) -> tuple[Memory, dict[str, float]]:
    """The new memory, and when each change that is held back falls due.

    `unheld` names the attributes whose changes go out at once, as after a boot or a reload.
    """
    lost = set(memory.lost).difference(unheld)
    waiting: dict[str, Wait] = {}
    floors: dict[str, Wait] = {}
    ripe: Found = {}
    due, kinds = {}, {}
    for name in memory.advert.keys() | seen.keys():
        old, new, pace = memory.advert.get(name), seen.get(name), paces.get(name, CAPABILITY)
        if same(old, new):
            continue
        kind = kinds[name] = AT_ONCE if name in unheld else classify(old, new, pace)
        waits = [waiting.setdefault(name, _steady(memory.waiting.get(name), new, pace, now))]
        if kind == GAIN and pace == CAPABILITY and type(new) in (int, float):
            # A count that never holds still rises to the lowest that it has been meanwhile.
            waits.insert(0, floors.setdefault(name, _lowest(memory.floors.get(name), new, now)))
        hold = rules.restore_after if kind == GAIN and name in lost else 0
        ripe.update((name, wait["value"]) for wait in waits if wait["since"] + hold <= now)
        due[name] = _due(kind, min(wait["since"] for wait in waits) + hold, memory, rules)

    if not any(when <= now for when in due.values()):
        return memory._replace(lost=sorted(lost), waiting=waiting, floors=floors), due

    # One change is due, and every other that has waited long enough goes out with it.
    advert = {name: value for name, value in memory.advert.items() if name not in ripe}
    advert.update((name, value) for name, value in ripe.items() if value is not None)
    lost.update(name for name in ripe if kinds[name] == LOSS)
    floors = {name: floor for name, floor in floors.items() if name not in ripe}
    return step(Memory(advert, sorted(lost), waiting, floors, now), seen, paces, (), now, rules)


def _steady(wait: Optional[Wait], new: Optional[Value], pace: Pace, now: float) -> Wait:
    """A count that changes starts its wait again.

    A path does not: if it did, its flag would be advertised before it, and a job would get no path.
    """
    if wait is None:
        return Wait(since=now, value=new)
    has_moved = not same(wait["value"], new) and not isinstance(new, str)
    return Wait(
        since=now if has_moved and pace in (CAPABILITY, FAULTS) else wait["since"], value=new
    )


def _lowest(floor: Optional[Wait], new: Optional[Value], now: float) -> Wait:
    if floor and classify(floor["value"], new, CAPABILITY) == GAIN:
        return floor
    return Wait(since=floor["since"] if floor else now, value=new)


def takes_away(old: Optional[Value], new: Optional[Value], pace: Pace) -> bool:
    """Whether a job that matched the old value may fail under the new one."""
    kind = classify(old, new, CAPABILITY if pace == DIRECT else pace)
    return kind in (LOSS, CORRECTION) and not same(old, new)


def classify(old: Optional[Value], new: Optional[Value], pace: Pace) -> Kind:
    if pace == DIRECT:
        return AT_ONCE
    if pace == NOTE:
        return MINOR
    if pace == FAULTS:
        before, after = (set(each if isinstance(each, list) else ()) for each in (old, new))
        return LOSS if after - before else GAIN
    had, has = (each is not None and each is not False for each in (old, new))
    if not (had and has):
        return LOSS if had else GAIN if has else MINOR
    if isinstance(old, (int, float)) and isinstance(new, (int, float)):
        return DRIFT if pace in (MEASURE, REMARK) else LOSS if new < old else GAIN
    return MINOR if pace in (MEASURE, REMARK) else CORRECTION


def _due(kind: Kind, ready: float, memory: Memory, rules: Rules) -> float:
    if kind in (AT_ONCE, LOSS, CORRECTION):
        return ready
    if kind == DRIFT:  # at this host's own turn: a whole pool sees a new revision together
        return ready + until_next(MEASURE_GAP, ready, rules.jitter)
    return max(ready + rules.jitter * rules.min_gap, memory.last_change + rules.min_gap)


def jitter_of(identity: str) -> float:
    """A number from 0 to 1 that differs between hosts."""
    # A CRC is linear, so similar names would bunch; the multiplication scatters them.
    return (crc32(identity.encode(errors="replace")) * 2654435761 % 2**32) / 2**32


def until_next(interval: float, now: float, jitter: float) -> float:
    """Seconds to this host's next turn at periodic work. Hosts that boot together still differ."""
    return interval - (now - jitter * interval) % interval
