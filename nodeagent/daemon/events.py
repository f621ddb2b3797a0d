"""Events that outdate a reading: a process that exits, a mount that comes or goes."""

import os
import select
import time
from collections.abc import Callable, Hashable, Iterator
from itertools import islice

from nodeagent.runtime.loop import Callback, Loop
from nodeagent.system.mounts import MOUNTINFO
from nodeagent.system.processes import exists

LOOK_EVERY = 1
PAUSE_AFTER_EVENT = 1
TABLE_BYTES_A_SECOND = 10_000


class ProcessWatches:
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self._pids: dict[Hashable, int] = {}  # kept after an exit, so that it is reported once
        self._pidfds: dict[Hashable, int] = {}

    def set(self, key: Hashable, pid: int, on_exit: Callback) -> None:
        """Watch a process in place of the last one for this key; 0 for none."""
        if pid == self._pids.get(key, 0):
            return
        self._release(key)
        self._pids[key] = pid
        if not 0 < pid < 2**31:
            return

        def exited() -> None:
            self._release(key)
            on_exit()

        def look() -> None:
            is_there = exists(pid)
            self.loop.after(LOOK_EVERY * is_there, ("exit", key), look if is_there else exited)

        try:
            self._pidfds[key] = os.pidfd_open(pid)
        except (OSError, AttributeError):  # it has ended, or this Linux or Python has no pidfds
            look()
        else:
            self.loop.watch(self._pidfds[key], exited)

    def _release(self, key: Hashable) -> None:
        self.loop.cancel(("exit", key))
        if key in self._pidfds:
            self.loop.forget(self._pidfds[key])
            os.close(self._pidfds.pop(key))


class MountWatch:
    """Reports the folders below `base` whose mounts have changed.

    Jobs can mount many times a second, and a table of thousands takes milliseconds to read. So
    each event is followed by a pause, and a long table is read to its end only now and then. In
    between it is read as far as the mounts that we know, which is all that a loss needs.
    """

    def __init__(self, loop: Loop, on_change: Callable[[set[str]], object]) -> None:
        self.loop, self.on_change = loop, on_change
        self._base = b""
        self._table = os.open(MOUNTINFO, os.O_RDONLY)
        self._known: set[bytes] = set()
        self._read_whole_at = 0.0
        self._listen()

    def follow(self, base: str) -> None:
        self._base = b" " + os.fsencode(base).replace(b" ", rb"\040") if base else b""
        self._known = set(self._lines())

    def _listen(self) -> None:
        self.loop.watch(self._table, self._event, select.POLLPRI)

    def _lines(self) -> Iterator[bytes]:
        os.lseek(self._table, 0, os.SEEK_SET)
        rest = b""
        while self._base and (chunk := os.read(self._table, 65536)):
            whole, _, rest = (rest + chunk).rpartition(b"\n")
            if self._base in whole:
                yield from (line for line in whole.split(b"\n") if self._base in line)

    def _event(self) -> None:
        self.loop.forget(self._table)  # the kernel keeps what happens meanwhile
        self.loop.after(PAUSE_AFTER_EVENT, "mount events", self._listen)
        wait = self._read_whole_at - time.monotonic()
        if wait > 0 and set(islice(self._lines(), len(self._known))) == self._known:
            self.loop.after(wait, "mount table", self._compare)
        else:
            self._compare()

    def _compare(self) -> None:
        self.loop.cancel("mount table")
        lines = set(self._lines())
        size = os.lseek(self._table, 0, os.SEEK_CUR)
        self._read_whole_at = time.monotonic() + size / TABLE_BYTES_A_SECOND
        changed, self._known = lines ^ self._known, lines
        if changed:
            below = (line.rpartition(self._base)[2].partition(b" ")[0] for line in changed)
            self.on_change({os.fsdecode(path).strip("/") for path in below})
