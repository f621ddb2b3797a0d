"""The traps that sites fall into. Each check runs in a child and yields findings."""

from typing import Literal, NamedTuple, Optional, cast, get_args

from nodeagent.model import Reading, Values
from nodeagent.probes import limits
from nodeagent.settings import Config
from nodeagent.system.host import Host

Level = Literal["ok", "note", "error"]
LEVELS: tuple[Level, ...] = get_args(Level)
OK, NOTE, ERROR = LEVELS


class Finding(NamedTuple):
    """One line of the report, with the steps that mend it."""

    level: Level
    subject: str
    text: str
    fix: list[str] = []


class Patient(NamedTuple):
    """The node, as it was probed just now."""

    config: Config
    host: Host
    readings: dict[str, Reading]
    advert: Values
    reasons: dict[str, str] = {}

    def reading_of(self, probe: str) -> Optional[Reading]:
        return self.readings.get(f"{probe}:")

    @property
    def batch_daemon(self) -> limits.BatchDaemon:
        reading = self.reading_of(limits.PROBE.name)
        found = cast(Optional[limits.BatchDaemon], reading.memo if reading else None)
        return found or limits.BatchDaemon(pid=0, daemon="")

    def runs(self, daemon: str) -> bool:
        return self.batch_daemon["daemon"] == daemon
