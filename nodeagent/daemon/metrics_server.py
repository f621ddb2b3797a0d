"""The metrics server: one child that is not root, starts nothing, and serves the last state."""

import gc
import os
import select
import socket
from collections.abc import Callable
from mmap import mmap
from typing import NamedTuple, NoReturn, Optional

from nodeagent.advert import state
from nodeagent.model import Problem
from nodeagent.outputs import prometheus
from nodeagent.runtime.child import RESULT_PIPE, drop_root
from nodeagent.runtime.loop import Loop, Timer
from nodeagent.settings import User

MAX_CLIENTS = 256
MAX_REQUEST_BYTES = 8192
CLIENT_SECONDS = 10


def serve(address: str, user: Optional[User], memory: mmap) -> NoReturn:
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host.strip("[]"), int(port)), family=family, backlog=512, dualstack_ipv6=host == "[::]"
        )
    except (OSError, ValueError) as error:
        raise Problem(f"cannot listen on {address}: {str(error).partition(' (while')[0]}") from None
    prometheus.render(state.State())  # loads the library while its files can be read
    drop_root(user)
    gc.freeze()
    gc.enable()
    loop = Loop()
    Server(loop, listener, Page(memory).current)
    loop.watch(RESULT_PIPE, lambda: os._exit(0), select.POLLERR)  # the agent is gone
    while True:
        loop.turn()


class Page:
    """Renders a state once, when it is first asked for."""

    def __init__(self, memory: mmap) -> None:
        self._memory = memory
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
                self._head, self._body = data[:64], prometheus.render(found)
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
        listener.setblocking(False)
        loop.watch(listener.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            client = self.listener.accept()[0]
        except OSError:
            return
        if len(self.clients) >= MAX_CLIENTS:
            self._close(next(iter(self.clients)))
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
