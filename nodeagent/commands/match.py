"""Hold a job against this node, and say which clauses fail."""

import tempfile
from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Optional, Protocol

from nodeagent.advert import state
from nodeagent.commands import terminal
from nodeagent.commands.arguments import ReportArguments, add_format
from nodeagent.commands.job import read_job
from nodeagent.commands.oneshot import call_aloud
from nodeagent.config.last_good import load_or_recall
from nodeagent.htcondor import hints, matching
from nodeagent.htcondor.startd import Startd, main_startd
from nodeagent.model import ABSENT, OK, BadInput, Problem
from nodeagent.system import files
from nodeagent.text import printable, shorten


class MatchArguments(ReportArguments, Protocol):
    """Of `match`."""

    expression: Optional[str]
    submit: Optional[str]


class Failing(matching.Clause):
    """A clause that is not true. Either text is empty where nothing is known."""

    why: str
    fix: str


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("expression", nargs="?", metavar="EXPR", help="a job's requirements")
    parser.add_argument("--submit", metavar="FILE", help="a submit file, in place of EXPR")
    add_format(parser)


def main(arguments: MatchArguments) -> int:
    if (arguments.expression is None) == (arguments.submit is None):
        raise BadInput("expected an expression, or --submit FILE")
    try:
        job = read_job(
            arguments.expression,
            arguments.submit,
            local_startd,
            lambda: load_or_recall(arguments.config)["loaded"]["user"],
        )
        with tempfile.TemporaryDirectory() as folder:
            verdict = call_aloud(
                "the startd", lambda: matching.best_slot(local_startd(), *job, folder), 60
            )
    except Problem as problem:  # exit 1 is kept for "does not match"
        raise BadInput(str(problem)) from None

    now = state.load(files.places_to_read()) or state.State()
    failing = [
        diagnose(clause, verdict["known"], now)
        for clause in verdict["clauses"]
        if clause["result"] != "true"
    ]
    notes = [
        note
        for clause in verdict["clauses"]
        if (clause["result"], clause["side"]) == ("true", "job")
        and (note := hints.version_as_text(clause["text"], clause["values"]))
    ]
    if arguments.format == "json":
        terminal.as_json(
            {"matches": not failing, "slot": verdict["slot"], "failing": failing, "notes": notes}
        )
    else:
        print(printable(f"{'does not match' if failing else 'matches'} {verdict['slot']}"))
        lines = [row for clause in failing for row in rows(clause)]
        terminal.table([*lines, *(("note", note) for note in notes)])
    return int(bool(failing))


def local_startd() -> Startd:
    try:
        return main_startd()
    except Problem as problem:
        elsewhere = "`nodeagent pool --match EXPR` or `nodeagent pool --submit FILE`"
        raise Problem(f"{problem}; to ask about the pool's nodes, use {elsewhere}") from None


def rows(clause: Failing) -> Iterator[tuple[str, str]]:
    yield clause["result"], f"the {clause['side']} requires {shorten(clause['text'], 400)}"
    values = ", ".join(
        f"{name} is {shorten(value, 60)}" for name, value in clause["values"].items()
    )
    details = (("where", values), ("why", clause["why"]), ("fix", clause["fix"]))
    yield from ((label, text) for label, text in details if text)


def diagnose(clause: matching.Clause, known: list[str], now: state.State) -> Failing:
    is_jobs = clause["side"] == "job"
    if is_jobs and (fix := hints.version_as_text(clause["text"], clause["values"])):
        return Failing(**clause, why="", fix=fix)
    ours = {name.lower(): name for name in now.reasons}
    unknown = hints.unknown_names(clause["text"], known) if is_jobs else []
    values = {hints.plain(written): value for written, value in clause["values"].items()}
    for written in sorted(values, key=lambda name: values[name] not in ("undefined", "false")):
        if name := ours.get(written.lower()):
            why = f"{name}: {now.reasons[name]}; see `nodeagent explain {name}`"
            return Failing(**clause, why=why, fix=remedy(name, now))
        if written in unknown:
            fix = hints.misspelling([written], known)
            return Failing(**clause, why=f"nothing here defines {written}", fix=fix)
    return Failing(**clause, why="", fix="")


def remedy(name: str, now: state.State) -> str:
    """What the admin can do, if the attribute comes from a reading that found a fault."""
    faults = (each for each in now.readings.values() if each.status not in (OK, ABSENT))
    return next((each.remedy for each in faults if name in each.values), "")
