"""Whether a job can reach a path, and which of several paths to advertise."""

import os
import time
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple, Optional, TypedDict

from nodeagent.model import ABSENT, FAILED, OK, TIMEOUT, Status
from nodeagent.probes.software import scout
from nodeagent.system.host import NOT_THERE, Host, natural_order

JOB_FOLDERS = ["/usr/local/bin", "/usr/bin", "/bin"]
MPI_FOLDERS = [
    "/usr/lib64/openmpi*/bin",
    "/usr/lib64/mpich*/bin",
    "/usr/lib64/mvapich*/bin",
    "/usr/lib64/mpi/gcc/*/bin",
    "/usr/mpi/*/*/bin",
    "/opt/openmpi*/bin",
    "/opt/amazon/openmpi*/bin",
    "/opt/intel/oneapi/mpi/latest/bin",
    "/opt/ohpc/pub/mpi/*/bin",
    "/opt/ohpc/pub/mpi/*/*/bin",
]
# How long to wait for a path that hung last time too, while another one works.
SHORT_WAIT = 1.0
LOSSES_KEPT = 16


class Verdict(NamedTuple):
    """What was found at one path."""

    status: Status
    reason: str = ""


class Choice(TypedDict):
    """The path in use, and what is held against the others."""

    path: Optional[str]
    lost: dict[str, Optional[float]]  # once in use; since when it has worked again, if it does
    hung: list[str]  # patterns


def command_patterns(command: str, folders: list[str]) -> list[str]:
    if command.startswith("/"):
        return [command]
    more = MPI_FOLDERS if command in ("mpirun", "mpiexec") else []
    return [f"{folder}/{command}" for folder in folders + more]


def find_command(host: Host, command: str, folders: list[str]) -> Optional[str]:
    paths = (path for each in command_patterns(command, folders) for path in matches(host, each))
    return next((path for path in paths if reach(host, path, is_command=True).status == OK), None)


def matches(host: Host, pattern: str, folder: str = "") -> Iterator[str]:
    """Highest version first. Unlike `Host.glob` it looks at none, so a dead one hides no other."""
    part, _, rest = pattern.lstrip("/").partition("/")
    if not part:
        yield folder or "/"
        return
    names = [part]
    if not set(part).isdisjoint("*?["):
        alike = (n for n in host.entries(folder or "/") if n.startswith(".") == (part[0] == "."))
        names = sorted((n for n in alike if fnmatchcase(n, part)), key=natural_order, reverse=True)
    for name in names:
        yield from matches(host, rest, f"{folder}/{name}")


def reach(host: Host, path: str, is_command: bool = False) -> Verdict:
    """Makes the path's file system answer, and so hangs if that does."""
    try:
        if not (host.is_program(path) if is_command else host.stat(path)):
            return Verdict(ABSENT)
        has_content = host.touch(path)
    except NOT_THERE:
        return Verdict(ABSENT)
    except OSError as error:
        # A program need not be readable to run, nor a folder to be entered.
        if isinstance(error, PermissionError) and (host.is_program(path) or host.stat(f"{path}/.")):
            return Verdict(OK)
        return Verdict(FAILED, f"{path}: {error.strerror}")
    if not has_content and host.is_folder(path):  # as a mount point is when its mount has gone
        return Verdict(ABSENT, f"{path} is an empty folder")
    return Verdict(OK)


def with_content(host: Host, path: str) -> list[str]:
    """The paths to watch: for a folder, also one thing in it, which goes when it is emptied."""
    try:
        with os.scandir(host.locate(path)) as entries:
            return [path, f"{path}/{next(entries).name}"]
    except (OSError, StopIteration):
        return [path]


class Search:
    """One reading's look at the patterns of an entry, in their order."""

    def __init__(
        self, host: Host, last: Optional[Choice], timeout: float, restore_after: float
    ) -> None:
        self.host, self.restore_after = host, restore_after
        self.is_first = last is None
        self.last = last or Choice(path=None, lost={}, hung=[])
        self.choice = Choice(path=None, lost=dict.fromkeys(self.last["lost"]), hung=[])
        self.deadline = time.monotonic() + timeout
        self.passed_over: list[Verdict] = []  # those that have a reason
        self.held: list[str] = []  # these work, but have not been back for long enough

    def choose(self, patterns: list[str], judge: Callable[[str], Verdict]) -> Optional[str]:
        """The first path that works. One that was lost waits its time, if another works."""
        now, lost = time.monotonic(), self.choice["lost"]
        chosen, in_use = None, self.last["path"]
        for path in self._working(patterns, judge):
            if path in lost:
                lost[path] = since = self.last["lost"][path] or now
                if path != in_use and now - since < self.restore_after:
                    self.held.append(path)
                    continue
            chosen = path
            break
        chosen = chosen or next(iter(self.held), None)
        if in_use and (not chosen or rank(in_use, patterns) > rank(chosen, patterns)):
            lost[in_use] = None
        self.choice["path"], self.choice["lost"] = chosen, dict([*lost.items()][-LOSSES_KEPT:])
        return chosen

    def _working(self, patterns: list[str], judge: Callable[[str], Verdict]) -> Iterator[str]:
        for pattern in patterns:
            # A scout costs a fork, so the usual folders and a lone pattern get none.
            is_usual = os.path.dirname(pattern) in (*JOB_FOLDERS, *MPI_FOLDERS, "/usr/sbin")
            if len(patterns) > 1 and not is_usual and self._hangs(pattern, patterns[-1]):
                self.choice["hung"].append(pattern)
                self.passed_over.append(Verdict(TIMEOUT, f"{pattern} does not answer"))
                continue
            for path in matches(self.host, pattern):
                verdict = judge(path)
                if verdict.status == OK:
                    yield path
                elif verdict.reason:
                    self.passed_over.append(verdict)
                    if verdict.status == FAILED and os.path.dirname(path) in JOB_FOLDERS:
                        return  # a job's shell would find this one, and look no further

    def _hangs(self, pattern: str, last_pattern: str) -> bool:
        has_hung = pattern in self.last["hung"]
        seconds = max(self.deadline - time.monotonic(), 0) * (
            0.8 if pattern == last_pattern else 0.5
        )
        if has_hung and self.last["path"]:
            seconds = min(seconds, SHORT_WAIT)

        def look() -> bool:
            return any(reach(self.host, path).status == OK for path in matches(self.host, pattern))

        def find_out() -> bool:
            if (has_hung or self.is_first) and scout.is_one_stuck(pattern):
                return True
            return not scout.ends_in_time(pattern, look, seconds)

        return bool(self.host.ask(f"hang at {pattern}", find_out))


def rank(path: str, patterns: list[str]) -> tuple[int, list[object]]:
    """Higher for the path that is tried first."""
    at = next((at for at, each in enumerate(patterns) if fnmatchcase(path, each)), 0)
    return -at, natural_order(path)
