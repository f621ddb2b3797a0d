"""Faults that only the kernel's log tells of."""

import os
import re
import time
from collections.abc import Iterator
from typing import Annotated, Optional

from nodeagent.model import Metric
from nodeagent.probes.base import Target
from nodeagent.probes.checks.base import Check, CheckSettings, Findings, flag
from nodeagent.settings import Setting, list_of, period, regular_expression
from nodeagent.system.host import Host
from nodeagent.text import shorten, span

MATCHES = Metric("kernel_log_matches", (), "Lines within `window` that match a pattern.")
# A crashing job puts its own name at the head of a line, so each fixes more than a name can hold.
# Left out are corrected errors, Xids that a program causes, and the images that containers mount.
PATTERNS = [
    r"^mce: \[Hardware Error\]: CPU [0-9]+: Machine Check Exception",
    r"^(mce: Uncorrected hardware memory error|Memory failure: 0x|EDAC MC[0-9]+: [0-9]+ UE \w)",
    r"^(\w+: )?(critical medium|I/O) error, dev (?!loop|sr|fd|nbd)\w+, ",
    r"^nvme nvme[0-9]+: (controller is down|Removing after probe failure|Disabling device)",
    r"^(EXT[234]-fs error|BTRFS:? (error|critical)) \(device (?!loop)",
    r"^XFS \((?!loop)[\w-]+\): ((Metadata c|C)orruption|([Mm]etadata|[Ll]og) I/O [Ee]rror)",
    r"^NVRM: Xid \(PCI:[\w:.]+\): (48|62|64|74|79|95|119|120|140),",
]


class Settings(CheckSettings):
    """The [kernel_log] table."""

    patterns: Annotated[
        Optional[list[str]],
        Setting(
            None,
            list_of(regular_expression, 100),
            "Regular expressions. Unset: machine checks, disk and file system errors, and Xids "
            "that need a reset.",
        ),
    ]
    window: Annotated[float, Setting("1h", period, "How long a line keeps the check false.")]


class KernelLog(Check[Settings]):
    """It opens the log as root, and reads it as the probe user."""

    name = "kernel_log"
    settings = Settings
    attributes = flag(name, "No recent line of the kernel's log matches `patterns`.", False)
    metrics = (MATCHES,)
    advice = "dmesg --ctime --level emerg,alert,crit,err,warn"
    rests = 10
    _log: Optional[int] = None

    def prepare(self, host: Host, target: Target[Settings]) -> None:
        if host.live and os.geteuid() == 0 and os.path.exists("/dev/kmsg"):
            self._log = open_log()

    def examine(self, host: Host, settings: Settings, findings: Findings) -> None:
        if not host.live:
            return findings.cannot_tell("a captured node has no kernel log")
        try:
            log = self._log or open_log()
        except PermissionError:
            return findings.cannot_tell("only root may read the kernel's log")
        window, now = settings["window"], time.clock_gettime(time.CLOCK_MONOTONIC_RAW)
        patterns = PATTERNS if settings["patterns"] is None else settings["patterns"]
        matches = [
            text
            for when, text in lines(log)
            if now - when < window and any(re.search(pattern, text) for pattern in patterns)
        ]
        findings.export(MATCHES, len(matches))
        if matches:
            findings.fault(f"{len(matches)} in {span(window)}, the last: {shorten(matches[-1])}")
        return findings.note(f"no line matches in the last {span(window)}")


def open_log() -> int:
    return os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)


def lines(log: int) -> Iterator[tuple[float, str]]:
    """Each line, with its time since the boot, by a clock that no time daemon corrects."""
    while True:
        try:
            record = os.read(log, 8192)
        except BrokenPipeError:  # the oldest lines were overwritten meanwhile
            continue
        except BlockingIOError:
            return
        if not record:  # a container's stand-in for the log
            return
        head, _, text = record.decode(errors="replace").partition(";")
        yield int(head.split(",")[2]) / 1e6, text.partition("\n")[0]


PROBE = KernelLog()
