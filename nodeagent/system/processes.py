"""Find processes in /proc."""

import os
import resource
import signal
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, Optional

from nodeagent.system.host import Host

BATCH_DAEMONS = ("condor_startd", "slurmd", "pbs_mom", "sbatchd")
JOB_PARENTS = ("condor_starter", "slurmstepd", "res")
RLIMIT_LOCKS = 10


def exists(pid: int) -> bool:
    """Whether there is such a process or, for a negative number, such a group."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


class Process(NamedTuple):
    """What /proc/PID/status says."""

    name: str
    state: str  # a letter, as in ps
    parent: int
    uid: Optional[int]  # the real one
    is_in_container: bool
    pending_signals: int  # a bit for each


def describe(host: Host, pid: int) -> Optional[Process]:
    text = "\n" + host.text(f"/proc/{pid}/status")

    def field(label: str) -> list[str]:
        return text.partition(f"\n{label}:")[2].partition("\n")[0].split()

    if not text.strip():
        return None
    return Process(
        name=" ".join(field("Name")),
        state=next(iter(field("State")), "R"),
        parent=next(map(int, field("PPid")), 0),
        uid=next(map(int, field("Uid")), None),
        is_in_container=len(field("NSpid")) > 1,
        pending_signals=int(next(iter(field("SigPnd")), "0"), 16),
    )


def pids(host: Host) -> list[int]:
    return sorted(map(int, filter(str.isdecimal, host.entries("/proc"))))


def name_of(host: Host, pid: int) -> str:
    if name := host.text(f"/proc/{pid}/comm"):
        return name
    process = describe(host, pid)
    return process.name if process else ""


def is_the_sites(host: Host, pid: int) -> bool:
    """Whether root started this daemon outside any job. Pilot jobs run batch daemons too."""
    process = describe(host, pid)
    if not process or process.state == "Z" or process.is_in_container:
        return False
    for _ in range(64):
        if process.uid != 0:
            return False
        parent = describe(host, process.parent)
        if process.parent <= 1 or not parent:
            return True
        if parent.name in JOB_PARENTS + BATCH_DAEMONS:
            return False
        process = parent
    return False


def is_running(host: Host, pid: int, name: str) -> bool:
    return name_of(host, pid) == name and is_the_sites(host, pid)


def find_batch_daemon(
    host: Host, names: tuple[str, ...], last: int = 0
) -> Optional[tuple[int, str]]:
    """The site's daemon whose name comes first in `names`. The process `last` is tried first."""
    if last and is_running(host, last, names[0]):
        return last, names[0]
    others = []
    for pid in pids(host):
        if (name := name_of(host, pid)) in names and is_the_sites(host, pid):
            if name == names[0]:
                return pid, name
            others.append((pid, name))
    return min(others, key=lambda found: names.index(found[1]), default=None)


def descendants(pid: int) -> list[int]:
    host, family = Host(), [pid]
    for parent in family:  # which grows meanwhile
        for thread in host.entries(f"/proc/{parent}/task"):
            family += map(int, host.text(f"/proc/{parent}/task/{thread}/children").split())
    return family[1:]


def set_tag(tag: int) -> None:
    """Mark this process and all that it starts, in a way that outlives it and any exec.

    The mark is the limit on file locks, which Linux has not enforced since 2.4.
    """
    with suppress(OSError, ValueError):
        resource.setrlimit(RLIMIT_LOCKS, (tag, resource.getrlimit(RLIMIT_LOCKS)[1]))


def tag_of(pid: int) -> Optional[int]:
    limit = Host().text(f"/proc/{pid}/limits").partition("Max file locks")[2].split()[:1]
    return int(limit[0]) if limit and limit[0].isdecimal() else None


def left_hanging() -> Iterator[tuple[int, Process]]:
    """The probes, of any run, that have been killed and are still there."""
    host = Host()
    for pid in pids(host):
        with suppress(OSError):  # it has ended
            # Every probe is a batch process, and asking that is far cheaper than reading /proc.
            if os.sched_getscheduler(pid) == os.SCHED_BATCH and (process := describe(host, pid)):
                was_killed = process.pending_signals >> (signal.SIGKILL - 1) & 1
                if was_killed and process.state == "D":
                    yield pid, process


def was_starved(pid: int, timeout: float) -> bool:
    """Whether a process and its descendants waited for a processor for half of their time."""
    host = Host()
    family = [pid, *descendants(pid)]
    waits = (host.text(f"/proc/{member}/schedstat").split()[1:2] for member in family)
    return sum(int(wait[0]) for wait in waits if wait) / 1e9 > timeout / 2
