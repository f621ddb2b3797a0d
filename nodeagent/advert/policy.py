"""What to advertise and when: one pure step, with no clock and no I/O."""

from binascii import crc32
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple, Optional, TypedDict, get_args

from nodeagent.model import CAPABILITY, DIRECT, FAULTS, REMARK, REVISION, Pace, Value, Values, same

LOSSES_SHARE = 5
REVISION_GAP = 30 * 60
REVISION_SPREAD = 10 * 60
LONG_AGO = -1e9

Kind = Literal[
    "at once",  # a first reading, or an attribute that is never held
    "loss",
    "correction",  # a path or a version is another one now
    "gain",
    "minor",  # neither better nor worse
    "rider",  # waits to go out with some other change
]
KINDS: tuple[Kind, ...] = get_args(Kind)
AT_ONCE, LOSS, CORRECTION, GAIN, MINOR, RIDER = KINDS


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
    last_change: float = LONG_AGO
    last_loss: float = LONG_AGO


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
    ripe, due, kinds = set(), {}, {}
    for name in memory.advert.keys() | seen.keys():
        old, new, pace = memory.advert.get(name), seen.get(name), paces.get(name, CAPABILITY)
        if same(old, new):
            continue
        kind = kinds[name] = AT_ONCE if name in unheld else classify(old, new, pace)
        wait = memory.waiting.get(name, Wait(since=now, value=new))
        # A count that changes starts its wait again. A path does not: if it did, its flag would
        # be advertised before it, and a job would get no path.
        is_unsteady = not same(wait["value"], new) and not isinstance(new, str)
        since = now if is_unsteady and pace in (CAPABILITY, FAULTS) else wait["since"]
        waiting[name] = Wait(since=since, value=new)
        ready = since + (rules.restore_after if kind == GAIN and name in lost else 0)
        if ready <= now:
            ripe.add(name)
        due[name] = _due(kind, ready, memory, rules)

    if not any(when <= now for when in due.values()):
        return memory._replace(lost=sorted(lost), waiting=waiting), due

    # One change is due, and every other that has waited long enough goes out with it.
    advert = {name: value for name, value in memory.advert.items() if name not in ripe}
    advert.update((name, seen[name]) for name in ripe if name in seen)
    lost.update(name for name in ripe if kinds[name] == LOSS)
    has_loss = any(kinds[name] in (LOSS, CORRECTION) for name in ripe)
    waiting = {name: wait for name, wait in waiting.items() if name not in ripe}
    memory = Memory(advert, sorted(lost), waiting, now, now if has_loss else memory.last_loss)
    return step(memory, seen, paces, (), now, rules)


def classify(old: Optional[Value], new: Optional[Value], pace: Pace) -> Kind:
    if pace == DIRECT:
        return AT_ONCE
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


def _due(kind: Kind, ready: float, memory: Memory, rules: Rules) -> float:
    if kind == AT_ONCE:
        return ready
    if kind in (LOSS, CORRECTION):
        return max(ready, memory.last_loss + LOSSES_SHARE)
    if kind == RIDER:
        return max(ready, memory.last_change + REVISION_GAP) + rules.jitter * REVISION_SPREAD
    return max(ready + rules.jitter * rules.min_gap, memory.last_change + rules.min_gap)


def jitter_of(identity: str) -> float:
    """A number from 0 to 1 that differs between hosts."""
    # A CRC is linear, so similar names would bunch; the multiplication scatters them.
    return (crc32(identity.encode(errors="replace")) * 2654435761 % 2**32) / 2**32


def until_next(interval: float, now: float, jitter: float) -> float:
    """Seconds to this host's next turn at periodic work. Hosts that boot together still differ."""
    return interval - (now - jitter * interval) % interval
