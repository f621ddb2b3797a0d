"""The daemon's side of the gate: fresh readings for a job that is about to start.

gate_hook.py asks. Any local user can, so a request is only a bounded list of names.
"""

import os
import re
import socket
import struct
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Optional

from nodeagent.advert import catalog
from nodeagent.advert.health import HEALTHY
from nodeagent.advert.state import State, Verdict
from nodeagent.daemon.pacing import Budget, Rereader
from nodeagent.gate_hook import MAX_REQUEST_BYTES, SECONDS_BEFORE_STARTER
from nodeagent.htcondor import classad
from nodeagent.survey import Survey
from nodeagent.system import files
from nodeagent.text import one_line, show

MAX_CLIENTS = 256
SECONDS_TO_ASK = 2
COST_OF_A_REQUEST = 0.0003
NAME = re.compile(rb"[A-Za-z]\w{0,254}")


class Client:
    """One hook that waits."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        _, self.uid, _ = struct.unpack("iII", credentials)
        self.names: set[str] = set()  # in upper case; a loss of one of these stops its job
        self.keys: set[str] = set()  # the targets to read for it
        self.asked_at = 0.0


class Gate:
    """Answers each hook when its targets have been read after it asked, or one is lost."""

    def __init__(
        self,
        path: str,
        survey: Survey,
        current: Callable[[], State],
        is_behind: Callable[[], bool],  # a loss has not reached the scheduler
    ) -> None:
        self.path, self.survey, self.current, self.is_behind = path, survey, current, is_behind
        self.answers: dict[Verdict, int] = {"passed": 0, "returned": 0, "unchecked": 0}
        self.loop = survey.supervisor.loop
        self._listener: Optional[socket.socket] = None
        self._clients: dict[Client, None] = {}  # the oldest first
        self._rereader = Rereader(survey, Budget(share=0.05, burst=2))
        self._accepting = Budget(share=0.01, burst=0.3)
        self._inputs: dict[str, set[str]] = {}

    def follow_config(self) -> None:
        """Open or close the socket. Raises OSError if it cannot be opened."""
        config = self.survey.config
        self._inputs = catalog.inputs(config)
        if config["gate"]["enabled"] and not self._listener:
            files.remove(self.path)
            listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
            listener.bind(self.path)
            os.chmod(self.path, 0o666)
            listener.listen(4 * MAX_CLIENTS)
            self._listener = listener
            self._listen()
        elif self._listener and not config["gate"]["enabled"]:
            with suppress(KeyError):
                self.loop.forget(self._listener.fileno())
            self._listener.close()
            self._listener = None

    def review(self) -> None:
        """Answer every hook that need wait no longer. Call it when the state has changed."""
        waiting = [client for client in self._clients if client.asked_at]
        state = self.current()
        for client in waiting:
            lost = [name for name in state.losses if name.upper() in client.names]
            name = max(lost, key=state.losses.__getitem__, default="")
            is_new = name and state.losses[name] >= client.asked_at
            if is_new or all(self.survey.is_read_since(k, client.asked_at) for k in client.keys):
                if name:
                    self._tell_of_loss(client, state, name)
                else:
                    self._release(client, "passed")

    def _tell_of_loss(self, client: Client, state: State, name: str) -> None:
        """The hook decides by the loss's age: a job that was matched after it does not need it."""
        age = 0 if self.is_behind() else time.monotonic() - state.losses[name]
        value, reason = show(state.advert.get(name)), state.reasons.get(name, "nothing sets it")
        text = f"nodeagent on {os.uname().nodename}: {name} is now {value} ({reason})"
        answer = f"{age:.3f} {classad.quote(one_line(text))}".encode()
        self._release(client, "returned" if age < SECONDS_BEFORE_STARTER else "passed", answer)

    def _listen(self) -> None:
        if self._listener:
            self.loop.watch(self._listener.fileno(), partial(self._accept, self._listener))

    def _accept(self, listener: socket.socket) -> None:
        if pause := self._accepting.spend(COST_OF_A_REQUEST):
            self.loop.forget(listener.fileno())
            self.loop.after(pause, self._listen)
        try:
            client = Client(listener.accept()[0])
        except OSError:
            return
        if len(self._clients) >= MAX_CLIENTS:  # the user with the most makes room, and goes ahead
            ((uid, _),) = Counter(each.uid for each in self._clients).most_common(1)
            self._release(next(each for each in self._clients if each.uid == uid), "unchecked")
        client.connection.setblocking(False)
        self._clients[client] = None
        self.loop.watch(client.connection.fileno(), partial(self._receive, client))
        self.loop.after(SECONDS_TO_ASK, partial(self._drop_if_silent, client))

    def _drop_if_silent(self, client: Client) -> None:
        if not client.asked_at:
            self._release(client, "unchecked")

    def _receive(self, client: Client) -> None:
        try:
            request = client.connection.recv(MAX_REQUEST_BYTES)
            client.connection.send(b"?")
        except OSError:
            request = b""
        if client.asked_at or not request:  # it has gone, or asks twice
            self._release(client, "unchecked")
            return
        client.asked_at = time.monotonic()
        client.names = {HEALTHY.name, *(name.decode() for name in NAME.findall(request.upper()))}
        client.names |= catalog.reached(client.names, self._inputs, self._expressions())
        client.keys = self.survey.claiming(catalog.reached(client.names, self._inputs))
        self._rereader.request(client.keys)
        if not client.keys:
            self.review()

    def _expressions(self) -> set[str]:
        """Only HTCondor can tell what these come to, so a loss of what they name counts."""
        return {name.upper() for name in self.survey.config["expressions"]}

    def _release(self, client: Client, verdict: Verdict, answer: bytes = b"ok") -> None:
        if client in self._clients:
            self.answers[verdict] += 1
            del self._clients[client]
            self.loop.forget(client.connection.fileno())
            with suppress(OSError):
                client.connection.send(answer)
            client.connection.close()
