"""What the agent knows, as it shares it with its own next run, with commands and with outputs."""

import json
import time
from binascii import crc32
from typing import Any, Literal, NamedTuple, Optional, TypedDict

from nodeagent.advert import identity
from nodeagent.advert.overrides import Overrides
from nodeagent.advert.policy import Memory
from nodeagent.model import Metric, Reading, Standing, Value, Values
from nodeagent.system import files
from nodeagent.system.files import Places
from nodeagent.system.processes import exists

FORMAT = 2
Verdict = Literal["passed", "returned", "unchecked"]  # of the gate, on one job


class Hold(TypedDict):
    """A change that the policy holds back."""

    value: Optional[Value]
    due: float  # by the monotonic clock


class Change(TypedDict):
    """A change that went into the advert."""

    time: float
    old: Optional[Value]
    new: Optional[Value]
    reason: str


class OutputState(TypedDict):
    """How an output stands."""

    status: Standing
    detail: str
    updates: int  # reconfigs and the like, since the boot
    light_updates: int  # those that took no reconfig
    warnings: list[str]
    notes: list[str]


class Retired(TypedDict):
    """An output that the config has dropped, and that has yet to be withdrawn from."""

    output: str
    settings: dict[str, Any]


class State(NamedTuple):
    """The advert and all that explains it. It is good for one boot."""

    advert: Values = {}
    reasons: dict[str, str] = {}
    meanings: dict[str, list[str]] = {}  # each help text, and the names that it explains
    refused: dict[str, str] = {}  # names that are left out as harmful, and why
    lasting: list[str] = []  # names that stay when the advert expires
    held: dict[str, Hold] = {}
    history: dict[str, list[Change]] = {}
    overrides: Overrides = {}
    readings: dict[str, Reading] = {}
    outputs: dict[str, OutputState] = {}
    policy: Memory = Memory()
    accepted: dict[str, str] = {}  # the reason behind each value when the policy took it
    # The settings of each output that is on, so that expiry needs no config.
    publishing: dict[str, dict[str, Any]] = {}
    retired: list[Retired] = []
    losses: dict[str, float] = {}  # what is lost and not back: when, by the monotonic clock
    last_loss: float = 0.0  # by the wall clock, which is the one that schedulers go by
    has_gate: bool = False
    gate_answers: dict[Verdict, int] = {}  # how many jobs got each verdict
    check_metrics: list[Metric] = []  # so that the metrics server need not load the checks
    config_path: Optional[str] = None
    config_digest: int = 0
    config_error: str = ""
    overrides_error: str = ""
    complaints: dict[str, str] = {}  # the daemon's own troubles, by subject
    has_expired: bool = False
    expire_after: float = 0.0
    pid: int = 0  # of the daemon, while it runs
    alive: float = 0.0  # when the agent last vouched for the advert, by the monotonic clock
    heard: float = 0.0  # when the daemon last wrote the state
    boot: str = ""

    @property
    def age(self) -> float:
        return time.monotonic() - self.alive

    def held_for(self, name: str) -> float:
        return self.held[name]["due"] - time.monotonic()

    @property
    def is_running(self) -> bool:
        return self.pid > 0 and exists(self.pid)

    @property
    def is_expired(self) -> bool:
        return self.age >= self.expire_after


def encode(state: State) -> bytes:
    readings = {key: reading._asdict() for key, reading in state.readings.items()}
    fields = dict(state._asdict(), readings=readings, policy=state.policy._asdict())
    body = json.dumps(fields, separators=(",", ":")).encode()
    return _head(FORMAT, body) + body + b"}\n"


def decode(data: bytes) -> Optional[State]:
    """None for a damaged file, one of a later release, or one from before the last boot."""
    body = data.partition(b'"state":')[2][:-2]
    if data.startswith(_head(FORMAT, body)):
        fields = json.loads(body)
    elif data.startswith(_head(1, body)):
        from nodeagent.advert.migration import from_format_1

        fields = from_format_1(json.loads(body))
    else:
        return None
    raw: Any = State(**_known(State._fields, fields))
    state = State._replace(
        raw,
        readings={key: Reading(**_known(Reading._fields, r)) for key, r in raw.readings.items()},
        check_metrics=[Metric(n, tuple(labels), text) for n, labels, text in raw.check_metrics],
        policy=Memory(**_known(Memory._fields, raw.policy)),
    )
    return state if state.boot == files.boot_id() else None


def _known(names: tuple[str, ...], fields: dict[str, Any]) -> dict[str, Any]:
    """Within a format, releases may add and drop fields that have defaults."""
    return {name: value for name, value in fields.items() if name in names}


def _head(format_number: int, body: bytes) -> bytes:
    return b'{"format":%d,"crc32":"%08x","state":' % (format_number, crc32(body))


def load(places: Places) -> Optional[State]:
    try:
        return decode(files.read(places.state) or b"")
    except OSError:
        return None


def expired(state: State) -> State:
    """What is left once the agent has been down too long."""
    kept = set(state.lasting)
    advert = {name: value for name, value in state.advert.items() if name in kept}
    kept.add(identity.EXPIRED.name)
    remembered = {name: value for name, value in advert.items() if name not in identity.LASTING}
    gone = dict.fromkeys(state.advert.keys() - kept, "withdrawn, because the agent is down")
    advert[identity.EXPIRED.name] = True
    readings = {
        key: reading._replace(values={n: v for n, v in reading.values.items() if n in kept})
        for key, reading in state.readings.items()
    }
    return state._replace(
        advert=advert,
        reasons={**state.reasons, **gone},
        held={},
        policy=state.policy._replace(advert=remembered, waiting={}, floors={}),
        readings=readings,
        has_expired=True,
        last_loss=time.time() if gone else state.last_loss,
    )
