"""Values that the admin has set by hand for a while, kept over a reboot."""

import errno
import json
import os
import time
from typing import Optional, TypedDict

from nodeagent.model import Problem, Value
from nodeagent.system import files
from nodeagent.system.files import Places

FORMAT = 1


class Override(TypedDict):
    """One value, with its end on both clocks: the monotonic one holds only within a boot."""

    value: Optional[Value]
    reason: str
    seconds: float
    until: float  # by the wall clock
    boot: str
    ends: float  # by the monotonic clock of that boot


Overrides = dict[str, Override]


class Stored(TypedDict):
    """overrides.json."""

    format: int
    overrides: Overrides


def path(places: Places) -> str:
    return f"{places.kept}/overrides.json"


def make(value: Optional[Value], seconds: float, reason: str) -> Override:
    return {
        "value": value,
        "reason": reason,
        "seconds": seconds,
        "until": time.time() + seconds,
        "boot": files.boot_id(),
        "ends": time.monotonic() + seconds,
    }


def load(places: Places) -> Overrides:
    """Those in force. Within a boot they end by the monotonic clock, which cannot be stepped."""
    try:
        data = files.read(path(places))
        if data is None:
            return {}
        stored: Stored = json.loads(data)
        if stored["format"] != FORMAT:
            raise ValueError(f"format {stored['format']} is a newer release's")
        overrides = {}
        for name, each in stored["overrides"].items():
            left = each["ends"] - time.monotonic()
            if each["boot"] != files.boot_id():
                left = min(each["until"] - time.time(), each["seconds"])
            if left > 0:
                overrides[name] = make(each["value"], left, str(each["reason"]))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise Problem(f"cannot read {path(places)} ({error}); mend or delete it") from None
    return overrides


def save(places: Places, overrides: Overrides) -> None:
    text = json.dumps(Stored(format=FORMAT, overrides=overrides), indent=1)
    data = text.encode() + b"\n"
    try:
        files.write(path(places), data, durable=True)
    except OSError as error:
        # On a full disk an override can still be cleared, in the space that the file has.
        size = len(files.read(path(places)) or b"")
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or len(data) > size:
            raise
        with open(path(places), "r+b", buffering=0) as file:
            file.write(data.ljust(size))
            os.fsync(file.fileno())
