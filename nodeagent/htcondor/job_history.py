"""The startd's file of the jobs that have ended."""

import os
import re
import select
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple, Optional

from nodeagent.runtime.child import drop_root
from nodeagent.settings import User
from nodeagent.system import inotify

QUICKLY = 60
MAX_RECORD_BYTES = 4 << 20
END_OF_RECORD = re.compile(rb"(?m)^\*\*\* .*\n")

Outcome = Literal["succeeded", "failed", "not started", "evicted"]


class Job(NamedTuple):
    """One job that has ended."""

    owner: str
    began: float
    ended: float
    seconds: float
    outcome: Outcome
    ending: str  # for people


def job_in(record: bytes, tags_exits: bool = False) -> Job:
    """`tags_exits`: before 24.8, HTCondor gives a ToE to the jobs that end by themselves."""

    def text(name: bytes) -> str:
        value = (b"\n" + record).partition(b"\n%s = " % name)[2][:200].partition(b"\n")[0]
        return value.decode(errors="replace").strip('"')

    def number(name: bytes) -> float:
        found = re.match(r"[0-9]{1,12}(\.[0-9]+)?", text(name))
        return float(found[0]) if found else 0

    code, signal, has_run = text(b"ExitCode"), text(b"ExitSignal"), text(b"JobDuration")
    began, ended = number(b"JobCurrentStartDate"), number(b"CompletionDate")
    outcome: Outcome = "failed"
    ending = f"signal {signal}" if text(b"ExitBySignal") == "true" else f"exit code {code}"
    if text(b"VacateReason") or (tags_exits and has_run and "OWN_ACCORD" not in text(b"ToE")):
        outcome = "evicted"
    elif not has_run:
        outcome, ending = "not started", "no start"
    elif ending == f"exit code {text(b'JobSuccessExitCode') or 0}":
        outcome = "succeeded"
    # The start date is by the submit host's clock.
    seconds = number(b"JobDuration") if has_run else max(ended - began, 0)
    return Job(text(b"Owner")[:40], ended - int(seconds), ended, seconds, outcome, ending[:20])


def records(history: int) -> Iterator[bytes]:
    """The whole ones from the file's position on, which is left just after them."""
    unfinished = b""
    while chunk := os.read(history, 1 << 20):
        *whole, unfinished = END_OF_RECORD.split(unfinished[-MAX_RECORD_BYTES:] + chunk)
        yield from whole
    os.lseek(history, -len(unfinished), os.SEEK_CUR)


def failed_quickly(record: bytes) -> bool:
    job = job_in(record)
    return job.outcome == "not started" or (job.outcome == "failed" and job.seconds < QUICKLY)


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
    while select.select([events], [], []):
        if any(event.name == name for event in inotify.read(events)):
            return
        if history is not None and any(map(failed_quickly, records(history))):
            return
