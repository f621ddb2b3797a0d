import os
import signal
from argparse import Namespace
from typing import Optional

from nodeagent.advert import catalog, overrides, state
from nodeagent.advert.catalog import declared
from nodeagent.commands import terminal as report
from nodeagent.config.load import load
from nodeagent.htcondor import classad
from nodeagent.htcondor.reserved import is_reserved
from nodeagent.model import OFFLINE_GPUS, BadInput, Config, Problem, Value, type_of
from nodeagent.settings import attribute_name, period
from nodeagent.system import files
from nodeagent.system.files import Places
from nodeagent.text import log, shorten, show, suggestion

MAX_OVERRIDES = 200


def main(arguments: Namespace) -> int:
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


def add(current: overrides.Overrides, arguments: Namespace, places: Places) -> None:
    written, equals, text = " ".join([arguments.action, *arguments.names]).partition("=")
    if not (equals and arguments.duration and (arguments.reason or "").strip()):
        raise BadInput("expected NAME=VALUE --for TIME --reason TEXT, or list, or clear [NAME...]")
    try:
        name, seconds = attribute_name(written), period(arguments.duration)
    except ValueError as expected:
        raise BadInput(f"expected {expected}") from None
    name, kind = identify(name, load(arguments.config), places)
    value = parse_value(name, kind, text.strip())
    for other in [each for each in current if each.upper() == name.upper()]:
        del current[other]
    if len(current) >= MAX_OVERRIDES:
        raise Problem(f"there are {MAX_OVERRIDES} overrides already, which is the limit")
    current[name] = overrides.make(value, seconds, shorten(arguments.reason.strip()))


def identify(name: str, config: Config, places: Places) -> tuple[str, str]:
    """The attribute's own spelling, and its type."""
    if is_reserved(name) or name.upper() == OFFLINE_GPUS:
        raise BadInput(f"{name} steers HTCondor itself, and cannot be overridden")
    known = declared(config, (state.load(places) or state.State()).readings)
    for spelled, attribute in known.items():
        if spelled.upper() == name.upper():
            return spelled, attribute.type
    if not catalog.may_be_discovered(config, name):
        log(f"note: nothing else sets {name}{suggestion(name, known)}")
    return name, "boolean" if name.upper().startswith("HAS_") else "any"


def parse_value(name: str, kind: str, text: str) -> Optional[Value]:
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
        fields = ("value", "reason", "until")
        report.as_json({name: {key: each[key] for key in fields} for name, each in current.items()})
    elif current:
        report.table(
            (name, show(each["value"]), f"until {report.moment(each['ends'])}", each["reason"])
            for name, each in current.items()
        )
    else:
        print("nothing is overridden")
