"""The whole pool on one screen. Exit codes are those of monitoring plugins."""

import tempfile
from argparse import ArgumentParser
from collections.abc import Callable
from typing import Optional, Protocol, TypeVar

from nodeagent.commands import terminal
from nodeagent.commands.arguments import ReportArguments, add_format
from nodeagent.commands.job import read_job
from nodeagent.commands.oneshot import call_aloud
from nodeagent.htcondor.tools import Installation
from nodeagent.model import LEVELS, UNKNOWN, BadInput, Problem
from nodeagent.pool import fit, screen
from nodeagent.pool.collector import Collector
from nodeagent.pool.summary import Summary, sum_up
from nodeagent.system import users
from nodeagent.text import printable

TIMEOUT = 180

Report = TypeVar("Report", Summary, fit.Fit)


class PoolArguments(ReportArguments, Protocol):
    """Of `pool`."""

    pool: Optional[str]
    constraint: Optional[str]
    match: Optional[str]
    submit: Optional[str]


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--pool", metavar="HOST", help="the collector, if not HTCondor's default")
    parser.add_argument("--constraint", metavar="EXPR", help="only nodes with such a slot")
    job = parser.add_mutually_exclusive_group()
    job.add_argument("--match", metavar="EXPR", help="count the nodes that meet these requirements")
    job.add_argument("--submit", metavar="FILE", help="count the nodes that could run this job")
    add_format(parser)


def main(arguments: PoolArguments) -> int:
    is_about_a_job = arguments.match is not None or arguments.submit is not None
    try:
        return show_fit(arguments) if is_about_a_job else show_summary(arguments)
    except BadInput:
        raise
    except Problem as problem:
        if arguments.format == "json":
            terminal.as_json({"level": UNKNOWN, "error": str(problem)})
        else:
            print(f"{UNKNOWN}: {printable(str(problem))}")
        return LEVELS.index(UNKNOWN)


def show_summary(arguments: PoolArguments) -> int:
    summary = ask(arguments, sum_up)
    if arguments.format == "json":
        terminal.as_json(summary)
    else:
        print(f"{terminal.paint(summary['level'])}: {screen.headline(summary)}")
        terminal.table(screen.summary_rows(summary))
    return LEVELS.index(summary["level"])


def show_fit(arguments: PoolArguments) -> int:
    job = read_job(arguments.match, arguments.submit, Installation, lambda: users.look_up("nobody"))
    with tempfile.TemporaryDirectory() as folder:
        found = ask(arguments, lambda collector: fit.count(collector, *job, folder))
    if arguments.format == "json":
        terminal.as_json(found)
    else:
        print(printable(screen.fit_headline(found)))
        terminal.table(screen.fit_rows(found))
    return int(not found["matching"])


def ask(arguments: PoolArguments, work: Callable[[Collector], Report]) -> Report:
    report = call_aloud(
        "the collector", lambda: work(Collector(arguments.pool, arguments.constraint)), TIMEOUT
    )
    if not report["nodes"]:
        raise Problem(f"the collector has no {'such ' * bool(arguments.constraint)}node")
    return report
