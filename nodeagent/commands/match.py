"""Hold a job against this node, and say which clauses fail."""

import os
import tempfile
from argparse import ArgumentParser
from typing import Optional, Protocol

from nodeagent.advert import state
from nodeagent.commands import terminal
from nodeagent.commands.arguments import ReportArguments, add_format
from nodeagent.commands.oneshot import call_aloud
from nodeagent.config import sources
from nodeagent.config.last_good import load_or_recall
from nodeagent.htcondor import matching
from nodeagent.htcondor.startd import main_startd
from nodeagent.model import BadInput, Problem
from nodeagent.runtime.child import drop_root
from nodeagent.system import files
from nodeagent.text import nearest, printable, shorten


class MatchArguments(ReportArguments, Protocol):
    """Of `match`."""

    expression: Optional[str]
    submit: Optional[str]


class Failing(matching.Clause):
    """A clause that is not true, with advice."""

    fix: str


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("expression", nargs="?", metavar="EXPR", help="a job's requirements")
    parser.add_argument("--submit", metavar="FILE", help="a submit file, in place of EXPR")
    add_format(parser)


def main(arguments: MatchArguments) -> int:
    if (arguments.expression is None) == (arguments.submit is None):
        raise BadInput("expected an expression, or --submit FILE")
    submit = arguments.submit and sources.read(arguments.submit)
    user = load_or_recall(arguments.config)["loaded"]["user"]
    here = os.getcwd()

    def read_job() -> matching.Ad:
        condor = main_startd()
        if submit is None:
            return matching.job_from_expression(
                condor, " ".join((arguments.expression or "").splitlines())
            )
        os.chdir(here)
        if user:  # a submit file can run commands
            drop_root(user)
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            return matching.job_from_submit(condor, submit, folder)

    try:
        job = call_aloud("condor_submit", read_job, 60)
        with tempfile.TemporaryDirectory() as folder:
            verdict = call_aloud(
                "the startd", lambda: matching.best_slot(job, submit is not None, folder), 60
            )
    except Problem as problem:  # exit 1 is kept for "does not match"
        raise BadInput(str(problem)) from None

    now = state.load(files.places_to_read()) or state.State()
    failing = [
        Failing(**clause, fix=remedy(clause, verdict["known"], now))
        for clause in verdict["clauses"]
        if clause["result"] != "true"
    ]
    if arguments.format == "json":
        terminal.as_json({"matches": not failing, "slot": verdict["slot"], "failing": failing})
    elif failing:
        print(printable(f"does not match {verdict['slot']}"))
        terminal.table(row for clause in failing for row in rows(clause))
    else:
        print(printable(f"matches {verdict['slot']}"))
    return int(bool(failing))


def rows(clause: Failing) -> list[tuple[str, str]]:
    whose = "the job requires" if clause["side"] == "job" else "the node requires"
    values = ", ".join(
        f"{name} is {shorten(value, 60)}" for name, value in clause["values"].items()
    )
    where = [("where", values)] if values else []
    return [
        (clause["result"], f"{whose} {shorten(clause['text'], 400)}"),
        *where,
        ("fix", clause["fix"]),
    ]


def remedy(clause: matching.Clause, known: list[str], now: state.State) -> str:
    ours = {name.lower(): name for name in now.reasons}
    names = {written.rpartition(".")[2]: value for written, value in clause["values"].items()}
    for name in sorted(names, key=lambda name: names[name] not in ("undefined", "false")):
        if name.lower() in ours:
            return (
                f"{now.reasons[ours[name.lower()]]}; see `nodeagent explain {ours[name.lower()]}`"
            )
        if names[name] == "undefined" and clause["side"] == "job":
            guess = nearest(name, (each for each in known if each.lower() != name.lower()))
            return f"nothing here defines {name}" + (f"; did you mean {guess}?" if guess else "")
    if clause["side"] == "node":
        return "change the job's request, or the node's START"
    return "change the job's requirements or its request, or use another node"
