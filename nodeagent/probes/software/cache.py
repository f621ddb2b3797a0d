"""Answers that take a program to find out, kept until their files change or they are old."""

import os
import resource
import time
from binascii import crc32
from collections.abc import Callable, Iterable
from typing import Optional, TypedDict, cast

from nodeagent.system.host import Answer, Host

OLD_AFTER_INTERVALS, OLD_AFTER_AT_LEAST = 6, 10.0
# Any user can cause events. A question that takes more processor time than this is repeated for
# them only within its share of a core.
CHEAP, SHARE_OF_A_CORE = 0.05, 0.001


class Kept(TypedDict):
    """One answer, and what tells whether it still holds."""

    answer: object
    fingerprint: Optional[int]  # None if a file changed while the program ran
    time: float
    cpu_seconds: float


class Cache:
    """Lasts for one reading. `kept` goes into the memo, and comes back as `last`."""

    def __init__(
        self, host: Host, last: Optional[dict[str, Kept]], interval: float, is_prompted: bool
    ) -> None:
        self.host, self.last, self.is_prompted = host, last or {}, is_prompted
        self.max_age = max(OLD_AFTER_INTERVALS * interval, OLD_AFTER_AT_LEAST)
        self.kept: dict[str, Kept] = {}

    def ask(
        self,
        question: str,
        find_out: Callable[[], Answer],
        files_of: Callable[[Answer], Iterable[str]],
        is_fault: Callable[[Answer], object],
        given: str = "",
    ) -> Optional[Answer]:
        """As `Host.ask`. An answer depends on the files that `files_of` names, and on `given`."""
        key = question + given
        if last := self.last.get(key):
            kept = cast(Answer, last["answer"])
            is_in_doubt = self.is_prompted or bool(is_fault(kept))
            is_old = time.monotonic() - last["time"] >= self._lifetime(last, is_in_doubt)
            if not is_old and last["fingerprint"] == fingerprint(files_of(kept)):
                self.kept[key] = last
                return kept
        began, used = time.time(), programs_cpu_seconds()
        answer = self.host.ask(question, find_out)
        if answer is not None and self.host.live:
            self.kept[key] = Kept(
                answer=answer,
                fingerprint=fingerprint(files_of(answer), unchanged_since=began),
                time=time.monotonic(),
                cpu_seconds=programs_cpu_seconds() - used,
            )
        return answer

    def _lifetime(self, kept: Kept, is_in_doubt: bool) -> float:
        if not is_in_doubt:
            return self.max_age
        cost = kept["cpu_seconds"]
        return 0 if cost < CHEAP else min(cost / SHARE_OF_A_CORE, self.max_age)


def programs_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fingerprint(paths: Iterable[str], unchanged_since: float = float("inf")) -> Optional[int]:
    """Changes when one of these files does, or when a shared library comes or goes."""
    marks: list[object] = []
    for path in sorted({*paths, "/etc/ld.so.cache"}):
        try:
            file = os.stat(path)
        except OSError as error:
            marks.append(error.errno)
            continue
        if unchanged_since <= file.st_ctime <= time.time():
            return None
        marks.append((file.st_ino, file.st_size, file.st_ctime_ns))
    return crc32(repr(marks).encode())
