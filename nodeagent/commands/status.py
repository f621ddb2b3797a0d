"""Exit codes are those of monitoring plugins."""

import time
from argparse import ArgumentParser
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from nodeagent.advert import state
from nodeagent.advert.health import HEALTHY, WARNINGS
from nodeagent.advert.state import State
from nodeagent.commands import terminal
from nodeagent.commands.arguments import ReportArguments, add_format
from nodeagent.model import (
    ABSENT,
    CRITICAL,
    GOOD,
    LEVELS,
    OK,
    UNCONFIRMED,
    UNKNOWN,
    WAITING,
    WARNING,
    Level,
)
from nodeagent.system import files
from nodeagent.text import label, printable, show, span

# The daemon posts its state at least every 45 s.
SILENT_TOO_LONG = 100
START = "systemctl start nodeagent"


class Trouble(NamedTuple):
    """Something that is wrong, and the next thing to type."""

    level: Level
    problem: str
    fix: str


class StatusArguments(ReportArguments, Protocol):
    """Of `status`."""

    all: bool


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="list every advertised attribute too")
    add_format(parser)


def main(arguments: StatusArguments) -> int:
    now = state.load(files.places_to_read())
    problems = (
        list(find_problems(now))
        if now
        else [Trouble(UNKNOWN, "no agent has run since boot", START)]
    )
    problems.sort(key=lambda problem: -LEVELS.index(problem.level))
    level = problems[0].level if problems else GOOD
    now = now or State()
    if arguments.format == "json":
        terminal.as_json(as_data(now, level, problems))
        return LEVELS.index(level)

    fixes = dict.fromkeys(each.fix for each in problems)
    problems = without_repeats(problems)
    summary = problems[0].problem if problems else f"{len(now.advert)} attributes advertised"
    gains = [name for name, hold in now.held.items() if hold["value"] and not now.advert.get(name)]
    counts = (
        (len(problems[1:]), "more below"),
        (len(gains), "held"),
        (len(now.overrides), "overridden"),
    )
    rest = "".join(f"; {count} {what}" for count, what in counts if count)
    print(f"{terminal.paint(level)}: {printable(summary)}{rest}")
    rows: list[tuple[str, str]] = [(each.level, each.problem) for each in problems[1:]]
    rows += details(now, list(now.held) if arguments.all else gains)
    if rows:
        print()
        terminal.table(rows)
    if problems:
        print()
        terminal.table(("fix", fix) for fix in fixes)
    if arguments.all and now.advert:
        print()
        terminal.table(
            (n, show(v), "" if v else now.reasons.get(n, "")) for n, v in now.advert.items()
        )
    return LEVELS.index(level)


def find_problems(now: State) -> Iterator[Trouble]:
    if not now.is_running:
        yield Trouble(CRITICAL, f"the daemon is not running; last heard {span(now.age)} ago", START)
    elif time.monotonic() - now.heard > SILENT_TOO_LONG:
        silence = f"the daemon has been silent for {span(time.monotonic() - now.heard)}"
        yield Trouble(CRITICAL, silence, "journalctl -u nodeagent")
    if now.advert.get(HEALTHY.name) is False:
        why = f"the node is not healthy: {now.reasons.get(HEALTHY.name, '')}"
        if hold := now.held.get(HEALTHY.name):
            why += f"; it has recovered, and is only held until {terminal.moment(hold['due'])}"
        yield Trouble(CRITICAL, why, f"nodeagent explain {HEALTHY.name}")
    if warned := now.advert.get(WARNINGS.name):
        yield Trouble(WARNING, str(warned), "nodeagent doctor")
    if now.config_error:
        why = f"the old config is in force: {now.config_error}"
        yield Trouble(WARNING, why, "nodeagent check-config")
    if now.overrides_error:
        why = f"overrides may not be in force: {now.overrides_error}"
        yield Trouble(CRITICAL, why, "nodeagent override list")
    for subject, complaint in now.complaints.items():
        yield Trouble(WARNING, f"{subject}: {complaint}", "journalctl -u nodeagent")
    for name, output in now.outputs.items():
        for warning in output["warnings"]:
            yield Trouble(WARNING, f"{name}: {warning}", "nodeagent doctor")
        if output["status"] in (UNCONFIRMED, WAITING):
            level = CRITICAL if output["status"] == UNCONFIRMED else WARNING
            yield Trouble(level, f"{name}: {output['detail']}", "nodeagent doctor")
    for name, why in now.refused.items():
        yield Trouble(WARNING, f"{name} is not published: {why}", "give it another value")
    for key, reading in now.readings.items():
        if reading.status not in (OK, ABSENT):
            fix = reading.remedy or "nodeagent doctor"
            yield Trouble(WARNING, f"{label(key)}: {reading.reason}", fix)


def without_repeats(problems: list[Trouble]) -> list[Trouble]:
    """The node's health and its warnings quote the reasons of the readings behind them."""
    quoted = " ".join(each.problem for each in problems[:2])
    return [each for each in problems if f"({each.problem.partition(': ')[2]})" not in quoted]


def details(now: State, held: list[str]) -> Iterator[tuple[str, str]]:
    for name in held:
        hold = now.held[name]
        yield "held", f"{name} becomes {show(hold['value'])} at {terminal.moment(hold['due'])}"
    for name, each in now.overrides.items():
        until = terminal.moment(each["ends"])
        yield "override", f"{name} is {show(each['value'])} until {until}: {each['reason']}"
    for name, output in now.outputs.items():
        if output["status"] not in (UNCONFIRMED, WAITING):  # those are among the problems
            yield output["status"], f"{name}: {output['detail']}"
        yield from (("note", f"{name}: {line}") for line in output["notes"])


def as_data(now: State, level: Level, problems: list[Trouble]) -> dict[str, object]:
    offset = time.time() - time.monotonic()
    return {
        "level": level,
        "problems": [problem._asdict() for problem in problems],
        "running": now.is_running,
        "attributes": now.advert,
        "held": {
            n: {"value": h["value"], "until": round(h["due"] + offset)} for n, h in now.held.items()
        },
        "overrides": {
            name: {
                "value": each["value"],
                "reason": each["reason"],
                "until": round(each["ends"] + offset),
            }
            for name, each in now.overrides.items()
        },
        "outputs": now.outputs,
        "readings": terminal.readings(now.readings),
    }
