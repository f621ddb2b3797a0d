"""Find processes in /proc."""

import os
from typing import Optional

from nodeagent.system.host import Host

BATCH_DAEMONS = ("condor_startd", "slurmd", "pbs_mom", "sbatchd")
JOB_PARENTS = ("condor_starter", "slurmstepd", "res")


def exists(pid: int) -> bool:
    """Whether there is such a process or, for a negative number, such a group."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def status(host: Host, pid: int) -> dict[str, list[str]]:
    lines = (line.partition(":") for line in host.text(f"/proc/{pid}/status").split("\n"))
    return {key: value.split() for key, _, value in lines if value.strip()}


def pids(host: Host) -> list[int]:
    return sorted(map(int, filter(str.isdecimal, host.entries("/proc"))))


def name_of(host: Host, pid: int) -> str:
    return host.text(f"/proc/{pid}/comm") or " ".join(status(host, pid).get("Name", []))


def is_the_sites(host: Host, pid: int) -> bool:
    """Jobs run batch daemons too: as their user, or as root in a container of their own."""
    own = status(host, pid)
    if not own or own.get("State", ["R"])[0] == "Z" or len(own.get("NSpid", [])) > 1:
        return False
    for _ in range(64):
        if own.get("Uid", [""])[0] != "0":
            return False
        parent = int(own.get("PPid", ["0"])[0])
        own = status(host, parent)
        if parent <= 1 or not own:
            return True
        if own.get("Name", [""])[0] in JOB_PARENTS + BATCH_DAEMONS:
            return False
    return False


def is_running(host: Host, pid: int, name: str) -> bool:
    return name_of(host, pid) == name and is_the_sites(host, pid)


def find_batch_daemon(
    host: Host, names: tuple[str, ...], last: int = 0
) -> Optional[tuple[int, str]]:
    """The site's daemon of the earliest of these names. `last` saves the search if it still is."""
    if last and is_running(host, last, names[0]):
        return last, names[0]
    others = []
    for pid in pids(host):
        if (name := name_of(host, pid)) in names and is_the_sites(host, pid):
            if name == names[0]:
                return pid, name
            others.append((pid, name))
    return min(others, key=lambda found: names.index(found[1]), default=None)


def was_starved(pid: int, timeout: float) -> bool:
    """Whether a process and its children waited for a processor for half of their time."""
    host = Host()
    family = [str(pid), *host.text(f"/proc/{pid}/task/{pid}/children").split()]
    waits = (host.text(f"/proc/{member}/schedstat").split()[1:2] for member in family)
    return sum(int(wait[0]) for wait in waits if wait) / 1e9 > timeout / 2
