"""The daemon holds the metrics port, and starts the server only when a client is waiting."""

import socket
from collections.abc import Callable
from functools import partial
from mmap import mmap
from typing import Optional

from nodeagent.daemon import metrics_server
from nodeagent.model import OK
from nodeagent.runtime.loop import Timer
from nodeagent.runtime.supervisor import Supervisor
from nodeagent.runtime.task import Outcome, Task
from nodeagent.settings import User

TASK = "metrics"
LOOKUP_SECONDS = 30
REOPEN_AFTER = 5
SERVER_SETTLES_IN = 2  # one that has not ended by then works


class MetricsPort:
    """Accepts no connection: the first one waits in the kernel's queue for the server."""

    def __init__(
        self, supervisor: Supervisor, memory: mmap, complain: Callable[[str], object]
    ) -> None:
        self.supervisor, self.loop = supervisor, supervisor.loop
        self._memory, self._complain = memory, complain
        self._address = ""
        self._user: Optional[User] = None
        self._listener: Optional[socket.socket] = None
        self._is_wanted = False  # a client has come, and the server has not gone idle since
        self._reopen = Timer(self.loop, self._open)
        self._settled = Timer(self.loop, lambda: complain(""))

    def follow(self, address: str, user: Optional[User]) -> None:
        if (address, user) == (self._address, self._user):
            return
        self._close()
        self._address, self._user, self._is_wanted = address, user, False
        if address:
            self._open()
        else:
            self._complain("")

    def _open(self) -> None:
        # Under the server's key, the lookup waits until a killed server has let go of the port.
        resolve = partial(metrics_server.resolve, self._address)
        self.supervisor.start(Task(TASK, resolve, LOOKUP_SECONDS, self._resolved))

    def _resolved(self, outcome: Outcome[list[object]]) -> None:
        try:
            if not outcome.answer:
                raise OSError(outcome.detail)
            self._listener = metrics_server.listen(outcome.answer)
        except (OSError, ValueError) as error:
            self._failed(f"cannot listen on {self._address}: {str(error).partition(' (while')[0]}")
            return
        if self._is_wanted:
            self._start_server(self._listener)
        else:
            self._complain("")
            self._await_client(self._listener)

    def _await_client(self, listener: socket.socket) -> None:
        def client_waits() -> None:
            self.loop.forget(listener.fileno())
            self._is_wanted = True
            self._start_server(listener)

        self._is_wanted = False
        self.loop.watch(listener.fileno(), client_waits)

    def _start_server(self, listener: socket.socket) -> None:
        def ended(outcome: Outcome[None]) -> None:
            if outcome.status == OK:
                self._await_client(listener)
            else:
                self._failed(outcome.detail)

        serve = partial(metrics_server.serve, listener, self._user, self._memory)
        self.supervisor.start(Task(TASK, serve, 0, ended, keeps=listener.fileno()))
        self._settled.start(SERVER_SETTLES_IN)

    def _failed(self, complaint: str) -> None:
        """With the port closed, clients are refused and not left waiting."""
        self._close()
        self._complain(complaint)
        self._reopen.start(REOPEN_AFTER)

    def _close(self) -> None:
        self.supervisor.cancel(TASK)
        self._reopen.cancel()
        self._settled.cancel()
        if self._listener:
            if not self._is_wanted:
                self.loop.forget(self._listener.fileno())
            self._listener.close()
            self._listener = None
