"""Events that outdate a reading: a process that exits, a mount that comes or goes."""

import os
import select
from collections.abc import Callable, Hashable

from nodeagent.loop import Callback, Loop
from nodeagent.mounts import MOUNTINFO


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
    """Reports the folders below `base` whose mounts have changed."""

    def __init__(self, loop: Loop, on_change: Callable[[set[str]], object]) -> None:
        self.loop, self.on_change = loop, on_change
        self.base = b""
        self._table = open(MOUNTINFO, "rb", buffering=0)  # noqa: SIM115
        self._lines: set[bytes] = set()
        self._listen()

    def follow(self, base: str) -> None:
        self.base = b" " + os.fsencode(base).replace(b" ", rb"\040")
        self._lines = self._read()

    def _listen(self) -> None:
        self.loop.watch(self._table.fileno(), self._changed, select.POLLPRI)

    def _read(self) -> set[bytes]:
        if not self.base.strip():
            return set()
        self._table.seek(0)
        table = self._table.readall()
        return (
            {line for line in table.split(b"\n") if self.base in line}
            if self.base in table
            else set()
        )

    def _changed(self) -> None:
        lines = self._read()
        changed, self._lines = lines ^ self._lines, lines
        # Jobs can mount many times a second. The kernel keeps what happens during a pause.
        self.loop.forget(self._table.fileno())
        self.loop.after(1 if lines else 5, "mounts", self._listen)
        if changed:
            below = (line.rpartition(self.base)[2].partition(b" ")[0] for line in changed)
            self.on_change({os.fsdecode(path).strip("/") for path in below})
