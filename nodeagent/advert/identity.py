"""What a node says of its agent, so that a whole pool can be seen from the collector."""

from nodeagent import __version__
from nodeagent.advert.overrides import Overrides
from nodeagent.model import NOTE, Attribute, Values
from nodeagent.settings import Config
from nodeagent.text import one_line, show

ATTRIBUTES = (
    VERSION := Attribute("NODEAGENT_VERSION", "string", "The agent's version.", NOTE, lasting=True),
    CONFIG := Attribute(
        "NODEAGENT_CONFIG",
        "string",
        "A digest of the merged config. Comments, order and file names do not change it.",
        NOTE,
        lasting=True,
    ),
    OVERRIDES := Attribute(
        "NODEAGENT_OVERRIDES", "string", "The overrides in force; left out with none.", NOTE
    ),
    EXPIRED := Attribute(
        "NODEAGENT_EXPIRED", "boolean", "True once a stopped agent's claims have expired.", NOTE
    ),
)
QUESTION = "the agent"  # under which a capture holds them
LASTING = [each.name for each in ATTRIBUTES if each.lasting]


def of(config: Config) -> Values:
    return {VERSION.name: __version__, CONFIG.name: config["loaded"]["fingerprint"]}


def add(own: Values, overrides: Overrides, advert: Values, reasons: dict[str, str]) -> None:
    listed = (f"{n} = {show(each['value'])} ({each['reason']})" for n, each in overrides.items())
    for name, value in {**own, OVERRIDES.name: one_line("; ".join(listed))}.items():
        if value and name not in reasons:
            advert[name], reasons[name] = value, "from the agent itself"
