"""Exit codes are those of monitoring plugins."""

import time
from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from nodeagent.advert import state
from nodeagent.advert.health import HEALTHY
from nodeagent.advert.state import State
from nodeagent.commands import terminal
from nodeagent.commands.arguments import ReportArguments, add_format
from nodeagent.model import ABSENT, OK, UNCONFIRMED, WAITING
from nodeagent.system import files
from nodeagent.text import label, printable, show, span

Level = Literal["OK", "WARNING", "CRITICAL", "UNKNOWN"]
LEVELS: tuple[Level, ...] = get_args(Level)
GOOD, WARNING, CRITICAL, UNKNOWN = LEVELS
# The daemon posts its state at least every 45 s.
SILENT_TOO_LONG = 100
START = "systemctl start nodeagent"


class Trouble(NamedTuple):
    """Something that is wrong, and the next thing to type."""

    level: Level
    problem: str
    fix: str


def add_options(parser: ArgumentParser) -> None:
    add_format(parser)


def main(arguments: ReportArguments) -> int:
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

    summary = problems[0].problem if problems else f"{len(now.advert)} attributes advertised"
    print(f"{terminal.paint(level)}: {printable(summary)}")
    if now.advert:
        print()
        terminal.table(
            (n, show(v), "" if v else now.reasons.get(n, "")) for n, v in now.advert.items()
        )
    if rows := details(now):
        print()
        terminal.table(rows)
    if problems:
        print()
        terminal.table(("fix", fix) for fix in dict.fromkeys(each.fix for each in problems))
    return LEVELS.index(level)


def find_problems(now: State) -> Iterator[Trouble]:
    if not now.is_running:
        yield Trouble(CRITICAL, f"the daemon is not running; last heard {span(now.age)} ago", START)
    elif time.monotonic() - now.heard > SILENT_TOO_LONG:
        silence = f"the daemon has been silent for {span(time.monotonic() - now.heard)}"
        yield Trouble(CRITICAL, silence, "journalctl -u nodeagent")
    if now.advert.get(HEALTHY.name) is False:
        why = f"the node is not healthy: {now.reasons.get(HEALTHY.name, '')}"
        yield Trouble(CRITICAL, why, f"nodeagent explain {HEALTHY.name}")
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


def details(now: State) -> list[tuple[str, str, str]]:
    rows: list[tuple[str, str, str]] = [
        (each["status"], name, each["detail"]) for name, each in now.outputs.items()
    ]
    for name, output in now.outputs.items():
        rows += [("note", name, line) for line in (*output["warnings"], *output["notes"])]
    rows += [("error", subject, complaint) for subject, complaint in now.complaints.items()]
    rows += [
        (reading.status, label(key), reading.reason)
        for key, reading in now.readings.items()
        if reading.status not in (OK, ABSENT)
    ]
    rows += [
        ("held", name, f"{show(h['value'])} at {terminal.moment(h['due'])}")
        for name, h in now.held.items()
    ]
    rows += [
        (
            "override",
            name,
            f"{show(each['value'])} until {terminal.moment(each['ends'])}: {each['reason']}",
        )
        for name, each in now.overrides.items()
    ]
    if now.config_error:
        rows.append(("error", "config", now.config_error))
    return rows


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
