from argparse import Namespace

from nodeagent.advert import state
from nodeagent.commands.shared import become_the_agent, deliver
from nodeagent.config.load import load
from nodeagent.model import BadInput
from nodeagent.outputs import FAILED, publishers
from nodeagent.system import files
from nodeagent.text import log, printable


def main(arguments: Namespace) -> int:
    places = files.places_to_change("withdraw this node's advert")
    last = state.load(places)
    try:
        config = load(arguments.config)
    except BadInput as problem:
        if not (last and last.publishing):
            raise
        log(f"nodeagent: {problem}; going by the settings that were last published with")
        config = last.publishing
    become_the_agent(places, "stop it first: systemctl stop nodeagent")
    # What was published to is told, even if the config no longer names it.
    settings = dict.fromkeys(publishers.enabled(config), config)
    if last:
        settings.update(dict.fromkeys(publishers.enabled(last.publishing), last.publishing))
    failures = 0
    for name, tables in settings.items():
        receipt = deliver(name, publishers.PUBLISHERS[name].withdraw, tables, places)
        failures += receipt.status == FAILED
        print(printable(f"{name}: {receipt.detail if receipt.status == FAILED else 'withdrawn'}"))
    if not failures:
        files.remove(places.state)
    return int(failures > 0)
