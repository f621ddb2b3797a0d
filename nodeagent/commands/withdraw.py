"""Take back all that was published."""

from nodeagent import outputs
from nodeagent.advert import state
from nodeagent.commands.arguments import Arguments
from nodeagent.commands.ownership import become_the_agent, publish
from nodeagent.config.last_good import load_or_recall
from nodeagent.model import BadInput
from nodeagent.system import files
from nodeagent.text import log


def main(arguments: Arguments) -> int:
    places = files.places_to_change("withdraw this node's advert")
    become_the_agent(places, "stop it first: systemctl stop nodeagent")
    last = state.load(places)
    try:
        last = outputs.with_destinations(last or state.State(), load_or_recall(arguments.config))
    except BadInput as problem:
        if not (last and last.expire_after):
            raise
        log(f"nodeagent: {problem}; going by the settings that were last published with")
    # What was published to is told, even if the config no longer names it.
    nothing = state.State(
        publishing=last.publishing,
        retired=last.retired,
        expire_after=last.expire_after,
        boot=files.boot_id(),
    )
    return 0 if publish(outputs.with_destinations(nothing, None), places) else 1
