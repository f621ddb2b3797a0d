"""The advert as LSF external load indices, which are numbers."""

import os
import time
from collections.abc import Callable, Collection
from typing import Annotated, Optional, TypedDict

from nodeagent.model import Attribute, Values
from nodeagent.outputs.base import Offer, Output, opt_in
from nodeagent.outputs.names import legal_name
from nodeagent.text import log

INTERVAL = 15
LARGEST = 0x7FFFFFFF
NUMERIC = ("boolean", "integer", "real", "any")
SYSTEMS = ("RHEL", "DEBIAN", "UBUNTU", "SUSE")
RESERVED = """
    cpu cpuf dchost define_ncpus_cores define_ncpus_procs define_ncpus_threads hname idle io it
    jobvm local login logins ls maxmem maxswp maxtmp mem model ncores ncpus ndisks ngpus nprocs
    nthreads pg r15m r15s r1m rexpri server slots status swap swp tmp type ut
"""


class Settings(TypedDict):
    """The [lsf] table."""

    enabled: Annotated[bool, opt_in("LSF")]


class Lsf(Output[Settings]):
    """Load indices, which LSF reads from an ELIM: a program that keeps printing them."""

    name = table_name = "lsf"
    settings = Settings
    is_opt_in = has_feed = True
    formats = ("lsf", "lsf-shared")

    def render(self, form: str, settings: Settings, offer: Offer) -> list[str]:
        if form == "lsf":
            return [elim_line(offer.advert, offer.declared)]
        return shared_section(offer.advert, offer.declared)

    def feed(self, settings: Settings, current: Callable[[], Offer]) -> int:
        if not settings["enabled"]:
            log("nodeagent: the config has no [lsf] table, so nothing is served to it")
            return abort_value()
        asked = os.environ.get("LSF_RESOURCES", "").split() or None
        may_be_discovered = any(name.startswith(("has_cvmfs_", "cvmfs_")) for name in asked or ())
        ours: dict[str, Attribute] = {}  # only grows, since LSF keeps an index's last value
        while True:
            offer = current()
            ours.update(offer.declared)
            line = elim_line(offer.advert, ours, asked)
            if line != "0":
                print(line, flush=True)
            elif not may_be_discovered:
                return abort_value()
            time.sleep(INTERVAL)


def abort_value() -> int:
    """The exit code after which LSF does not start an ELIM again."""
    value = os.environ.get("ELIM_ABORT_VALUE", "")
    return int(value) if value.isdecimal() else 1


def index_name(name: str) -> str:
    is_taken = name.lower() in RESERVED.split() or name.lower().startswith(("inf", "nan"))
    return legal_name(name, 39, is_taken)


def indices(advert: Values, declared: dict[str, Attribute]) -> dict[str, tuple[str, float]]:
    """Each index with its attribute and value. LSF cannot unset one, so a missing value is 0."""
    numbers: dict[str, float] = {}
    if "OSG_OS_NAME" in declared:
        version = str(advert.get("OSG_OS_VERSION"))
        for system in SYSTEMS:
            is_this = advert.get("OSG_OS_NAME") == system and version.isdecimal()
            numbers[f"OS_{system}"] = int(version) if is_this else 0
    numbers.update((name, 0) for name, attribute in declared.items() if attribute.type in NUMERIC)
    for name, value in advert.items():
        if isinstance(value, (int, float)):
            numbers[name] = max(-LARGEST, min(value + 0, LARGEST))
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


OUTPUT = Lsf()
