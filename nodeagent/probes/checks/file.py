"""A file that has to be there, and may have to be fresh, such as a list of revoked certificates."""

import time
from contextlib import suppress
from typing import Annotated, Optional

from nodeagent.model import Metric
from nodeagent.probes.base import HUNG_MOUNT, Target
from nodeagent.probes.checks.base import Check, CheckSettings, Findings, flag
from nodeagent.settings import absolute_path, entry, period
from nodeagent.system.host import Host
from nodeagent.text import span

AGE = Metric("file_age_seconds", ("check",), "Time since the newest match was modified.")


class Settings(CheckSettings):
    """A [file.NAME] table."""

    path: Annotated[str, entry(None, absolute_path, "A file or folder, or a glob.")]
    max_age: Annotated[Optional[float], entry(None, period, "How old the newest match may be.")]


class File(Check[Settings]):
    """An age only falls when the file is renewed, so it needs no hysteresis."""

    name = "file"
    settings = Settings
    attributes = flag(name, "The path of `[file.NAME]` exists, and is no older than `max_age`.")
    metrics = (AGE,)
    is_light = True

    def mistake(self, settings: Settings) -> str:
        return "" if settings["path"] else "expected a path"

    def paths(self, target: Target[Settings]) -> list[str]:
        return [target.settings["path"]]

    def remedy(self, target: Target[Settings], has_hung: bool) -> str:
        return HUNG_MOUNT if has_hung else f"check what should write {target.settings['path']}"

    def examine(self, host: Host, settings: Settings, findings: Findings) -> None:
        pattern = settings["path"]
        times = {path: found.st_mtime for path in host.glob(pattern) if (found := host.stat(path))}
        newest = max(times, key=times.__getitem__, default=pattern)
        findings.extras = findings.extras._replace(paths=[newest])
        if not times:
            return findings.fault(f"nothing that a job can reach at {pattern}")
        with suppress(PermissionError):  # a host key, say
            host.touch(newest)
        age, most = max(time.time() - times[newest], 0), settings["max_age"]
        findings.export(AGE, age)
        if most and age > most:
            findings.fault(f"{newest} is {span(age)} old, over {span(most)}")
        return findings.note(f"{newest} is {span(age)} old")


PROBE = File()
