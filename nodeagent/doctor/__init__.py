"""The traps that sites fall into. Each check runs in a child and yields findings."""

from typing import NamedTuple

from nodeagent.model import Config, Reading, Values
from nodeagent.system.host import Host

OK, NOTE, ERROR = "ok", "note", "error"


class Finding(NamedTuple):
    level: str
    subject: str
    text: str
    fix: list[str] = []


class Patient(NamedTuple):
    config: Config
    host: Host
    readings: dict[str, Reading]
    advert: Values

    @property
    def batch_daemon(self) -> tuple[str, int]:
        memo = self.readings["limits:"].memo if "limits:" in self.readings else None
        return (memo["daemon"], memo["pid"]) if memo else ("", 0)

    def uses(self, scheduler: str, daemon: str) -> bool:
        return bool(self.config[scheduler]["enabled"]) or self.batch_daemon[0] == daemon
