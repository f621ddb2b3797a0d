"""Set, list and clear overrides."""

import os
import signal
from argparse import ArgumentParser
from typing import Optional, Protocol

from nodeagent.advert import catalog, overrides, state
from nodeagent.advert.catalog import declared
from nodeagent.commands import terminal
from nodeagent.commands.arguments import ReportArguments, add_format
from nodeagent.config.last_good import load_or_recall
from nodeagent.htcondor import classad
from nodeagent.model import BadInput, Problem, Value, ValueType, type_of
from nodeagent.settings import Config, attribute_name, period
from nodeagent.system import files
from nodeagent.system.files import Places
from nodeagent.text import log, shorten, show, suggestion

MAX_OVERRIDES = 200


class OverrideArguments(ReportArguments, Protocol):
    """Of `override`."""

    action: str
    names: list[str]
    duration: Optional[str]
    reason: Optional[str]


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("action", metavar="ACTION", help="NAME=VALUE, list or clear")
    parser.add_argument("names", nargs="*", metavar="NAME", help="what to clear (default: all)")
    parser.add_argument("--for", dest="duration", metavar="TIME", help="for how long, such as 2h")
    parser.add_argument("--reason", metavar="TEXT", help="why, for whoever finds it")
    add_format(parser)


def main(arguments: OverrideArguments) -> int:
    if arguments.action == "list":
        is_own = os.environ.get("NODEAGENT_DIR")
        print_list(overrides.load(files.own_places() if is_own else files.SYSTEM), arguments.format)
        return 0
    places = files.own_places()
    if places.private and not os.environ.get("NODEAGENT_DIR"):
        raise Problem("only root can change overrides")
    files.lock(f"{places.kept}/overrides.lock", wait=True)
    current = overrides.load(places)
    if arguments.action == "clear":
        clear(current, arguments.names)
    else:
        add(current, arguments, places)
    overrides.save(places, current)
    if daemon := files.lock_holder(places.lock):
        os.kill(daemon, signal.SIGUSR1)
    else:
        log("no daemon is running; this takes effect when it starts, or at `nodeagent apply`")
    print_list(current, arguments.format)
    return 0


def clear(current: overrides.Overrides, names: list[str]) -> None:
    spelling = {name.upper(): name for name in current}
    for name in names or list(current):
        if name.upper() not in spelling:
            raise Problem(f"{name} is not overridden{suggestion(name, current)}")
        current.pop(spelling[name.upper()], None)


def add(current: overrides.Overrides, arguments: OverrideArguments, places: Places) -> None:
    written, equals, text = " ".join([arguments.action, *arguments.names]).partition("=")
    reason = (arguments.reason or "").strip()
    if not (equals and arguments.duration and reason):
        raise BadInput("expected NAME=VALUE --for TIME --reason TEXT, or list, or clear [NAME...]")
    try:
        name, seconds = attribute_name(written), period(arguments.duration)
    except ValueError as expected:
        raise BadInput(f"expected {expected}") from None
    name, kind = identify(name, load_or_recall(arguments.config), places)
    value = parse_value(name, kind, text.strip())
    for other in [each for each in current if each.upper() == name.upper()]:
        del current[other]
    if len(current) >= MAX_OVERRIDES:
        raise Problem(f"there are {MAX_OVERRIDES} overrides already, which is the limit")
    current[name] = overrides.make(value, seconds, shorten(reason))


def identify(name: str, config: Config, places: Places) -> tuple[str, ValueType]:
    """The attribute's own spelling, and its type."""
    if catalog.steers_the_scheduler(name):
        raise BadInput(f"{name} steers HTCondor itself, and cannot be overridden")
    known = declared(config, (state.load(places) or state.State()).readings)
    for spelled, attribute in known.items():
        if spelled.upper() == name.upper():
            return spelled, attribute.type
    if not catalog.discoverer(config, name):
        log(f"note: nothing else sets {name}{suggestion(name, known)}")
    return name, "boolean" if name.upper().startswith("HAS_") else "any"


def parse_value(name: str, kind: ValueType, text: str) -> Optional[Value]:
    try:
        value = classad.parse(text)
    except ValueError:
        value = text  # the shell has taken the quotes
    if value is None:
        return None
    if kind == "string" and not isinstance(value, str):
        value = text
    if kind not in ("any", "expression", type_of(value)) and (kind, type(value)) != ("real", int):
        raise BadInput(f"{name} is of type {kind}, and {show(text)} is not")
    try:
        classad.quote(value)
    except ValueError as reason:
        raise BadInput(f"this value cannot be published: {reason}") from None
    return value


def print_list(current: overrides.Overrides, form: str) -> None:
    if form == "json":
        terminal.as_json(
            {
                name: {"value": each["value"], "reason": each["reason"], "until": each["until"]}
                for name, each in current.items()
            }
        )
    elif current:
        terminal.table(
            (name, show(each["value"]), f"until {terminal.moment(each['ends'])}", each["reason"])
            for name, each in current.items()
        )
    else:
        print("nothing is overridden")
