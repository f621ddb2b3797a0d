"""One attribute's meaning, evidence and history."""

import time
from argparse import ArgumentParser
from typing import Optional, Protocol

from nodeagent.advert import state
from nodeagent.advert.state import State
from nodeagent.commands import terminal
from nodeagent.commands.arguments import ReportArguments, add_format
from nodeagent.htcondor import classad
from nodeagent.model import Problem, Value
from nodeagent.system import files
from nodeagent.text import label, show, suggestion


class ExplainArguments(ReportArguments, Protocol):
    """Of `explain`."""

    name: str


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the attribute")
    add_format(parser)


def main(arguments: ExplainArguments) -> int:
    now = state.load(files.places_to_read())
    is_from_daemon = bool(now and now.is_running and now.meanings)
    if not (now and is_from_daemon):
        now = probe_now(arguments.config)
    known = {name: meaning for meaning, names in now.meanings.items() for name in names}
    known.update((name, "Set by an override.") for name in now.advert if name not in known)
    name = next((each for each in known if each.lower() == arguments.name.lower()), None)
    if not name:
        hint = suggestion(arguments.name, known) or "; for HTCondor's own, try `nodeagent match`"
        raise Problem(f"nodeagent sets no attribute {arguments.name}{hint}")

    value, held = now.advert.get(name), now.held.get(name)
    sources = [key for key, reading in now.readings.items() if name in reading.values]
    evidence = now.reasons.get(name, "it is left out where it does not apply")
    output = "".join(now.readings[key].output for key in sources)
    changes = now.history.get(name, [])[::-1]
    meaning = known[name].replace("<NAME>", name.rpartition("_")[0])
    if arguments.format == "json":
        terminal.as_json(
            {
                "name": name,
                "value": value,
                "meaning": meaning,
                "evidence": evidence,
                "output": output,
                "from_daemon": is_from_daemon,
                "held": held and {"value": held["value"], "seconds": round(now.held_for(name))},
                "changes": changes,
                "requirements": requirement(name, value),
            }
        )
        return 0

    rows = [("name", name), ("value", show(value)), ("meaning", meaning)]
    rows.append(("evidence", evidence + "".join(f" [{label(key)}]" for key in sources)))
    if not is_from_daemon:
        rows.append(("note", "no daemon is running, so this was probed just now"))
    if held:
        cause = "it has recovered, and is only being held; " if held["value"] and not value else ""
        until = f"becomes {show(held['value'])} at {terminal.moment(held['due'])}"
        rows.append(("held", cause + until))
    rows += [("" if at else "output", line) for at, line in enumerate(output.splitlines())]
    for change in changes:
        clock = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(change["time"]))
        values = f"{show(change['old'])} -> {show(change['new'])}"
        rows.append(("changed", f"{clock}  {values}: {change['reason']}"))
    terminal.table([*rows, ("submit", f"requirements = {requirement(name, value)}")])
    return 0


def probe_now(config_path: Optional[str]) -> State:
    from nodeagent.advert import history
    from nodeagent.commands.oneshot import survey_aloud
    from nodeagent.config.last_good import load_or_recall
    from nodeagent.system.host import Host

    survey = survey_aloud(load_or_recall(config_path), Host())
    now = history.at_once(State(), survey, {})
    return now._replace(history={})


def requirement(name: str, value: Optional[Value]) -> str:
    if isinstance(value, bool) or name.upper().startswith("HAS_"):
        return f"{name} == True"
    if isinstance(value, (int, float)):
        return f"{name} {'>=' if value >= 0 else '=='} {value}"
    # A submit file expands macros as config does.
    quoted = classad.quote_all({name: value} if isinstance(value, str) else {}, in_config=True)[0]
    return f"{name} == {quoted[name]}" if quoted else f"{name} =!= undefined"
