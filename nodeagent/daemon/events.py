"""Events that outdate a reading: a process that exits, a mount or a link that changes."""

import os
import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Optional

from nodeagent.daemon.pacing import Budget
from nodeagent.runtime.loop import Callback, Loop, Timer
from nodeagent.system import mounts
from nodeagent.system.processes import exists

LOOK_EVERY = 1
# Reading the mount table at this rate takes about a thousandth of a core.
TABLE_BYTES_A_SECOND = 100_000
RTMGRP_LINK = 1
PAUSE_AFTER_LINK_EVENT = 0.2


class ProcessWatch:
    """Calls back once when the process that it follows exits."""

    def __init__(self, loop: Loop, on_exit: Callback) -> None:
        self.loop, self.on_exit = loop, on_exit
        self._pid = 0  # kept after the exit, so that following it again does not report it again
        self._pidfd: Optional[int] = None
        self._next_look = Timer(loop, self._look)

    def follow(self, pid: int) -> None:
        """Watch this process in place of the last one; 0 for none."""
        if pid == self._pid:
            return
        self._release()
        self._pid = pid
        if not 0 < pid < 2**31:
            return
        try:
            self._pidfd = os.pidfd_open(pid)
        except (OSError, AttributeError):  # it has ended, or this Linux or Python has no pidfds
            self._next_look.start(LOOK_EVERY if exists(pid) else 0)
        else:
            self.loop.watch(self._pidfd, self._exited)

    def _look(self) -> None:
        if exists(self._pid):
            self._next_look.start(LOOK_EVERY)
        else:
            self._exited()

    def _exited(self) -> None:
        self._release()
        self.on_exit()

    def _release(self) -> None:
        self._next_look.cancel()
        if self._pidfd is not None:
            self.loop.forget(self._pidfd)
            os.close(self._pidfd)
            self._pidfd = None


class MountChange(NamedTuple):
    """Mount points, by what happened there."""

    released: set[str]  # unmounted, and autofs will mount them again for whoever looks
    unserved: set[str]  # autofs itself has left, as it does for a moment when it is restarted
    others: set[str]


class MountWatch:
    """Reports the mount points at which something has changed.

    Jobs can mount many times a second, and a table of thousands takes milliseconds to read. So each
    reading is followed by a pause in proportion to the table's size.
    """

    def __init__(self, loop: Loop, on_change: Callable[[MountChange], object]) -> None:
        self.loop, self.on_change = loop, on_change
        self._table = os.open(mounts.MOUNTINFO, os.O_RDONLY)
        # Polling clears the kernel's mark of a change, so `catch_up` polls a descriptor of its own.
        self._news = select.poll()
        self._news.register(os.open(mounts.MOUNTINFO, os.O_RDONLY), select.POLLPRI)
        self._lines = self._read()
        self._budget = Budget(share=0.002, burst=0.1)  # for a short table and very many targets
        self._listen()

    def _read(self) -> set[bytes]:
        os.lseek(self._table, 0, os.SEEK_SET)
        with open(self._table, "rb", closefd=False) as table:
            return set(table)

    def _listen(self) -> None:
        self.loop.watch(self._table, self._changed, select.POLLPRI)

    def _changed(self) -> None:
        self.loop.forget(self._table)  # the kernel remembers an event that comes in the pause
        began = time.process_time()
        self.catch_up()
        pause = sum(map(len, self._lines)) / TABLE_BYTES_A_SECOND
        self.loop.after(max(pause, self._budget.spend(time.process_time() - began)), self._listen)

    def catch_up(self) -> None:
        """Report changes now. An unmount raises other events too, which can come first."""
        if not self._news.poll(0):
            return
        before, self._lines = self._lines, self._read()
        gone, new = _parsed(before - self._lines), _parsed(self._lines - before)
        autofs = {line.split()[0].decode() for line in before if gone and b" - autofs " in line}
        others = {each.point for each in gone if autofs.isdisjoint((each.id, each.parent))}
        others.update(each.point for each in new)
        unserved = {each.point for each in gone if each.id in autofs} - others
        if gone or new:
            released = {each.point for each in gone} - unserved - others
            self.on_change(MountChange(released, unserved, others))


def _parsed(lines: set[bytes]) -> list[mounts.Mount]:
    return mounts.parse(os.fsdecode(b"".join(lines)))


class LinkWatch:
    """Calls back when a network link comes, goes or changes state. RDMA ports have such links."""

    def __init__(self, loop: Loop, on_change: Callback) -> None:
        self.loop, self.on_change = loop, on_change
        with suppress(OSError):  # without netlink, links are checked by interval
            kind = socket.SOCK_RAW | socket.SOCK_NONBLOCK
            self._socket = socket.socket(socket.AF_NETLINK, kind, socket.NETLINK_ROUTE)
            self._socket.bind((0, RTMGRP_LINK))
            self._listen()

    def _listen(self) -> None:
        self.loop.watch(self._socket.fileno(), self._changed)

    def _changed(self) -> None:
        with suppress(OSError):  # none is left, or some were dropped
            for _ in range(1000):
                self._socket.recv(1)
        self.loop.forget(self._socket.fileno())  # containers make and remove links all the time
        self.loop.after(PAUSE_AFTER_LINK_EVENT, self._listen)
        self.on_change()
