"""Bring one startd's ad to what is wanted: by update where that will do, else by reconfig."""

import math
import re
import time
from typing import Any, NamedTuple, Optional, TypedDict

from nodeagent.advert.identity import EXPIRED
from nodeagent.htcondor import classad, fragment
from nodeagent.htcondor.fragment import DIGEST, LAST_LOSS, NAMES, SETUP, Fragment
from nodeagent.htcondor.site_config import Agreement, Definition, SiteConfig, unread_edits
from nodeagent.htcondor.startd import Startd
from nodeagent.model import Found, Problem, Value, Values, same
from nodeagent.system.programs import Result

# An attribute that lists the names sent by update. It is gone exactly when their masking ends.
UPDATED = "NODEAGENT_UPDATED"
# HTCondor sets these itself where they are true. Sent as undefined, they would stay so.
OWN_FLAGS = re.compile(r"(?i)has_(avx|avx2|avx512f|avx512dq|avx512_vnni|sse4_1|sse4_2|ssse3)")
UNSEEN = "a STARTD_CRON job or condor_update_machine_ad"


class Goal(NamedTuple):
    """What every startd is to have."""

    fragment: Fragment
    fragment_path: str
    is_written: bool  # the fragment is in place, so a reconfig would deliver it
    agreement: Agreement
    site: SiteConfig
    declared: set[str]  # the names, in upper case, that the agent looks after
    last_loss: float
    stamp: int  # for LAST_LOSS
    prefers_reconfig: bool  # as a command does, which leaves no masks behind that way


class Known(TypedDict):
    """What one delivery to a startd tells the next."""

    address: str
    sent: dict[str, str]  # the right-hand sides that it has been given
    masked: list[str]


def arrived(value: Optional[Value], read_back: Any) -> bool:
    if value is None:
        return read_back is None
    if isinstance(read_back, str) and read_back.startswith("/Expr("):
        return read_back == value or is_opaque(value)
    if isinstance(value, dict):  # an expression that is a mere literal comes back as one
        return read_back is not None or value["expression"].lower() == "undefined"
    if isinstance(value, list) and isinstance(read_back, list):
        return len(value) == len(read_back) and all(map(arrived, value, read_back))
    if isinstance(value, float) and type(read_back) in (int, float):
        return math.isclose(value, read_back, rel_tol=1e-12)
    return same(value, read_back)


def is_opaque(value: Optional[Value]) -> bool:
    """Whether it is an expression in the ad, whose text HTCondor rewrites."""
    if isinstance(value, list):
        return any(map(is_opaque, value))
    return isinstance(value, dict) or right_hand_side(value).startswith("eval(")


def right_hand_side(value: Optional[Value]) -> str:
    return "undefined" if value is None else classad.quote(value)


class Delivery:
    """One attempt on one startd. It begins and ends by reading the startd's own ad."""

    def __init__(self, startd: Startd, known: Optional[Known], was_confirmed: bool) -> None:
        self.startd, self.was_confirmed = startd, was_confirmed
        known = known or Known(address="", sent={}, masked=[])
        self.sent, startd.address = known["sent"], known["address"]
        self.ad: dict[str, Any] = {UPDATED: " ".join(known["masked"])}
        self.is_config_broken = False
        self.reconfigs = self.updates = 0
        self.has_arrived = False  # nothing that was lost is still claimed
        self.stamped_at = 0.0  # when a new LAST_LOSS reached it
        self.warnings: list[str] = []
        self.notes: list[str] = []

    @property
    def known(self) -> Known:
        return Known(address=self.startd.address, sent=self.sent, masked=self._masked())

    def rush(self, advert: Values, site: SiteConfig, stamp: int) -> None:
        """Send a loss before anything is checked: a slot can fail a job every 0.2 s.

        It goes by what the last delivery found, and `run` mends whatever that gets wrong.
        """
        lines = {
            name: right_hand_side(advert.get(name))
            for name, side in self.sent.items()
            if side != right_hand_side(advert.get(name))
            and name.upper() not in site.definitions
            and (name in advert or not OWN_FLAGS.fullmatch(name))
        }
        if lines and self.startd.address:
            result = self._send({**lines, LAST_LOSS: str(stamp)}, timeout=2)
            if result.code == 0:
                self.sent.update(lines)

    def _send(self, lines: dict[str, str], timeout: float = 15) -> Result:
        if UPDATED not in lines:
            names = {name.upper(): name for name in (*self._masked(), *lines) if name != LAST_LOSS}
            lines = {**lines, UPDATED: classad.quote(" ".join(sorted(names.values())))}
        result = self.startd.update((f"{name} = {side}" for name, side in lines.items()), timeout)
        self.updates += result.code == 0
        return result

    def run(self, goal: Goal) -> None:
        self.goal, self.has_arrived = goal, False
        self.overridden = self._find_overridden()
        self._read()
        has_loss = goal.last_loss > self._stamp_in_ad()
        if self.loaded[SETUP].text != goal.fragment.setup:
            self.sent.clear()  # it has read the config without our fragment
        needs_reconfig = self.loaded[SETUP].text != goal.fragment.setup or (
            goal.prefers_reconfig and self.loaded[DIGEST].text != goal.fragment.digest
        )
        # A reconfig can stall the startd for minutes, so a loss goes ahead of it.
        is_refused = (has_loss or not needs_reconfig) and not self._update(has_loss)
        obstacle = ""
        if needs_reconfig or (is_refused and self.loaded[DIGEST].text != goal.fragment.digest):
            obstacle = self._reconfig()
            is_refused = not self._update(has_loss)
        if has_loss and self._stamp_in_ad() >= goal.last_loss:
            self.stamped_at = time.time()
        self._judge(obstacle, is_refused)

    def _read(self) -> None:
        self.loaded = self.startd.loaded_macros(DIGEST, SETUP, NAMES)
        self.ad = self.startd.slot_ad()

    def _stamp_in_ad(self) -> int:
        stamp = self.ad.get(LAST_LOSS)
        return stamp if isinstance(stamp, int) else 0

    def _masked(self) -> list[str]:
        return str(self.ad.get(UPDATED) or "").split()

    def _find_overridden(self) -> dict[str, Definition]:
        """Our attributes that the site sets after the fragment, or with a prefix that wins."""
        ours, site = self.goal.agreement.ours, self.goal.site
        both = {
            name: site.definitions[name.upper()]
            for name in ours
            if name in self.goal.agreement.notes
        }
        if not both or self.is_config_broken or not self.goal.is_written:
            return {name: theirs for name, theirs in both.items() if theirs.is_scoped}
        winners = self.startd.macros(*both)
        return {
            name: theirs
            for name, theirs in both.items()
            if theirs.is_scoped or winners[name].file == theirs.macro.file
        }

    def _wanted(self) -> Found:
        """Each name that the agent has to see to, with the value that the ad should have."""
        goal, masked = self.goal, {name.upper() for name in self._masked()}
        wanted: Found = dict(goal.agreement.ours)
        ours = {name.upper() for name in wanted}
        known = ours | {LAST_LOSS}
        theirs: dict[str, Optional[Definition]] = dict(self.overridden)
        unlisted = self.ad.keys() & {EXPIRED.name}  # an expiry without Python keeps no list
        for name in (*self.loaded[NAMES].text.split(), *self._masked(), *unlisted):
            if name.upper() not in known:
                known.add(name.upper())
                theirs[name] = goal.site.attribute(name)
        for name, definition in theirs.items():
            is_masked = name.upper() in masked
            if definition and definition.value is True and name.upper() in goal.declared - ours:
                continue  # an agent that cannot tell does not bring back the site's True
            if definition is None and (is_masked or not OWN_FLAGS.fullmatch(name)):
                wanted[name] = None
            elif definition and not definition.is_per_slot and (is_masked or name not in wanted):
                wanted[name] = definition.value  # only an update can replace what we gave before
            elif not is_masked:
                wanted.pop(name, None)
        return wanted

    def _differing(self) -> Found:
        return {
            name: value
            for name, value in self._wanted().items()
            if not arrived(value, self.ad.get(name.upper()))
        }

    def _update(self, has_loss: bool) -> bool:
        """Send what the startd lacks. False if it refuses."""
        wanted, differing = self._wanted(), self._differing()
        masked = {name.upper() for name in self._masked()}
        is_loaded = self.loaded[DIGEST].text == self.goal.fragment.digest
        lines = {}
        for name, value in wanted.items():
            side = right_hand_side(value)
            is_new = self.sent.get(name) != side
            # What differs though we have sent it was set by someone else. That is not fought,
            # except that a claim is taken away again, once.
            takes_away = self.was_confirmed and (value is False or value is None)
            # An earlier withdrawal's `undefined` is on no list. Sending the name puts it on ours.
            has_vanished = self.ad.get(name.upper()) is None and name.upper() not in masked
            is_due = is_new or takes_away or has_vanished
            # A STARTD_CRON job can hide our last update, which shows again when the job is retired.
            may_be_hidden = name.upper() in masked and (name in self.sent or self.reconfigs > 0)
            is_unverifiable = is_opaque(value) and (name.upper() in masked or not is_loaded)
            if (name in differing and is_due) or (is_new and (is_unverifiable or may_be_hidden)):
                lines[name] = side
        if has_loss and self._stamp_in_ad() != self.goal.stamp:
            lines[LAST_LOSS] = str(self.goal.stamp)
        if not self.goal.fragment.text and masked:  # a withdrawal, which leaves no bookkeeping
            lines[LAST_LOSS] = lines[UPDATED] = "undefined"
        if lines:
            result = self._send(lines)
            if result.cut_short:
                raise Problem(f"the startd does not answer: {result.complaint()}")
            if result.code:
                return False
            self._name_masks(wanted)
            self.ad = self.startd.slot_ad()
        self.sent = {name: right_hand_side(value) for name, value in wanted.items()}
        return True

    def _name_masks(self, wanted: Found) -> None:
        if not self.goal.fragment.text:
            names = sorted(name for name, value in wanted.items() if value is None)
            ours = [name for name in names if not name.startswith("NODEAGENT_")]
            if ours:
                self.notes.append(f"undefined until the startd restarts: {', '.join(ours)}")

    def _reconfig(self) -> str:
        """Make the startd read the fragment. Returns what stands in the way, or ""."""
        startd, goal = self.startd, self.goal
        if self.is_config_broken or not goal.is_written:
            return ""  # which is reported already
        # A reconfig would apply them too, and one bad value kills the startd and its jobs.
        site_only, loaded = startd.dump(fragment.SITE_ONLY), startd.loaded_dump()
        if edited := unread_edits(loaded, startd.dump(), site_only, goal.fragment_path):
            return (
                f"{', '.join(edited[:3])} has edits that {startd.title} has not read, so it is not"
                " reconfigured; check them, then run condor_reconfig"
            )
        self.reconfigs += 1
        result = startd.reconfig()
        if result.cut_short:
            raise Problem(f"the startd does not answer: {result.complaint()}")
        if result.code or not self._await_reconfig():
            startd.hang_up()
            if not self._await_reconfig():
                return f"{startd.title} acts on neither condor_reconfig nor SIGHUP"
        self._read()
        masked = {name.upper() for name in self._masked()}
        self.sent = {name: side for name, side in self.sent.items() if name.upper() in masked}
        return ""

    def _await_reconfig(self) -> bool:
        for pause in (0.2, 0.5, 1, 2, 0):
            if self.startd.loaded_macros(DIGEST)[DIGEST].text == self.goal.fragment.digest:
                return True
            time.sleep(pause)
        return False

    def _judge(self, obstacle: str, is_refused: bool) -> None:
        """Raises unless the ad is as wanted."""
        self.warnings = [obstacle] if obstacle else []
        self._check_gpus()
        differing = self._differing()
        if is_refused and differing:
            raise Problem(
                f"{self.startd.title} refuses condor_update_machine_ad. {obstacle}".strip()
            )
        self.has_arrived = True
        culprits = dict.fromkeys(differing, UNSEEN)
        culprits.update((name, theirs.macro.file) for name, theirs in self.overridden.items())
        if culprits:
            faults = (f"{name} is overridden by {by}" for name, by in list(culprits.items())[:5])
            raise Problem("; ".join(faults))

    def _check_gpus(self) -> None:
        offline = set(re.findall(r"[\w/-]+", str(self.ad.get("OFFLINEGPUS") or "")))
        if offline and not self.warnings:
            knob = self.startd.loaded_macros(fragment.OFFLINE_KNOB)[fragment.OFFLINE_KNOB]
            if mended := offline.difference(re.findall(r"[\w/-]+", knob.text)):
                self.warnings.append(
                    f"{', '.join(sorted(mended))} stays offline until {self.startd.title} restarts,"
                    " since it started without it"
                )
