"""What the agent knows, as it shares it with its own next run, with commands and with outputs."""

import json
import time
from binascii import crc32
from typing import Any, NamedTuple, Optional

from nodeagent.advert.policy import Memory
from nodeagent.model import OFFLINE_GPUS, Settings, Values
from nodeagent.system import files
from nodeagent.system.files import Places
from nodeagent.system.processes import exists

FORMAT = 1


class State(NamedTuple):
    advert: Values = {}
    reasons: dict[str, str] = {}
    meanings: dict[str, list[str]] = {}  # each text, and the names that it explains
    refused: dict[str, str] = {}
    lasting: list[str] = []
    held: dict[str, Settings] = {}  # value, and when it is due by the monotonic clock
    history: dict[str, list[Any]] = {}  # the last changes of each name: time, old, new, reason
    overrides: dict[str, Settings] = {}
    readings: dict[str, Settings] = {}
    outputs: dict[str, Settings] = {}  # see outputs.Receipt
    policy: Optional[list[Any]] = None
    accepted: dict[str, str] = {}  # the reason behind each value when the policy took it
    publishing: dict[str, Settings] = {}  # the settings to expire by, should the config break
    config_digest: int = 0
    config_error: str = ""
    expire_after: float = 0.0
    pid: int = 0  # of the daemon, while it runs
    alive: float = 0.0  # when all this was last vouched for, by the monotonic clock
    boot: str = ""

    @property
    def age(self) -> float:
        return time.monotonic() - self.alive

    @property
    def is_running(self) -> bool:
        return self.pid > 0 and exists(self.pid)

    @property
    def is_expired(self) -> bool:
        return self.age >= self.expire_after


def encode(state: State) -> bytes:
    body = json.dumps(state._asdict(), separators=(",", ":")).encode()
    return _head(body) + body + b"}\n"


def decode(data: bytes) -> Optional[State]:
    """None for a damaged file, or one from before the last boot."""
    body = data.partition(b'"state":')[2][:-2]
    if not data.startswith(_head(body)):
        return None
    state = State(**{key: value for key, value in json.loads(body).items() if key in State._fields})
    return state if state.boot == files.boot_id() else None


def _head(body: bytes) -> bytes:
    return b'{"format":%d,"crc32":"%08x","state":' % (FORMAT, crc32(body))


def load(places: Places) -> Optional[State]:
    try:
        return decode(files.read(places.state) or b"")
    except OSError:
        return None


def expired(state: State) -> State:
    """What is left once the agent has been down too long. Its return is like a boot."""
    kept = {*state.lasting, OFFLINE_GPUS}  # a failed card stays out of service
    advert = {name: value for name, value in state.advert.items() if name in kept}
    gone = dict.fromkeys(state.advert.keys() - kept, "withdrawn, because the agent is down")
    policy = state.policy and list(Memory(*state.policy)._replace(advert=advert, waiting={}))
    readings = {
        key: {**reading, "values": {n: v for n, v in reading["values"].items() if n in kept}}
        for key, reading in state.readings.items()
    }
    reasons = {**state.reasons, **gone}
    return state._replace(
        advert=advert, reasons=reasons, held={}, policy=policy, readings=readings, config_digest=-1
    )
