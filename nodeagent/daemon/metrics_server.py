"""The metrics server: one child that is not root, starts nothing, and serves the last state."""

import gc
import os
import select
import socket
from collections.abc import Callable
from mmap import mmap
from typing import NamedTuple, Optional

from nodeagent.advert import state
from nodeagent.model import Problem
from nodeagent.outputs import prometheus
from nodeagent.runtime.child import RESULT_PIPE, drop_root
from nodeagent.runtime.loop import Loop, Timer
from nodeagent.settings import User

MAX_CLIENTS = 256
MAX_REQUEST_BYTES = 8192
CLIENT_SECONDS = 10
IDLE_SECONDS = 15 * 60


def resolve(address: str) -> list[object]:
    """The socket address, in numbers. Only a child calls this: a name service can hang."""
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return list(socket.getaddrinfo(host.strip("[]"), port, family)[0][4])
    except (OSError, ValueError) as error:
        raise Problem(str(error)) from None


def listen(resolved: list[object]) -> socket.socket:
    family = socket.AF_INET6 if ":" in str(resolved[0]) else socket.AF_INET
    return socket.create_server(
        tuple(resolved), family=family, backlog=512, dualstack_ipv6=resolved[0] == "::"
    )


def serve(listener: socket.socket, user: Optional[User], memory: mmap) -> None:
    """Returns when no client has come for a long time."""
    prometheus.load_without_networking()  # while the library's files can be read
    drop_root(user)
    gc.freeze()
    gc.enable()
    loop = Loop()
    server = Server(loop, listener, Page(memory).current)
    loop.watch(RESULT_PIPE, lambda: os._exit(0), select.POLLERR)  # the agent is gone
    while server.in_demand.is_set:
        loop.turn()


class Page:
    """Renders a state once, when it is first asked for."""

    def __init__(self, memory: mmap) -> None:
        self._memory = memory
        self._cache: prometheus.Rendered = {}
        self._head = self._body = b""

    def current(self) -> bytes:
        if not self._memory[0]:
            return b""
        # The head holds a checksum, which also catches a state that is half written.
        for _ in range(3):
            if self._memory[:64] == self._head:
                break
            data = self._memory[: self._memory.find(b"\n", 0) + 1]
            if found := state.decode(data):
                self._head, self._body = data[:64], prometheus.render(found, self._cache)
        return self._body


def respond(request: bytes, page: Callable[[], bytes]) -> bytes:
    method, _, rest = request.partition(b" ")
    status, body = b"200 OK", b""
    if len(request) > MAX_REQUEST_BYTES:
        status = b"431 Request Header Fields Too Large"
    elif method not in (b"GET", b"HEAD"):
        status = b"405 Method Not Allowed"
    elif not rest.startswith((b"/metrics ", b"/metrics?", b"/metrics/ ")):
        status, body = b"404 Not Found", b"The metrics are at /metrics.\n"
    elif not (body := page()):
        status = b"503 Service Unavailable"
    head = (
        b"HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
        b"Content-Length: %d\r\nConnection: close\r\n\r\n" % (status, len(body))
    )
    return head if method == b"HEAD" else head + body


class Client(NamedTuple):
    """One connection's request so far, and its time limit."""

    request: bytearray
    deadline: Timer


class Server:
    """Never waits for a client. When there are too many, the oldest makes room."""

    def __init__(self, loop: Loop, listener: socket.socket, page: Callable[[], bytes]) -> None:
        self.loop, self.listener, self.page = loop, listener, page
        self.clients: dict[socket.socket, Client] = {}
        self.in_demand = loop.after(IDLE_SECONDS, lambda: None)
        listener.setblocking(False)
        loop.watch(listener.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            client = self.listener.accept()[0]
        except OSError:
            return
        if len(self.clients) >= MAX_CLIENTS:
            self._close(next(iter(self.clients)))
        self.in_demand.start(IDLE_SECONDS)
        client.setblocking(False)
        deadline = self.loop.after(CLIENT_SECONDS, lambda: self._close(client))
        self.clients[client] = Client(bytearray(), deadline)
        self.loop.watch(client.fileno(), lambda: self._receive(client))

    def _receive(self, client: socket.socket) -> None:
        request = self.clients[client].request
        try:
            chunk = client.recv(65536)
        except OSError:
            chunk = b""
        request += chunk
        if b"\n\r\n" in request or b"\n\n" in request or len(request) > MAX_REQUEST_BYTES:
            self._send(client, memoryview(respond(bytes(request), self.page)))
        elif not chunk:
            self._close(client)

    def _send(self, client: socket.socket, unsent: memoryview) -> None:
        try:
            unsent = unsent[client.send(unsent) :]
        except OSError:
            unsent = unsent[:0]
        if unsent:
            self.loop.watch(client.fileno(), lambda: self._send(client, unsent), select.POLLOUT)
        else:
            self._close(client)

    def _close(self, client: socket.socket) -> None:
        self.clients.pop(client).deadline.cancel()
        self.loop.forget(client.fileno())
        client.close()
