"""A stand-in for the CVMFS client, speaking the kernel's FUSE protocol.

    fuse_client.py MOUNTPOINT CONTROL

CONTROL is a JSON file that is read at every request: `hang` takes requests and answers none,
`eio` fails file reads, and `xattrs` replaces the client's numbers (null: none, as over NFS).
"""

import ctypes
import errno
import json
import os
import select
import struct
import sys
from contextlib import suppress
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
ROOT, TOOL = 1, 2
SCRIPT = b"#!/bin/sh\necho tool 1.2.3\n"
CACHE_SECONDS = 60  # as the real client; this is why stat succeeds on a dead one


def attributes(node):
    mode = 0o40755 if node == ROOT else 0o100755
    return struct.pack("6Q10I", node, len(SCRIPT), 1, 0, 0, 0, 0, 0, 0, mode, 1, 0, 0, 0, 4096, 0)


def answer(opcode, node, body, control):
    """The reply's bytes, or an errno."""
    if opcode == INIT:
        return struct.pack("4I2HI", 7, 26, 0, 0, 16, 12, 4096).ljust(64, b"\0")
    if opcode == LOOKUP:
        entry = struct.pack("4Q2I", TOOL, 0, CACHE_SECONDS, CACHE_SECONDS, 0, 0) + attributes(TOOL)
        return entry if body == b"tool\0" else errno.ENOENT
    if opcode == GETATTR:
        return struct.pack("Q2I", CACHE_SECONDS, 0, 0) + attributes(node)
    if opcode in (OPEN, OPENDIR):
        return errno.EIO if opcode == OPEN and control.get("eio") else bytes(16)
    if opcode in (READ, READDIR):
        _, offset, size = struct.unpack_from("2QI", body)
        listing = struct.pack("2Q2I8s", TOOL, 1, 4, 8, b"tool")
        return SCRIPT[offset : offset + size] if opcode == READ else b"" if offset else listing
    if opcode == GETXATTR:
        if control.get("xattrs", {}) is None:
            return errno.ENOTSUP
        numbers = {"revision": 100, "nioerr": 0, "pid": os.getpid(), **control.get("xattrs", {})}
        name = body[8:-1].decode().removeprefix("user.")
        return str(numbers[name]).encode() if name in numbers else errno.ENODATA
    return bytes(80) if opcode == STATFS else b"" if opcode in ACKNOWLEDGED else errno.ENOSYS


def main(mountpoint, control_file):
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other".encode()
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(b"cvmfs2", mountpoint.encode(), b"fuse", ctypes.c_ulong(1), options):
        sys.exit(os.strerror(ctypes.get_errno()))
    taken, control = [], {}
    while True:
        if select.select([device], [], [], 0.1 if taken else None)[0]:
            try:
                taken.append(os.read(device, 1 << 20))
            except OSError:  # unmounted
                return
        with suppress(OSError, ValueError):
            control = json.loads(Path(control_file).read_text())
        while taken and not control.get("hang"):
            request = taken.pop(0)
            _, opcode, unique, node = struct.unpack_from("2I2Q", request)
            if opcode not in UNANSWERED:
                reply = answer(opcode, node, request[40:], control)
                error, data = (-reply, b"") if isinstance(reply, int) else (0, reply)
                with suppress(OSError):
                    os.write(device, struct.pack("IiQ", 16 + len(data), error, unique) + data)


if __name__ == "__main__":
    main(*sys.argv[1:])
