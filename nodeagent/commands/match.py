import os
import tempfile
from argparse import Namespace

from nodeagent.advert import state
from nodeagent.commands import terminal as report
from nodeagent.commands.shared import call_aloud
from nodeagent.config import load as config
from nodeagent.htcondor import matching as matchmaking
from nodeagent.htcondor import tools as condor
from nodeagent.model import BadInput, Problem, Settings
from nodeagent.runtime.child import drop_root
from nodeagent.system import files
from nodeagent.text import nearest, printable, shorten


def main(arguments: Namespace) -> int:
    if (arguments.expression is None) == (arguments.submit is None):
        raise BadInput("expected an expression, or --submit FILE")
    submit = arguments.submit and config.read(arguments.submit)
    user = config.load(arguments.config)["loaded"]["user"]
    here = os.getcwd()

    def read_job() -> matchmaking.Ad:
        if submit is None:
            return matchmaking.job_from_expression(" ".join(arguments.expression.splitlines()))
        os.chdir(here)
        if user:  # a submit file can run commands
            drop_root(user)
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            return matchmaking.job_from_submit(submit, folder)

    try:
        call_aloud("HTCondor's config", condor.running_startd, 20)
        job = call_aloud("condor_submit", read_job, 60)
        with tempfile.TemporaryDirectory() as folder:
            verdict = call_aloud(
                "the startd", lambda: matchmaking.best_slot(job, submit is not None, folder), 60
            )
    except Problem as problem:  # exit 1 is kept for "does not match"
        raise BadInput(str(problem)) from None

    now = state.load(files.places_to_read()) or state.State()
    failing = [clause for clause in verdict["clauses"] if clause["result"] != "true"]
    for clause in failing:
        clause["fix"] = remedy(clause, verdict["known"], now)
    if arguments.format == "json":
        report.as_json({"matches": not failing, "slot": verdict["slot"], "failing": failing})
    elif failing:
        print(printable(f"does not match {verdict['slot']}"))
        report.table(row for clause in failing for row in rows(clause))
    else:
        print(printable(f"matches {verdict['slot']}"))
    return int(bool(failing))


def rows(clause: Settings) -> list[tuple[str, str]]:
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


def remedy(clause: Settings, known: list[str], now: state.State) -> str:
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
