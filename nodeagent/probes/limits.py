"""The resource limits that jobs inherit: those of the batch daemon, never the agent's own."""

from typing import Annotated, Optional, TypedDict

from nodeagent.model import ABSENT, DIRECT, OK, Attribute, Found, Metric, Reading
from nodeagent.probes.base import Probe, ProbeSettings, Target
from nodeagent.settings import Setting, matching
from nodeagent.system.host import Host
from nodeagent.system.processes import BATCH_DAEMONS, find_batch_daemon

# The largest integer that survives a trip through JSON.
UNLIMITED_KB = 2**53 - 1

ATTRIBUTES = (
    Attribute(
        "MEMLOCK_KB",
        "integer",
        "The soft limit on locked memory, in KiB. Unlimited is 2^53-1, so that `>=` works.",
        DIRECT,
    ),
    Attribute("HAS_UNLIMITED_MEMLOCK", "boolean", "Jobs may lock any amount of memory.", DIRECT),
    Attribute("ULIMIT_STACK_SIZE", "integer", "A job's stack limit in KiB; -1 for none.", DIRECT),
)
MEMLOCK = Metric("memlock_limit_bytes", ("daemon", "limit"), "The batch daemon's memlock limits.")


MEMLOCK_KB, IS_UNLIMITED, STACK_KB = (attribute.name for attribute in ATTRIBUTES)


class Settings(ProbeSettings):
    """The [limits] table."""

    daemon: Annotated[
        Optional[str],
        Setting(
            None,
            matching("|".join(BATCH_DAEMONS), f"one of {', '.join(BATCH_DAEMONS)}"),
            f"Whose limits to read. Unset: the first that runs of {', '.join(BATCH_DAEMONS)}.",
        ),
    ]


class BatchDaemon(TypedDict):
    """The process that was read, which saves the next reading a search."""

    pid: int
    daemon: str


class Limits(Probe[Settings, BatchDaemon]):
    """/proc/PID/limits of the batch daemon."""

    name = "limits"
    settings = Settings
    attributes = ATTRIBUTES
    metrics = (MEMLOCK,)
    events = ("new batch daemon",)
    is_light = True
    runs_programs = False

    def denial(self, target: Target[Settings], memo: Optional[BatchDaemon]) -> Found:
        return {}

    def read(self, host: Host, target: Target[Settings], memo: Optional[BatchDaemon]) -> Reading:
        names = (target.settings["daemon"],) if target.settings["daemon"] else BATCH_DAEMONS
        pid, name = find_batch_daemon(host, names, memo["pid"] if memo else 0) or (0, "")
        table = host.text(f"/proc/{pid}/limits") if pid else ""
        if not table:
            reason = f"no batch daemon runs as root ({', '.join(names)})"
            return Reading(ABSENT, reason, dict.fromkeys(target.attributes()))

        soft, hard = limit(table, "Max locked memory")
        stack, most_stack = limit(table, "Max stack size")
        if name == "condor_startd":  # its starter raises the soft limit to the hard one
            stack = most_stack
        values: Found = {
            MEMLOCK_KB: UNLIMITED_KB if soft is None else min(soft // 1024, UNLIMITED_KB),
            IS_UNLIMITED: soft is None,
            STACK_KB: -1 if stack is None else stack // 1024,
        }
        samples = [
            MEMLOCK.sample(float("inf") if size is None else size, name, kind)
            for kind, size in (("soft", soft), ("hard", hard))
        ]
        reason = f"{name} has a memlock limit of {describe(soft)} (hard: {describe(hard)})"
        memo = BatchDaemon(pid=pid, daemon=name)
        return Reading(OK, reason, values, samples=samples, memo=memo, watch=pid)


def limit(table: str, label: str) -> list[Optional[int]]:
    """The soft and the hard limit; None is unlimited."""
    fields = table.partition(label)[2].split()[:2]
    return [None if field == "unlimited" else int(field) for field in fields]


def describe(size: Optional[int]) -> str:
    return "unlimited" if size is None else f"{size // 1024} KiB"


PROBE = Limits()
