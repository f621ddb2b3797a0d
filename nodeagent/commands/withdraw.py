"""Take back all that was published."""

from functools import partial

from nodeagent import outputs
from nodeagent.advert import state
from nodeagent.commands.arguments import Arguments
from nodeagent.commands.oneshot import become_the_agent, deliver
from nodeagent.config.load import load
from nodeagent.model import UNCONFIRMED, BadInput
from nodeagent.system import files
from nodeagent.text import log, printable


def main(arguments: Arguments) -> int:
    places = files.places_to_change("withdraw this node's advert")
    last = state.load(places)
    try:
        configured = outputs.publishing(load(arguments.config))
    except BadInput as problem:
        if not (last and last.expire_after):
            raise
        log(f"nodeagent: {problem}; going by the settings that were last published with")
        configured = {}
    become_the_agent(places, "stop it first: systemctl stop nodeagent")
    # What was published to is told, even if the config no longer names it.
    failures = 0
    for output, settings in outputs.destinations(
        {**configured, **(last.publishing if last else {})}
    ):
        receipt = deliver(output.name, partial(output.withdraw, settings, places))
        has_failed = receipt.status == UNCONFIRMED
        failures += has_failed
        print(printable(f"{output.name}: {receipt.detail if has_failed else 'withdrawn'}"))
    if not failures:
        files.remove(places.state)
    return int(failures > 0)
