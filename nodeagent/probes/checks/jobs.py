"""A black hole: a node on which everyone's jobs fail at once, for a cause that no probe sees."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Optional, TypedDict

from nodeagent.htcondor import job_history
from nodeagent.htcondor.job_history import Job
from nodeagent.htcondor.tools import Installation
from nodeagent.model import ABSENT, DIRECT, FAILED, OK, Attribute, Found, Metric, Problem, Reading
from nodeagent.probes.base import Probe, Target
from nodeagent.probes.checks import black_hole
from nodeagent.probes.checks.base import CheckSettings
from nodeagent.probes.checks.black_hole import Ledger, Limits
from nodeagent.settings import Setting, period, positive
from nodeagent.system import processes
from nodeagent.system.host import Host
from nodeagent.text import shorten

# It is never held back, since `close_for` is a hold of its own.
FLAG = Attribute(
    "JOBS_OK", "boolean", "Jobs of several owners have not just failed in a row.", DIRECT
)
FAILURES = Metric("jobs_failures_in_a_row", (), "Quick failures since the last success.")
CLOSURES = Metric("jobs_closures_in_a_row", (), "Closures since a job last did well.")
# With no earlier reading to go on from, so much of the file's end is read: about 250 jobs.
FIRST_LOOK_BYTES = 1 << 20
ASK_HTCONDOR_EVERY = 3600


class Settings(CheckSettings):
    """The [jobs] table."""

    failures: Annotated[int, Setting(20, positive, "Quick failures with no success between.")]
    owners: Annotated[int, Setting(2, positive, "Of how many owners they must be.")]
    shorter_than: Annotated[float, Setting("60s", period, "What counts as quick.")]
    close_for: Annotated[
        float, Setting("10m", period, "The first closure; each further one doubles, up to 8 h.")
    ]


class Source(TypedDict):
    """Where the startd records its jobs."""

    path: str
    tags_exits: bool
    startd: int
    asked_at: float


class Memo(TypedDict):
    """How far the file has been read, and what that came to."""

    source: Source
    inode: int
    offset: int
    ledger: Ledger


class Jobs(Probe[Settings, Memo]):
    """Unlike other checks it passes when it cannot tell, since it only looks for evidence."""

    name = "jobs"
    settings = Settings
    attributes = (FLAG,)
    metrics = (FAILURES, CLOSURES)
    events = ("new batch daemon",)
    is_check = is_private = is_light = True

    def condition(self, target: Target[Settings]) -> Optional[str]:
        return target.settings["when"]

    def denial(self, target: Target[Settings], memo: Optional[Memo]) -> Found:
        return {FLAG.name: not memo or time.time() >= memo["ledger"]["closed_until"]}

    def remedy(self, target: Target[Settings], has_hung: bool) -> str:
        return "find the cause with `condor_history -startd` and the StarterLog files"

    def read(self, host: Host, target: Target[Settings], memo: Optional[Memo]) -> Reading:
        if not host.live:
            return Reading(ABSENT, "a captured node has no jobs", {FLAG.name: True})
        settings, source = target.settings, find_source(host, memo and memo["source"])
        limits = Limits(
            settings["failures"],
            settings["owners"],
            settings["shorter_than"],
            settings["close_for"],
        )
        memo = memo or Memo(source=source, inode=0, offset=0, ledger=black_hole.new_ledger())
        memo["source"], ledger, trouble = source, memo["ledger"], ""
        booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        try:
            jobs = [job for job in new_jobs(memo) if job.ended >= booted]
        except OSError as error:
            jobs, trouble = [], f"cannot read {source['path']}: {error.strerror}"
        if source["startd"] and not source["path"]:
            trouble = "HTCondor's STARTD_HISTORY is not set"
        if jobs:
            for began in starts_of_running_jobs(host, source["startd"], booted):
                if time.time() - began >= limits.shorter_than:
                    black_hole.note_lasting_job(ledger, began)
        for job in jobs:
            black_hole.note_ended_job(ledger, job, limits, time.time())

        failures = sum(run["count"] for run in ledger["runs"].values())
        closed_for = max(ledger["closed_until"] - time.time(), 0)
        is_open = not closed_for
        until = time.strftime("%H:%M:%S", time.localtime(ledger["closed_until"]))
        closed = f"{shorten(ledger['evidence'], 300)}; closed until {until}"
        return Reading(
            OK if is_open else FAILED,
            f"{failures} quick failures since the last success" if is_open else closed,
            {FLAG.name: is_open},
            samples=[FAILURES.sample(failures), CLOSURES.sample(ledger["closures"])],
            memo=memo,
            paths=list(filter(None, [source["path"]])),
            warning=trouble,
            due_in=closed_for,
        )


def find_source(host: Host, last: Optional[Source]) -> Source:
    daemon = processes.find_batch_daemon(host, ("condor_startd",), last["startd"] if last else 0)
    startd, now = daemon[0] if daemon else 0, time.monotonic()
    if last and last["startd"] == startd and now - last["asked_at"] < ASK_HTCONDOR_EVERY:
        return last
    try:
        macros = Installation().macros("STARTD_HISTORY")
    except Problem:  # it is not installed, or someone is editing its config
        return last or Source(path="", tags_exits=False, startd=0, asked_at=now)
    version = re.search(r"(\d+)\.(\d+)", Installation().run("condor_version").out)
    is_old = bool(version and (int(version[1]), int(version[2])) < (24, 8))
    return Source(
        path=macros["STARTD_HISTORY"].text, tags_exits=is_old, startd=startd, asked_at=now
    )


def new_jobs(memo: Memo) -> Iterator[Job]:
    with suppress(FileNotFoundError), open(memo["source"]["path"], "rb", buffering=0) as history:
        found = os.fstat(history.fileno())
        is_same = found.st_ino == memo["inode"] and found.st_size >= memo["offset"]
        start = memo["offset"] if is_same else 0
        history.seek(start := max(start, found.st_size - FIRST_LOOK_BYTES * (16 if is_same else 1)))
        records = job_history.records(history.fileno())
        if start and start != memo["offset"]:
            next(records, None)  # its head is missing
        yield from (job_history.job_in(each, memo["source"]["tags_exits"]) for each in records)
        memo["inode"], memo["offset"] = found.st_ino, history.tell()


def starts_of_running_jobs(host: Host, startd: int, booted: float) -> Iterator[float]:
    for pid in host.text(f"/proc/{startd}/task/{startd}/children").split():
        name, _, fields = host.text(f"/proc/{pid}/stat").rpartition(") ")
        if name.endswith("(condor_starter"):
            yield booted + int(fields.split()[19]) / os.sysconf("SC_CLK_TCK")


PROBE = Jobs()
