"""A stand-in for the CVMFS client, speaking the kernel's FUSE protocol.

    fuse_client.py MOUNTPOINT CONTROL

Like the real one, it goes on serving the listing, the xattrs and the cached file `tool` whatever
becomes of its server. Any name that starts with `uncached` is fetched at each open, and `missing`
is an object that no server has. A failed open counts in `nioerr`; so does going offline, once.

CONTROL is a JSON file that is read at every request:

    hosts, proxies  lists of URLs (see web.py); with no host it names no server and needs none
    cache           the folder that it stores fetched files in
    ttl             seconds until it looks for a new revision, at the next request
    authz           only root is let in
    watchdog        read at the start: two seconds after a crash, the mount is taken away
    hang            takes requests and answers none
    eio             fails every open
    xattrs          replaces their values (null: there are none, as over NFS)
"""

import ctypes
import errno
import json
import os
import select
import struct
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

LOOKUP, GETATTR, OPEN, READ, STATFS, GETXATTR, INIT, OPENDIR, READDIR = (
    1,
    3,
    14,
    15,
    17,
    22,
    26,
    27,
    28,
)
ACKNOWLEDGED, UNANSWERED = (18, 25, 29), (2, 36, 42)  # release and flush; forget and interrupt
ROOT, TOOL, UNCACHED, MISSING = 1, 2, 3, 4
DETACH = 2
SCRIPT = b"#!/bin/sh\necho tool 1.2.3\n"
CACHE_SECONDS = 60  # as the real client; this is why stat succeeds on a dead one


def attributes(node):
    mode = 0o40755 if node == ROOT else 0o100755
    return struct.pack("6Q10I", node, len(SCRIPT), 1, 0, 0, 0, 0, 0, 0, mode, 1, 0, 0, 0, 4096, 0)


class Client:
    def __init__(self, control_file):
        self.control_file, self.control = Path(control_file), {}
        self.revision, self.errors, self.last_error = 100, 0, 0
        self.host, self.proxy = 0, 0  # it moves on to others only when a fetch fails
        self.is_offline, self.refreshed = False, time.monotonic()
        self.read_control()

    def read_control(self):
        with suppress(OSError, ValueError):
            self.control = json.loads(self.control_file.read_text())
        self.hosts = self.control.get("hosts", [])
        self.proxies = self.control.get("proxies", ["DIRECT"])

    def fetch(self, name):
        from http.client import HTTPConnection  # slow to import, and most tests need no server

        for host in range(self.host, self.host + len(self.hosts)):
            for proxy in range(self.proxy, self.proxy + len(self.proxies)):
                url, via = (
                    self.hosts[host % len(self.hosts)],
                    self.proxies[proxy % len(self.proxies)],
                )
                _, _, server, path = f"{url}/{name}".split("/", 3)
                is_direct = via == "DIRECT"
                connection = HTTPConnection(server if is_direct else via.split("/")[2], timeout=5)
                with suppress(OSError), closing(connection):
                    connection.request("GET", f"/{path}" if is_direct else f"{url}/{name}")
                    if (response := connection.getresponse()).status == 200:
                        self.host, self.proxy = host, proxy
                        return response.read()
        return None

    def count_error(self):
        self.errors, self.last_error = self.errors + 1, int(time.time())

    def refresh(self):
        if self.hosts and time.monotonic() - self.refreshed > self.control.get("ttl", 240):
            if manifest := self.fetch(".cvmfspublished"):
                self.revision = int(manifest.split(b"\nS")[1].split()[0])
            elif not self.is_offline:
                self.count_error()
            self.is_offline, self.refreshed = not manifest, time.monotonic()

    def open(self, node):
        """An errno, or 0."""
        if node == MISSING or (node == UNCACHED and self.hosts and not self.fetch("data/00/0")):
            return errno.EIO
        if node == UNCACHED and "cache" in self.control:
            file = Path(self.control["cache"], "fetched")
            try:
                file.write_bytes(SCRIPT)
            except OSError as error:
                return error.errno
            finally:
                with suppress(OSError):
                    file.unlink()
        return 0

    def xattrs(self):
        found = {"revision": self.revision, "pid": os.getpid(), "timeout": 5, "timeout_direct": 10}
        found |= {"nioerr": self.errors, "timestamp_last_ioerr": self.last_error}
        if self.hosts:
            at = self.host % len(self.hosts)
            found["host"] = self.hosts[at]
            found["host_list"] = ";".join(self.hosts[at:] + self.hosts[:at])
            found["proxy"] = self.proxies[self.proxy % len(self.proxies)]
            found["proxy_list"] = "".join(f"{each}\n" for each in self.proxies)
        return found | self.control.get("xattrs", {})

    def answer(self, opcode, node, uid, body):
        """The reply's bytes, or an errno."""
        if opcode == INIT:
            return struct.pack("4I2HI", 7, 26, 0, 0, 16, 12, 4096).ljust(64, b"\0")
        if opcode == STATFS and not os.access(self.control.get("cache", os.devnull), os.W_OK):
            os._exit(134)  # the real one aborts, as it cannot make a pipe there
        if opcode == STATFS or opcode in ACKNOWLEDGED:
            return bytes(80 if opcode == STATFS else 0)
        if uid and self.control.get("authz"):
            return errno.EACCES
        self.refresh()
        if opcode == LOOKUP:
            named = {b"tool\0": TOOL, b"missing\0": MISSING}
            if not (node := UNCACHED if body.startswith(b"uncached") else named.get(body)):
                return errno.ENOENT
            entry = struct.pack("4Q2I", node, 0, CACHE_SECONDS, CACHE_SECONDS, 0, 0)
            return entry + attributes(node)
        if opcode == GETATTR:
            return struct.pack("Q2I", CACHE_SECONDS, 0, 0) + attributes(node)
        if opcode == OPEN and self.control.get("eio"):
            return errno.EIO
        if opcode == OPEN and (error := self.open(node)):
            self.count_error()
            return error
        if opcode in (OPEN, OPENDIR):
            return bytes(16)
        if opcode in (READ, READDIR):
            _, offset, size = struct.unpack_from("2QI", body)
            listing = struct.pack("2Q2I8s", TOOL, 1, 4, 8, b"tool")
            return SCRIPT[offset : offset + size] if opcode == READ else b"" if offset else listing
        return self.xattr(body) if opcode == GETXATTR else errno.ENOSYS

    def xattr(self, body):
        if self.control.get("xattrs", {}) is None:
            return errno.ENOTSUP
        value = self.xattrs().get(body[8:-1].decode().removeprefix("user."))
        if value is None:
            return errno.ENODATA
        (room,), data = struct.unpack_from("I", body), str(value).encode()
        if not room:
            return struct.pack("2I", len(data), 0)
        return data if len(data) <= room else errno.ERANGE


def start_watchdog(libc, mountpoint):
    """Returns the pipe on which to tell it of a clean exit."""
    pipe, alive = os.pipe()
    if not os.fork():
        os.close(alive)
        if not os.read(pipe, 1):
            time.sleep(2)
            libc.umount2(mountpoint.encode(), DETACH)
        os._exit(0)
    return alive


def main(mountpoint, control_file):
    libc, client, taken = ctypes.CDLL(None, use_errno=True), Client(control_file), []
    watchdog = client.control.get("watchdog") and start_watchdog(libc, mountpoint)
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other".encode()
    if libc.mount(b"cvmfs2", mountpoint.encode(), b"fuse", ctypes.c_ulong(1), options):
        sys.exit(os.strerror(ctypes.get_errno()))
    while True:
        if select.select([device], [], [], 0.1 if taken else None)[0]:
            try:
                taken.append(os.read(device, 1 << 20))
            except OSError:  # unmounted
                if watchdog:
                    os.write(watchdog, b".")
                return
        client.read_control()
        while taken and not client.control.get("hang"):
            request = taken.pop(0)
            _, opcode, unique, node, uid = struct.unpack_from("2I2QI", request)
            if opcode not in UNANSWERED:
                reply = client.answer(opcode, node, uid, request[40:])
                error, data = (-reply, b"") if isinstance(reply, int) else (0, reply)
                with suppress(OSError):
                    os.write(device, struct.pack("IiQ", 16 + len(data), error, unique) + data)


if __name__ == "__main__":
    main(*sys.argv[1:])
