"""Wait for a job that fails quickly, in the startd's file of the jobs that have ended."""

import os
import re
import select
from contextlib import suppress
from typing import Optional

from nodeagent.runtime.child import drop_root
from nodeagent.settings import User
from nodeagent.system import inotify

QUICKLY = 60
MAX_RECORD_BYTES = 4 << 20
END_OF_RECORD = re.compile(rb"(?m)^\*\*\* .*\n")


def failed_quickly(record: bytes) -> bool:
    """A job that could not be started has neither an exit code nor a duration."""
    duration = re.search(rb"(?m)^JobDuration = (\d+)", record)
    is_short = not duration or int(duration[1][:20]) < QUICKLY
    return is_short and not re.search(rb"(?m)^ExitCode = 0$", record)


def await_failure(path: str, user: Optional[User]) -> None:
    """In a child. Also returns when the file is begun anew, which a failure may have caused."""
    events = inotify.create()
    folder, name = os.path.split(path)
    inotify.add(events, folder, inotify.CREATE | inotify.MOVED_TO)
    history = None
    with suppress(FileNotFoundError):
        history = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        os.lseek(history, 0, os.SEEK_END)
        inotify.add(events, path, inotify.MODIFY)
    drop_root(user)  # a job's ad is its owner's text
    unfinished = b""
    while select.select([events], [], []):
        if any(event.name == name for event in inotify.read(events)):
            return
        while history is not None and (chunk := os.read(history, 1 << 20)):
            *records, unfinished = END_OF_RECORD.split(unfinished[-MAX_RECORD_BYTES:] + chunk)
            if any(map(failed_quickly, records)):
                return
