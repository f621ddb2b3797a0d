"""NODE_IS_HEALTHY and NODE_STATUS, which follow from the advert and [health]."""

from typing import Optional

from nodeagent.model import REMARK, Attribute, Value, Values
from nodeagent.text import printable, shorten, show

HEALTHY = Attribute("NODE_IS_HEALTHY", "boolean", "All that `[health] require` lists is true.")
STATUS = Attribute(
    "NODE_STATUS", "string", '"OK", or which requirement is not met and why.', REMARK
)
ATTRIBUTES = (HEALTHY, STATUS)


def unmet(required: list[str], advert: Values, reasons: dict[str, str]) -> list[str]:
    spelling = {name.lower(): name for name in (*reasons, *advert)}
    names = (spelling.get(name.lower(), name) for name in required)
    return [
        f"{name} is {show(advert.get(name))}" + (f" ({reasons[name]})" if name in reasons else "")
        for name in names
        if not advert.get(name)
    ]


def add(required: Optional[list[str]], advert: Values, reasons: dict[str, str]) -> None:
    """Fill in both attributes, unless an override has set them."""

    def offer(attribute: Attribute, value: Value, reason: str) -> None:
        if attribute.name not in reasons:
            advert[attribute.name], reasons[attribute.name] = value, reason

    if required is not None:
        faults = "; ".join(unmet(required, advert, reasons))
        offer(HEALTHY, not faults, faults or "all that [health] requires is true")
        status = "OK" if advert.get(HEALTHY.name) else reasons[HEALTHY.name]
        offer(STATUS, shorten(printable(status), 500).rstrip("\\"), "follows NODE_IS_HEALTHY")
