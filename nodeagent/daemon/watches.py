"""Events that outdate a reading: a process that exits, a mount that comes or goes."""

import os
import select
import time
from collections.abc import Callable, Hashable, Iterator
from itertools import islice

from nodeagent.loop import Callback, Loop
from nodeagent.mounts import MOUNTINFO

PAUSE_AFTER_EVENT = 1
TABLE_BYTES_A_SECOND = 10_000


class ProcessWatches:
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self._watched: dict[Hashable, tuple[int, int]] = {}  # process, and its pidfd or -1

    def set(self, key: Hashable, pid: int, on_exit: Callback) -> None:
        """Watch a process in place of the last one for this key; 0 for none."""
        old, pidfd = self._watched.get(key, (0, -1))
        if pid == old:
            return
        self._release(key)
        if not pid:
            return

        def exited() -> None:
            self._release(key)
            self._watched[key] = pid, -1  # named again, it must not fire again
            on_exit()

        try:
            pidfd = os.pidfd_open(pid)
        except ProcessLookupError:
            self.loop.after(0, ("exited", key), on_exit)
        except (OSError, AttributeError, OverflowError):  # before Linux 5.3 the interval must do
            pass
        else:
            self.loop.watch(pidfd, exited)
            self._watched[key] = pid, pidfd
            return
        self._watched[key] = pid, -1

    def _release(self, key: Hashable) -> None:
        pidfd = self._watched.pop(key, (0, -1))[1]
        if pidfd >= 0:
            self.loop.forget(pidfd)
            os.close(pidfd)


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
