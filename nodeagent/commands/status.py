"""Exit codes are those of monitoring plugins."""

import time
from argparse import Namespace

from nodeagent.advert import state
from nodeagent.advert.state import State
from nodeagent.commands import terminal as report
from nodeagent.model import ABSENT, OK, STUCK, TIMEOUT
from nodeagent.outputs import FAILED, WAITING
from nodeagent.system import files
from nodeagent.text import label, printable, show, span

LEVELS = GOOD, WARNING, CRITICAL, UNKNOWN = "OK", "WARNING", "CRITICAL", "UNKNOWN"
# The daemon posts its state every 30 s; the slowest first reading takes 60 s.
SILENT_TOO_LONG = 100
START = "systemctl start nodeagent"


def main(arguments: Namespace) -> int:
    now = state.load(files.places_to_read())
    problems = find_problems(now) if now else [(UNKNOWN, "no agent has run since boot", START)]
    problems.sort(key=lambda problem: -LEVELS.index(problem[0]))
    level = problems[0][0] if problems else GOOD
    now = now or State()
    if arguments.format == "json":
        report.as_json(as_data(now, level, problems))
        return LEVELS.index(level)

    summary = problems[0][1] if problems else f"{len(now.advert)} attributes advertised"
    print(f"{report.paint(level)}: {printable(summary)}")
    if now.advert:
        print()
        report.table(
            (n, show(v), "" if v else now.reasons.get(n, "")) for n, v in now.advert.items()
        )
    if rows := details(now):
        print()
        report.table(rows)
    if problems:
        print()
        report.table(("fix", fix) for fix in dict.fromkeys(fix for _, _, fix in problems))
    return LEVELS.index(level)


def find_problems(now: State) -> list[tuple[str, str, str]]:
    """Each with its level and its fix."""
    found = []
    if not now.is_running:
        found.append(
            (CRITICAL, f"the daemon is not running; last heard {span(now.age)} ago", START)
        )
    elif now.age > SILENT_TOO_LONG:
        found.append(
            (CRITICAL, f"the daemon has been silent for {span(now.age)}", "journalctl -u nodeagent")
        )
    if now.advert.get("NODE_IS_HEALTHY") is False:
        why = now.reasons.get("NODE_IS_HEALTHY", "")
        found.append(
            (CRITICAL, f"the node is not healthy: {why}", "nodeagent explain NODE_IS_HEALTHY")
        )
    if now.config_error:
        found.append(
            (WARNING, f"the old config is in force: {now.config_error}", "nodeagent check-config")
        )
    for name, receipt in now.outputs.items():
        if receipt["status"] in (FAILED, WAITING):
            level = CRITICAL if receipt["status"] == FAILED else WARNING
            found.append((level, f"{name}: {receipt['detail']}", "nodeagent doctor"))
    for name, why in now.refused.items():
        found.append((WARNING, f"{name} is not published: {why}", "give it another value"))
    for key, reading in now.readings.items():
        if reading["status"] not in (OK, ABSENT):
            probe = key.partition(":")[0]
            is_hung = reading["status"] in (STUCK, TIMEOUT) and probe in ("cvmfs", "software")
            fix = "free the hung mount with `umount -f`" if is_hung else f"nodeagent probe {probe}"
            found.append((WARNING, f"{label(key)}: {reading['reason']}", fix))
    return found


def details(now: State) -> list[tuple[str, str, str]]:
    rows = [(each["status"], name, each["detail"]) for name, each in now.outputs.items()]
    rows += [
        (reading["status"], label(key), reading["reason"])
        for key, reading in now.readings.items()
        if reading["status"] not in (OK, ABSENT)
    ]
    rows += [
        ("held", name, f"{show(h['value'])} at {report.moment(h['due'])}")
        for name, h in now.held.items()
    ]
    rows += [
        (
            "override",
            name,
            f"{show(each['value'])} until {report.moment(each['ends'])}: {each['reason']}",
        )
        for name, each in now.overrides.items()
    ]
    return rows + [("error", "config", now.config_error)] * bool(now.config_error)


def as_data(now: State, level: str, problems: list[tuple[str, str, str]]) -> dict[str, object]:
    offset = time.time() - time.monotonic()
    return {
        "level": level,
        "problems": [dict(zip(("level", "problem", "fix"), problem)) for problem in problems],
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
        "readings": report.readings(now.readings),
    }
