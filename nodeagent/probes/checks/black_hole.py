"""When a run of failed jobs closes the node: pure steps, with no clock and no I/O.

Times are by the wall clock, as HTCondor records them.
"""

from typing import NamedTuple, TypedDict

from nodeagent.htcondor.job_history import Job

# An owner's failures form one run until none has come for this long.
RUN_ENDS_AFTER = 300
# How long an owner is disregarded whose jobs failed while another's started well.
DISREGARD_FOR = 6 * 3600
FEW = 5
LONGEST_CLOSURE = 8 * 3600
MAX_OWNERS = 200


class Limits(NamedTuple):
    """The settings of [jobs]."""

    failures: int
    owners: int
    shorter_than: float
    close_for: float


class Run(TypedDict):
    """One owner's quick failures."""

    first: float
    last: float
    count: int  # since anyone's last success
    endings: list[str]


class Ledger(TypedDict):
    """What is carried from one job to the next."""

    runs: dict[str, Run]
    disregarded: dict[str, float]  # until when, by owner
    closures: int  # in a row
    closed_until: float
    evidence: str


def new_ledger() -> Ledger:
    return Ledger(runs={}, disregarded={}, closures=0, closed_until=0, evidence="")


def note_lasting_job(ledger: Ledger, began: float) -> None:
    """A job that began then has outlived `shorter_than`, so the node was sound at that time.

    Whoever failed before and after it has broken jobs. Two such users could else close node after
    node, since a claim takes thousands of their jobs between two successes of anyone else's.
    """
    for owner, run in ledger["runs"].items():
        if run["first"] < began < run["last"]:
            ledger["disregarded"][owner] = run["last"] + DISREGARD_FOR
    if began > ledger["closed_until"]:
        ledger["closures"] = 0


def note_ended_job(ledger: Ledger, job: Job, limits: Limits, now: float = 0) -> None:
    """`now` is when it is read, if that is later than its end."""
    is_quick = job.seconds < limits.shorter_than
    if not is_quick and job.outcome != "not started":
        note_lasting_job(ledger, job.began)
    if job.outcome == "succeeded":
        ledger["runs"].pop(job.owner, None)
        ledger["disregarded"].pop(job.owner, None)
        for run in ledger["runs"].values():
            run["count"], run["endings"] = 0, []
        if job.began >= ledger["closed_until"]:
            ledger["closures"] = 0
    elif job.outcome != "evicted" and is_quick and job.began >= ledger["closed_until"]:
        _note_failure(ledger, job)
        # The node took jobs until now, so the closure starts now, unless the run is long over.
        is_fresh = 0 < now - job.ended < RUN_ENDS_AFTER
        _close_if_due(ledger, now if is_fresh else job.ended, limits)


def _note_failure(ledger: Ledger, job: Job) -> None:
    earlier = list(ledger["runs"].items())[-MAX_OWNERS:]
    ledger["runs"] = {who: run for who, run in earlier if job.ended - run["last"] < RUN_ENDS_AFTER}
    ledger["disregarded"] = {who: t for who, t in ledger["disregarded"].items() if t > job.ended}
    run = ledger["runs"].setdefault(job.owner, Run(first=job.ended, last=0, count=0, endings=[]))
    run["last"], run["count"] = job.ended, run["count"] + 1
    run["endings"] = list(dict.fromkeys([*run["endings"], job.ending]))[:3]


def _close_if_due(ledger: Ledger, now: float, limits: Limits) -> None:
    runs = {
        owner: run
        for owner, run in ledger["runs"].items()
        if run["count"] and owner not in ledger["disregarded"]
    }
    total = sum(run["count"] for run in runs.values())
    enough = min(FEW, limits.failures) if ledger["closures"] else limits.failures
    if total >= enough and len(runs) >= limits.owners:
        doubled = limits.close_for * 2 ** min(ledger["closures"], 20)
        whose = (
            f"{who} {run['count']} with {' or '.join(run['endings'])}" for who, run in runs.items()
        )
        ledger["evidence"] = f"{total} jobs in a row failed at once: {', '.join(whose)}"
        ledger["closed_until"] = now + min(doubled, max(LONGEST_CLOSURE, limits.close_for))
        ledger["closures"] += 1
        ledger["runs"] = {}
