"""Some schedulers ask the node. They are served from the daemon's state."""

from argparse import ArgumentParser
from typing import Protocol

from nodeagent.advert import state
from nodeagent.advert.catalog import declared
from nodeagent.commands.arguments import Arguments
from nodeagent.config.last_good import load_or_recall
from nodeagent.outputs import OUTPUTS
from nodeagent.outputs.base import Offer
from nodeagent.system import files

FEEDS = {output.name: output for output in OUTPUTS if output.has_feed}


class FeedArguments(Arguments, Protocol):
    """Of `feed`."""

    scheduler: str


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("scheduler", choices=list(FEEDS), help="who asks")


def main(arguments: FeedArguments) -> int:
    config, output = load_or_recall(arguments.config), FEEDS[arguments.scheduler]

    def current() -> Offer:
        now = state.load(files.places_to_read()) or state.State()
        return Offer({} if now.is_expired else now.advert, declared(config, now.readings))

    return output.feed(output.table(config), current)
