"""The advert as LSF external load indices, which are numbers."""

import math
from collections.abc import Collection
from typing import Optional

from nodeagent.model import Attribute, Values
from nodeagent.outputs.names import legal_name

INTERVAL = 15
NUMERIC = ("boolean", "integer", "real", "any")
SYSTEMS = ("RHEL", "DEBIAN", "UBUNTU", "SUSE")
RESERVED = """
    cpu cpuf hname idle io it local login logins ls maxmem maxswp maxtmp mem model ncores ncpus
    ndisks ngpus nprocs nthreads pg r15m r15s r1m rexpri server slots status swap swp tmp type ut
"""


def index_name(name: str) -> str:
    is_taken = name.lower() in RESERVED.split() or name.lower().startswith(("inf", "nan"))
    return legal_name(name, 39, is_taken)


def indices(advert: Values, declared: dict[str, Attribute]) -> dict[str, tuple[str, float]]:
    """Each index, its attribute and its value: 0 if not advertised, lest LSF keep the old one."""
    numbers: dict[str, float] = {}
    if "OSG_OS_NAME" in declared:
        version = str(advert.get("OSG_OS_VERSION"))
        for system in SYSTEMS:
            is_this = advert.get("OSG_OS_NAME") == system and version.isdecimal()
            numbers[f"OS_{system}"] = int(version) if is_this else 0
    numbers.update((name, 0) for name, attribute in declared.items() if attribute.type in NUMERIC)
    for name, value in advert.items():
        if isinstance(value, (int, float)) and math.isfinite(value):
            numbers[name] = value + 0
    return dict(sorted((index_name(name), (name, number)) for name, number in numbers.items()))


def elim_line(
    advert: Values, declared: dict[str, Attribute], only: Optional[Collection[str]] = None
) -> str:
    found = indices(advert, declared)
    pairs = [f"{name} {found[name][1]}" for name in found if only is None or name in only]
    return " ".join([str(len(pairs)), *pairs])


def shared_section(advert: Values, declared: dict[str, Attribute]) -> list[str]:
    rows = [
        f"{name:39} Numeric {INTERVAL:<8} N          N          (nodeagent {attribute[:100]})"
        for name, (attribute, _) in indices(advert, declared).items()
    ]
    head = f"{'RESOURCENAME':39} TYPE    INTERVAL INCREASING CONSUMABLE DESCRIPTION"
    return ["Begin Resource", head, *rows, "End Resource"]
