"""One HTTP GET, directly or through a proxy. It reads no environment and follows no redirect.

Importing http.client takes 25 ms, in each child that would use it: ten times a whole reading.
"""

import _socket  # loaded here, before root is dropped; `socket` would slow every command's start
import binascii
import time
from typing import NamedTuple, Optional

from nodeagent import __version__

MAX_BYTES = 65536
PORTS = {"http": 80, "https": 443}


class Address(NamedTuple):
    """The parts of a URL."""

    scheme: str
    login: str  # user:password, or ""
    host: str  # an IPv6 address has its brackets
    port: int
    path: str

    @property
    def origin(self) -> str:
        """Fit to be shown, as it has no password."""
        return f"{self.scheme}://{self.authority}"

    @property
    def authority(self) -> str:
        return self.host if self.port == PORTS[self.scheme] else f"{self.host}:{self.port}"


class Response(NamedTuple):
    """What a server or a proxy answered."""

    status: int
    headers: dict[str, str]  # by names in lower case
    body: bytes  # cut off at about MAX_BYTES


def parse(url: str) -> Address:
    """Raises ValueError, with what was expected, so that it can check a setting."""
    scheme, _, rest = url.partition("#")[0].partition("://")
    authority = rest.replace("?", "/").partition("/")[0]
    login, _, place = authority.rpartition("@")
    host, _, port = place.rpartition(":") if ":" in place.rpartition("]")[2] else (place, "", "")
    scheme, path = scheme.lower(), rest[len(authority) :]
    is_plain = url.isascii() and url.isprintable() and " " not in url
    is_port = not port or (port.isdecimal() and 0 < int(port[:6]) < 65536)
    if not (is_plain and scheme in PORTS and host and is_port):
        raise ValueError('a URL such as "http://host:8000/path"')
    return Address(scheme, login, host, int(port or PORTS[scheme]), "/" + path.removeprefix("/"))


def get(
    url: Address,
    proxy: Optional[Address],
    timeout: float,
    headers: tuple[str, ...] = (),
    verify: bool = True,
) -> Response:
    """Raises OSError if no answer comes. `timeout` covers all but the lookup of the name.

    For https, import `ssl` before root is dropped. The proxy itself is spoken to in plain HTTP.
    """
    deadline = time.monotonic() + timeout
    for_proxy = _login("Proxy-Authorization", proxy) if proxy else ()
    connection = _connect(proxy or url, deadline)
    try:
        target = url.origin + url.path if proxy else url.path
        if url.scheme == "https":
            import ssl

            if proxy:
                place = f"{url.host}:{url.port}"
                _send(connection, f"CONNECT {place}", (f"Host: {place}", *for_proxy))
                if (tunnel := _receive(connection, deadline, has_body=False)).status != 200:
                    return tunnel
            context = ssl.create_default_context() if verify else ssl._create_unverified_context()
            connection.settimeout(_left(deadline))
            connection = context.wrap_socket(connection, server_hostname=url.host.strip("[]"))  # type: ignore[arg-type]
            target, for_proxy = url.path, ()
        own = (f"Host: {url.authority}", *_login("Authorization", url), *for_proxy)
        _send(connection, f"GET {target}", (*own, *headers))
        return _receive(connection, deadline)
    finally:
        connection.close()


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError("timed out")
    return seconds


def _login(header: str, address: Address) -> tuple[str, ...]:
    if not address.login:
        return ()
    plain = binascii.a2b_qp(address.login.replace("=", "=3D").replace("%", "="))  # undoes %XX
    return (f"{header}: Basic {binascii.b2a_base64(plain, newline=False).decode()}",)


def _connect(address: Address, deadline: float) -> _socket.socket:
    name = address.host.strip("[]").encode()  # a str would load the IDNA codec
    found = _socket.getaddrinfo(name, address.port, 0, _socket.SOCK_STREAM)
    while True:
        family, kind, protocol, _, place = found.pop(0)
        connection = None
        try:
            connection = _socket.socket(family, kind, protocol)
            # An address that drops packets must leave time for the next.
            connection.settimeout(_left(deadline) / (2 if found else 1))
            connection.connect(place)
            return connection
        except OSError:
            if connection:
                connection.close()
            if not found:
                raise


def _send(connection: _socket.socket, request: str, headers: tuple[str, ...]) -> None:
    """In HTTP/1.0, to which no server answers in chunks."""
    lines = (f"{request} HTTP/1.0", f"User-Agent: nodeagent/{__version__}", *headers, "", "")
    connection.sendall("\r\n".join(lines).encode())


def _receive(connection: _socket.socket, deadline: float, has_body: bool = True) -> Response:
    data, response = b"", None
    while len(data) < MAX_BYTES:
        connection.settimeout(_left(deadline))
        data += (chunk := connection.recv(MAX_BYTES))
        response = _response(data)
        length = response.headers.get("content-length", "") if response else ""
        if not chunk or (response and (not has_body or length == str(len(response.body)))):
            break
    if not response:
        raise OSError("the answer is not HTTP" if data else "closed with no answer")
    return response


def _response(data: bytes) -> Optional[Response]:
    head, is_whole, body = data.partition(b"\r\n\r\n")
    first, *lines = head.decode(errors="replace").split("\r\n")
    status = first.partition(" ")[2][:3]
    if not (is_whole and first.startswith("HTTP/") and status.isdecimal()):
        return None
    fields = (line.partition(":") for line in lines)
    return Response(int(status), {name.lower(): value.strip() for name, _, value in fields}, body)
