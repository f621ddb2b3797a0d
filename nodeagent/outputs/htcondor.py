"""Publish to the startd: write, check, reconfig, read back."""

import math
import os
import time
from typing import Annotated, Any, Optional, TypedDict, cast

from nodeagent.advert.state import State
from nodeagent.htcondor import classad, fragment, tools
from nodeagent.htcondor.fragment import DIGEST, Fragment
from nodeagent.model import (
    CONFIRMED,
    UNCONFIRMED,
    UNUSED,
    WAITING,
    Problem,
    Standing,
    Value,
    Values,
    same,
)
from nodeagent.outputs.base import Offer, Output, Receipt
from nodeagent.settings import Setting, boolean, duration
from nodeagent.system import files
from nodeagent.system.files import Places
from nodeagent.system.host import Host
from nodeagent.system.processes import find_batch_daemon, is_running
from nodeagent.system.programs import run_tool

LOOK_FOR_STARTD_EVERY = 3
TRUST_STOPPED_FOR = 60
NOTHING = Fragment("", "", [])


class Settings(TypedDict):
    """The [htcondor] table."""

    enabled: Annotated[bool, Setting(True, boolean, "Whether to publish to HTCondor.")]
    min_reconfig_gap: Annotated[
        float,
        Setting("2m", duration, "The least time before a gain goes out. A loss does not wait."),
    ]


class Memo(TypedDict):
    """What one publication tells the next."""

    include: str
    address_file: str
    tried: object  # the digest and overriding files for which a second reconfig was sent
    at: float
    seen: object  # the digest and the fingerprint when it ended


class HTCondor(Output[Settings]):
    """The startd's attributes."""

    name = table_name = "htcondor"
    settings = Settings
    formats = ("classad", "config")

    def destination(self, settings: Settings) -> str:
        return "the startd" if settings["enabled"] else ""

    def min_gap(self, settings: Settings) -> float:
        return settings["min_reconfig_gap"]

    def publish(
        self, settings: Settings, places: Places, state: State, last: Optional[Receipt]
    ) -> Receipt:
        wanted = fragment.render(state.advert)
        if last and still_stands(last, places, wanted):
            return last._replace(updates=0)
        receipt = Publication(places, last).run(state.advert, wanted)
        return receipt._replace(again=LOOK_FOR_STARTD_EVERY if receipt.status == WAITING else 0)

    def withdraw(self, settings: Settings, places: Places) -> Receipt:
        return Publication(places, None).run({}, NOTHING)

    def render(self, form: str, settings: Settings, offer: Offer) -> list[str]:
        if form == "config":
            return fragment.render(offer.advert).text.split("\n")[:-1]
        return [f"{name} = {value}" for name, value in classad.quote_all(offer.advert)[0].items()]


def fingerprint(places: Places, memo: Memo) -> object:
    """Changes with our two files, and whenever the startd starts or rereads its config."""
    found = map(Host().stat, (places.fragment, memo["include"], memo["address_file"]))
    return [each and [each.st_ino, each.st_mtime_ns, each.st_mode] for each in found]


def still_stands(last: Receipt, places: Places, wanted: Fragment) -> bool:
    memo = cast(Memo, last.memo)
    if last.status == CONFIRMED:
        is_current = not last.watch or is_running(Host(), last.watch, "condor_startd")
    else:
        is_current = last.status == WAITING and time.monotonic() - memo["at"] < TRUST_STOPPED_FOR
    return is_current and memo["seen"] == [wanted.digest, fingerprint(places, memo)]


def arrived(value: Value, read_back: Any) -> bool:
    if isinstance(read_back, str) and read_back.startswith("/Expr("):
        return isinstance(value, dict) or read_back == value or classad.quote(value)[0] == "e"
    if isinstance(value, dict):  # an expression that is a mere literal comes back as one
        return read_back is not None or value["expression"].lower() == "undefined"
    if isinstance(value, list) and isinstance(read_back, list):
        return len(value) == len(read_back) and all(map(arrived, value, read_back))
    if isinstance(value, float) and type(read_back) in (int, float):
        return math.isclose(value, read_back, rel_tol=1e-12)
    return same(value, read_back)


class Publication:
    """One attempt to bring the fragment and the startd up to date."""

    def __init__(self, places: Places, last: Optional[Receipt]) -> None:
        self.places = places
        self.has_condor = not places.private and tools.is_installed()
        self.memo = Memo(include="", address_file="", tried=None, at=0, seen=None)
        if last and last.memo:
            self.memo = cast(Memo, last.memo)
        self.startd = last.watch if last else 0
        self.reconfigs = 0

    def run(self, advert: Values, wanted: Fragment) -> Receipt:
        try:
            status, detail = self.attempt(advert, wanted)
        except (Problem, OSError) as error:
            status, detail = UNCONFIRMED, str(error)
        self.memo["at"] = time.monotonic()
        self.memo["seen"] = [wanted.digest, fingerprint(self.places, self.memo)]
        return Receipt(status, detail, updates=self.reconfigs, watch=self.startd, memo=self.memo)

    def attempt(self, advert: Values, wanted: Fragment) -> tuple[Standing, str]:
        # Held until this child exits, in case a killed agent's child is still at work.
        files.lock(f"{self.places.run}/fragment.lock", wait=True)
        old = files.read(self.places.fragment) or b""
        is_new = old != wanted.text.encode()
        try:
            if is_new or (old and os.stat(self.places.fragment).st_mode & 0o777 != 0o644):
                self.write(wanted.text)
        except OSError as error:
            cause = f"cannot write {self.places.fragment}: {error.strerror}"
            raise Problem(cause + self.retract(old, wanted)) from None
        if not self.has_condor:
            self.startd = 0
            why = "not the node's own agent" if self.places.private else "HTCondor is not installed"
            return UNUSED, f"{why}, so the fragment stays in {self.places.fragment}"

        self.check_config(wanted)
        found = find_batch_daemon(Host(), ("condor_startd",), self.startd)
        self.startd = found[0] if found else 0
        address = tools.address_in(self.memo["address_file"])
        try:
            if not address:
                raise Problem("the startd has not written its address file")
            if is_new or tools.loaded_macro(address, DIGEST) != wanted.digest:
                self.reconfig(address, wanted)
        except Problem:
            if self.startd and address:
                raise
            return WAITING, "the startd is not running; it reads the fragment when it starts"
        if not wanted.text:
            return CONFIRMED, "the startd has dropped the advert"
        self.confirm(address, advert, wanted)
        return CONFIRMED, "the startd has confirmed the advert"

    def write(self, text: str) -> None:
        def parses(draft: str) -> None:
            if self.has_condor:
                result = run_tool("condor_config_val", DIGEST, CONDOR_CONFIG=draft)
                result.output("HTCondor cannot parse the new fragment")

        if text:
            files.write(self.places.fragment, text.encode(), parses)
        else:
            files.remove(self.places.fragment)

    def retract(self, old: bytes, wanted: Fragment) -> str:
        """A fragment that cannot be replaced must not go on claiming what has been lost."""
        stale = set(old.splitlines()) - set(wanted.text.encode().splitlines())
        if not (self.has_condor and any(line.endswith(b" = True") for line in stale)):
            return ""
        self.check_config(NOTHING)
        if tools.loaded_macro(tools.running_startd(), DIGEST):
            tools.reconfig()
            self.reconfigs += 1
        return "; every attribute is withdrawn until it can be written"

    def check_config(self, wanted: Fragment) -> None:
        """A reconfig into a broken config kills the startd and its jobs."""
        macros = tools.macros("LOCAL_CONFIG_DIR", "STARTD_ADDRESS_FILE", DIGEST)
        self.memo["address_file"] = macros["STARTD_ADDRESS_FILE"][0]
        line = fragment.include_line(self.places.fragment)
        include = self.memo["include"] = fragment.include_path(macros["LOCAL_CONFIG_DIR"][0])
        if not wanted.text:
            if include and files.read(include) == line:
                files.remove(include)
            return
        if macros[DIGEST][0] != wanted.digest and include and not files.read(include):
            files.write(include, line, durable=True)
            macros = tools.macros(DIGEST)
        if macros[DIGEST][0] != wanted.digest:
            where = include or "a file that it reads"
            raise Problem(
                f"HTCondor does not read the fragment; put `{line.decode().strip()}` in {where}"
            )

    def reconfig(self, address: str, wanted: Fragment) -> None:
        tools.reconfig()
        self.reconfigs += 1
        for pause in (0.2, 0.5, 1, 2, 0):
            if tools.loaded_macro(address, DIGEST) == wanted.digest:
                return
            time.sleep(pause)
        raise Problem(
            "the startd did not act on condor_reconfig; does it allow root ADMINISTRATOR?"
        )

    def confirm(self, address: str, advert: Values, wanted: Fragment) -> None:
        def differing() -> list[str]:
            ad = tools.slot_ad(address)
            return [n for n in wanted.names if not arrived(advert[n], ad.get(n.upper()))]

        wrong = differing()
        sources = {name: file for name, (_, file) in tools.macros(*wrong).items()} if wrong else {}
        attempt = [wanted.digest, sources]
        # One more reconfig helps if what overrode a value is gone. A second would not.
        if self.places.fragment in sources.values() and self.memo["tried"] != attempt:
            self.memo["tried"] = attempt
            self.reconfig(address, wanted)
            wrong = differing()
        if not wrong:
            self.memo["tried"] = None
            return
        theirs = {name: file for name, file in sources.items() if file != self.places.fragment}
        unseen = "a STARTD_CRON job, condor_update_machine_ad or a slot's own setting"
        culprits = (f"{name} is overridden by {theirs.get(name) or unseen}" for name in wrong[:5])
        raise Problem("; ".join(culprits))


OUTPUT = HTCondor()
