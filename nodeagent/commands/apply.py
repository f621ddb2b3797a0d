"""Probe once and publish."""

import time
from argparse import ArgumentParser
from typing import Protocol

from nodeagent import outputs
from nodeagent.advert import history, overrides, state
from nodeagent.commands.arguments import Arguments
from nodeagent.commands.oneshot import call_aloud, survey_aloud, warn_of
from nodeagent.commands.ownership import become_the_agent, publish
from nodeagent.config.validate import load_checked
from nodeagent.htcondor import fragment
from nodeagent.model import Problem
from nodeagent.system import files
from nodeagent.system.host import Host
from nodeagent.text import log, printable


class ApplyArguments(Arguments, Protocol):
    """Of `apply`."""

    dry_run: bool


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--dry-run", action="store_true", help="compare with the startd's ad and change nothing"
    )


def main(arguments: ApplyArguments) -> int:
    path = arguments.config
    config = call_aloud("the config", lambda: load_checked(path), 60)
    places = files.places_to_read()
    if not arguments.dry_run:
        places = files.places_to_change("publish for this node; try --dry-run")
        become_the_agent(places, "`systemctl reload nodeagent` makes it probe and publish now")
    survey = survey_aloud(config, Host())
    old = state.load(places) or state.State()
    new = history.at_once(old, survey, overrides.load(places))
    warn_of(new.refused)
    if arguments.dry_run:
        print(*map(printable, comparison(places, old, new)), sep="\n")
        return 0

    new = outputs.with_destinations(new, config)._replace(alive=time.monotonic(), heard=0)
    return 0 if publish(new, places) else 1


def comparison(places: files.Places, old: state.State, new: state.State) -> list[str]:
    from nodeagent.commands import live_ad

    try:
        return call_aloud("the startd", lambda: live_ad.compare(old, new), 60)
    except Problem as problem:
        log(f"nodeagent: {problem}; comparing with what the agent last published")
        return fragment_diff(places.fragment, old, new)


def fragment_diff(path: str, old: state.State, new: state.State) -> list[str]:
    from difflib import unified_diff

    before, after = (
        fragment.attribute_lines(each.advert) if each.advert else [] for each in (old, new)
    )
    diff = list(unified_diff(before, after, path, "after apply", n=0, lineterm=""))
    return diff or [f"{path} would not change"]
