"""A CVMFS server and a proxy, speaking real HTTP on loopback.

web.py server|proxy PORT
"""

import http.client
import select
import socket
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        site.requests.append((self.path, self.headers))
        while site.hangs:
            time.sleep(0.05)
        status, body, headers = site.answer(self.path, self.headers)
        with suppress(OSError):
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers, **site.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def do_CONNECT(self):
        self.server.site.requests.append((self.path, self.headers))
        with socket.create_connection(self.path.split(":")) as server, suppress(OSError):
            self.send_response(200)
            self.end_headers()
            other = {server: self.connection, self.connection: server}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def log_message(self, *_):
        pass


class Site:
    """Refuses connections once it is stopped. While it `hangs`, it takes them and says nothing."""

    def __init__(self, port=0, tls=None):
        self.port, self.tls, self.requests, self.headers, self.hangs = port, tls, [], {}, False
        self.start()

    def start(self):
        self.listener = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        if self.tls:
            self.listener.socket = self.tls.wrap_socket(self.listener.socket, server_side=True)
        self.listener.site, self.port = self, self.listener.server_port
        self.url = f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"
        threading.Thread(target=self.listener.serve_forever, args=[0.05], daemon=True).start()

    def stop(self):
        self.hangs = False
        self.listener.shutdown()
        self.listener.server_close()


class Server(Site):
    """Has every repository, except that `statuses` gives the answer for some."""

    def __init__(self, port=0, tls=None):
        self.revision, self.statuses = 100, {}
        super().__init__(port, tls)

    def answer(self, path, headers):
        name = path.removeprefix("/cvmfs/").partition("/")[0]
        if name in self.statuses:
            return self.statuses[name], b"<html>\nSorry\n</html>", {}
        manifest = f"C{'0' * 40}\nB1024\nD240\nS{self.revision}\nN{name}\n--\n"
        return 200, manifest.encode() + b"\xff\nS1\n", {}  # the signature is binary


class Proxy(Site):
    """Like Squid: for a server that it cannot reach it gives an old manifest, or else 503."""

    def __init__(self, port=0):
        self.manifests = {}
        super().__init__(port)

    def answer(self, path, headers):
        url = urlsplit(path)
        assert url.hostname == "127.0.0.1"
        connection = http.client.HTTPConnection(url.netloc, timeout=60)
        try:
            connection.request("GET", url.path)
            response = connection.getresponse()
            body = response.read()
        except OSError:
            if path in self.manifests and headers["Cache-Control"] != "no-cache":
                return 200, self.manifests[path], {"Age": 60}
            return 503, b"", {}
        finally:
            connection.close()
        if response.status == 200 and path.endswith(".cvmfspublished"):
            self.manifests[path] = body
        return response.status, body, {}


if __name__ == "__main__":
    {"server": Server, "proxy": Proxy}[sys.argv[1]](int(sys.argv[2]))
    threading.Event().wait()
