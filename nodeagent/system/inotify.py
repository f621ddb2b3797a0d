"""The kernel's reports of changes to files. Adding a watch looks up a path, and so can block."""

import os
import struct
from typing import NamedTuple

from nodeagent.system import libc

MODIFY, ATTRIB, CLOSE_WRITE = 0x2, 0x4, 0x8
MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x40, 0x80, 0x100, 0x200
OVERFLOW, WATCH_ENDED = 0x4000, 0x8000
KEEP_EARLIER_MASK = 0x20000000
HEADER = struct.Struct("iIII")


class Event(NamedTuple):
    """One change."""

    watch: int
    mask: int
    name: str  # within a watched folder; "" for the watched file or folder itself


def create() -> int:
    return libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)


def add(descriptor: int, path: str, mask: int) -> int:
    return libc.call("inotify_add_watch", descriptor, os.fsencode(path), mask | KEEP_EARLIER_MASK)


def remove(descriptor: int, watch: int) -> None:
    libc.call("inotify_rm_watch", descriptor, watch)


def read(descriptor: int) -> list[Event]:
    try:
        data = os.read(descriptor, 65536)
    except BlockingIOError:
        return []
    events, at = [], 0
    while at < len(data):
        watch, mask, _, size = HEADER.unpack_from(data, at)
        at += HEADER.size + size
        events.append(Event(watch, mask, os.fsdecode(data[at - size : at].rstrip(b"\0"))))
    return events
