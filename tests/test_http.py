"""The GET that probes use, against servers on loopback."""

import base64
import socket
import ssl
import subprocess
import threading
import time

import pytest

from nodeagent.system.http import MAX_BYTES, get, parse
from tests.fakes.web import Proxy, Server
from tests.support import tool


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("HTTP://a.org", ("http", "", "a.org", 80, "/")),
        ("https://u:p@[::1]/x/y?z#part", ("https", "u:p", "[::1]", 443, "/x/y?z")),
        ("http://[::1]:3128?a=/b", ("http", "", "[::1]", 3128, "/?a=/b")),
    ],
)
def test_the_parts_of_a_url(url, parts):
    assert parse(url) == parts


@pytest.mark.parametrize(
    "url", ["a.org", "file:///x", "http://", "http://a:x", "http://a:65536", "http://a/\r\nB: c"]
)
def test_what_is_no_url(url):
    with pytest.raises(ValueError, match="a URL such as"):
        parse(url)


def test_only_the_proxy_that_is_named_is_used(site, monkeypatch):
    server, proxy = site(Server), site(Proxy)
    monkeypatch.setenv("http_proxy", proxy.url)
    url = parse(f"{server.url}/cvmfs/a.org/x")
    assert b"Na.org" in get(url, None, 20).body
    assert not proxy.requests
    assert b"Na.org" in get(url, parse(proxy.url.replace("//", "//me:a%40=b@")), 20).body
    ((path, headers),) = proxy.requests
    assert path == f"{server.url}/cvmfs/a.org/x"
    assert base64.b64decode(headers["Proxy-Authorization"].split()[1]) == b"me:a@=b"


def test_a_redirect_is_not_followed(site):
    server, other = site(Server), site(Server)
    server.statuses["a.org"], server.headers["Location"] = 302, other.url
    response = get(parse(f"{server.url}/cvmfs/a.org/x"), None, 20)
    assert (response.status, response.headers["location"], other.requests) == (302, other.url, [])


def test_https_directly_and_through_a_proxy(site, tmp_path, monkeypatch):
    pem = tmp_path / "server.pem"
    make = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([tool("openssl"), *make.split(), "-keyout", pem, "-out", pem], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    url, proxy = parse(site(Server, tls=context).url), site(Proxy)
    with pytest.raises(OSError, match="certificate verify failed"):
        get(url, None, 20)
    assert get(url, None, 20, verify=False).status == 200
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    assert (get(url, parse(proxy.url), 20).status, len(proxy.requests)) == (200, 1)


def ask_one_that_sends(chunks, timeout=20, pause=0):
    def serve():
        with listener.accept()[0] as connection:
            connection.recv(4096)
            for chunk in chunks:
                time.sleep(pause)
                try:
                    connection.sendall(chunk)
                except OSError:
                    return

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        return get(parse(f"http://127.0.0.1:{listener.getsockname()[1]}"), None, timeout)


def test_servers_that_misbehave():
    head = b"HTTP/1.0 200 OK\r\n\r\n"
    assert len(ask_one_that_sends([head, *[bytes(MAX_BYTES)] * 1000]).body) < 2 * MAX_BYTES
    with pytest.raises(OSError, match="timed out"):
        ask_one_that_sends([head, *[b"x"] * 1000], timeout=0.3, pause=0.05)
    with pytest.raises(OSError, match="not HTTP"):
        ask_one_that_sends([b"SSH-2.0\r\n\r\n"])
    with pytest.raises(OSError, match="no answer"):
        ask_one_that_sends([])
