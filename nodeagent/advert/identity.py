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
LASTING = [each.name for each in ATTRIBUTES if each.lasting]


def add(config: Config, overrides: Overrides, advert: Values, reasons: dict[str, str]) -> None:
    listed = (f"{n} = {show(each['value'])} ({each['reason']})" for n, each in overrides.items())
    for attribute, value in (
        (VERSION, __version__),
        (CONFIG, config["loaded"]["fingerprint"]),
        (OVERRIDES, one_line("; ".join(listed))),
    ):
        if value and attribute.name not in reasons:
            advert[attribute.name], reasons[attribute.name] = value, "from the agent itself"
