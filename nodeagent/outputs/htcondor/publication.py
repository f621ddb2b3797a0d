"""Publish to HTCondor: agree with the site's config, write the fragment, deliver to each startd."""

import os
import time
from contextlib import suppress
from typing import Optional, TypedDict, cast

from nodeagent.advert.state import State
from nodeagent.htcondor import fragment, hook
from nodeagent.htcondor.fragment import DIGEST, LAST_LOSS, Fragment
from nodeagent.htcondor.site_config import Agreement, SiteConfig
from nodeagent.htcondor.startd import Startd, find_startds
from nodeagent.htcondor.tools import Installation, Macro, Macros
from nodeagent.model import CONFIRMED, UNCONFIRMED, UNUSED, WAITING, Problem, Standing
from nodeagent.outputs.base import Receipt
from nodeagent.outputs.htcondor import last_resort
from nodeagent.outputs.htcondor.delivery import Delivery, Goal, Known
from nodeagent.system import files
from nodeagent.system.files import Places

# The address file is watched too. This is for a startd that writes none.
LOOK_FOR_STARTD_EVERY = 60
# Claims are ended up to this long after a loss is sent, to cover its way to the startd.
STAMP_MARGIN = 2
REMEMBER_CRASH_FOR = 3600


class StoredMacro(TypedDict):
    """The fields of a Macro."""

    text: str
    file: str
    expanded: str


class Memo(TypedDict):
    """What one publication tells the next."""

    startds: dict[str, Known]  # by process id
    config_digest: int
    last_loss: float
    site: dict[str, StoredMacro]  # the site's config, for when a file in it is broken
    crashed_at: Optional[float]  # when a startd last exited at our reconfig


class Publication:
    """One attempt to bring the fragment and the startds up to date. With no state, a withdrawal."""

    def __init__(self, places: Places, state: Optional[State], last: Optional[Receipt]) -> None:
        self.places, self.state = places, state
        self.known = last.daemons if last else []
        self.was_confirmed = bool(last and last.status == CONFIRMED)
        self.memo = Memo(startds={}, config_digest=0, last_loss=0, site={}, crashed_at=None)
        if last and last.memo:
            self.memo = cast(Memo, last.memo)
        self.deliveries: dict[int, Delivery] = {}
        self.errors: list[str] = []
        self.paths: set[str] = set()  # a change of these outdates the receipt
        self.job_logs: set[str] = set()
        self.agreement = Agreement({}, set(), {}, {})
        self.has_condor = False
        self.broken: dict[Installation, str] = {}  # those whose config cannot be read, and why

    def run(self) -> Receipt:
        state = self.state or State()
        try:
            # Held until this child exits, in case a killed agent's child is still at work.
            files.lock(f"{self.places.run}/fragment.lock", wait=True)
            self._publish_to_all()
            if self.has_condor or not self.state:
                last_resort.prepare(self.places, self.state, self.agreement.ours)
        except (Problem, OSError) as error:
            self.errors.append(str(error))
        self.memo["config_digest"], self.memo["last_loss"] = state.config_digest, state.last_loss
        return self._receipt()

    def _publish_to_all(self) -> None:
        if self.places.private:
            self._publish([])
            return
        # Searching /proc takes long on a busy node, so the startds that we know are served first.
        known = [startd for startd in map(Startd, self.known) if startd.is_running]
        if known:
            self._rush(known)
            self._publish(known)
        startds = find_startds()
        if not known or any(startd.pid not in self.deliveries for startd in startds):
            self._publish(startds)

    def _delivery(self, startd: Startd) -> Delivery:
        if startd.pid not in self.deliveries:
            known = self.memo["startds"].get(str(startd.pid))
            self.deliveries[startd.pid] = Delivery(startd, known, self.was_confirmed)
        return self.deliveries[startd.pid]

    def _last_site_macros(self) -> Macros:
        return {name: Macro(**each) for name, each in self.memo["site"].items()}

    def _rush(self, startds: list[Startd]) -> None:
        state, memo = self.state, self.memo
        if not state or state.last_loss == memo["last_loss"]:
            return
        with suppress(OSError):  # on a busy node this work would wait behind every job
            os.nice(-10)
        if state.config_digest == memo["config_digest"]:
            site, stamp = SiteConfig(self._last_site_macros()), int(time.time() + STAMP_MARGIN)
            for startd in startds:
                self._delivery(startd).rush(state.advert, site, stamp)
            if time.time() >= stamp + 1:  # it may have made claims meanwhile
                self.state = state._replace(last_loss=time.time())

    def _publish(self, startds: list[Startd], margin: float = STAMP_MARGIN) -> None:
        self.errors = []
        deliveries = list(map(self._delivery, startds))
        installations: list[Installation] = [each.startd for each in deliveries]
        if not (startds or self.places.private) and Installation().is_installed:
            installations = [Installation()]
        self.has_condor = bool(installations)

        began = time.time()
        goal = self._write(installations, margin)
        for delivery in deliveries:
            self._deliver(delivery, goal)
        # A startd that was slow to take a loss may have made claims after the time in the stamp.
        is_late = any(each.stamped_at >= goal.stamp + 1 for each in deliveries)
        if is_late and margin == STAMP_MARGIN and self.state:
            self.state = self.state._replace(last_loss=time.time())
            self._publish(startds, margin + 0.1 + time.time() - began)

    def _write(self, installations: list[Installation], margin: float) -> Goal:
        old = (files.read(self.places.fragment) or b"").decode(errors="replace")
        dumps = [self._site_macros(each) for each in installations]
        goal = self._goal(dumps, old, margin)
        try:
            self._store(goal.fragment, old, installations)
        except OSError as error:
            self.errors.append(f"cannot write {self.places.fragment}: {error.strerror}")
            return goal._replace(is_written=False)
        # The fragment of 0.1.0 cannot be hidden, so the site's own values show only now.
        if old and fragment.SETUP not in old and self.state:
            return self._write(installations, margin)
        for installation, macros in zip(installations, dumps):
            if installation not in self.broken and not self._include(
                installation, macros, goal.fragment
            ):
                goal = goal._replace(is_written=False)
        return goal

    def _site_macros(self, installation: Installation) -> Macros:
        """The site's config, from which a running startd is also located."""
        delivery = next((d for d in self.deliveries.values() if d.startd is installation), None)
        macros = self._last_site_macros()
        try:
            if installation not in self.broken:
                macros = installation.dump(fragment.SITE_ONLY)
        except Problem as problem:
            self.broken[installation] = str(problem)
        if delivery and installation in self.broken:
            delivery.is_config_broken = True
            delivery.startd.ignore_config_files()

        def knob(name: str) -> str:
            scopes = (f"{installation.local_name.upper()}.", "STARTD.", "")
            return next((macros[s + name].expanded for s in scopes if s + name in macros), "")

        if delivery and delivery.startd.locate(knob("STARTD_ADDRESS_FILE")) and not macros:
            macros = delivery.startd.loaded_dump()
        self.paths.update(filter(None, [knob("STARTD_ADDRESS_FILE")]))
        if delivery:
            self.job_logs.update(filter(None, [knob("STARTD_HISTORY")]))
        return macros

    def _goal(self, dumps: list[Macros], old: str, margin: float) -> Goal:
        path, state = self.places.fragment, self.state
        macros = {name: m for dump in dumps for name, m in dump.items() if m.file != path}
        self.memo["site"] = {
            name: StoredMacro(text=macro.text, file=macro.file, expanded=macro.expanded)
            for name, macro in macros.items()
            if macro.is_from_a_file or name.startswith("STARTD_")
        }
        site = SiteConfig(macros)
        agreement = self.agreement = site.agree(state.advert if state else {})
        if not state:
            return Goal(Fragment(), path, True, agreement, site, set(), 0, 0, prefers_reconfig=True)

        written = fragment.right_hand_sides(old).get(LAST_LOSS, "")
        stamp = int(written) if written.isdecimal() else 0
        if stamp < state.last_loss:
            stamp = int(max(time.time(), state.last_loss) + margin)
        declared = {name.upper() for names in state.meanings.values() for name in names}
        setup = (
            state.config_digest,
            {
                name: site.definitions[name].macro.text
                for name in sorted(declared & site.definitions.keys())
            },
            {name: agreement.ours[name] for name in sorted(agreement.config_only)},
        )
        knobs = hook.knobs(self.places.gate) if state.has_gate else []
        rendered = fragment.render({**agreement.ours, LAST_LOSS: stamp}, knobs, setup)
        is_apply = not (state.pid or state.has_expired)
        return Goal(
            rendered, path, True, agreement, site, declared, state.last_loss, stamp, is_apply
        )

    def _store(self, new: Fragment, old: str, installations: list[Installation]) -> None:
        def check(draft: str) -> None:
            for installation in installations[:1]:
                installation.check_syntax(draft, DIGEST)

        path = self.places.fragment
        if not new.text:
            files.remove(path)
        elif new.text != old or os.stat(path).st_mode & 0o777 != 0o644:
            files.write(path, new.text.encode(), check)

    def _include(self, installation: Installation, macros: Macros, new: Fragment) -> bool:
        """See that HTCondor reads the fragment; for a withdrawal, that it does not."""
        line = fragment.include_line(self.places.fragment)
        folders = macros.get("LOCAL_CONFIG_DIR")
        include = fragment.include_path(folders.expanded if folders else "")
        self.paths.update(filter(None, [include]))
        if not new.text:
            if include and files.read(include) == line:
                files.remove(include)
            return True
        if DIGEST in macros:
            return True
        if not installation.macros(DIGEST)[DIGEST].text and include and not files.read(include):
            files.write(include, line, durable=True)
        if installation.macros(DIGEST)[DIGEST].text:
            return True
        where = include or "a file that it reads"
        self.errors.append(
            f"HTCondor does not read the fragment; put `{line.decode().strip()}` in {where}"
        )
        return False

    def _deliver(self, delivery: Delivery, goal: Goal) -> None:
        try:
            if not delivery.startd.address:
                raise Problem(f"{delivery.startd.title} runs, and has not given its address yet")
            delivery.run(goal)
        except Problem as problem:
            if delivery.startd.is_running:
                self.errors.append(str(problem))
            elif delivery.reconfigs:
                self.memo["crashed_at"] = time.monotonic()

    def _standing(self, running: list[Delivery]) -> tuple[Standing, str]:
        if errors := dict.fromkeys([*self.broken.values(), *self.errors]):
            return UNCONFIRMED, "; ".join(errors)
        if not self.has_condor:
            why = "not the node's own agent" if self.places.private else "HTCondor is not installed"
            return UNUSED, f"{why}, so the fragment stays in {self.places.fragment}"
        if not running:
            return WAITING, "the startd is not running; it reads the fragment when it starts"
        return CONFIRMED, f"the startd has {'confirmed' if self.state else 'dropped'} the advert"

    def _receipt(self) -> Receipt:
        running = [each for each in self.deliveries.values() if each.startd.is_running]
        status, detail = self._standing(running)
        self.memo["startds"] = {str(each.startd.pid): each.known for each in running}
        warnings = [
            *(f"{name} is not published: {why}" for name, why in self.agreement.refused.items()),
            *(warning for each in running for warning in each.warnings),
        ]
        crashed_at = self.memo["crashed_at"]
        if crashed_at is not None and time.monotonic() - crashed_at < REMEMBER_CRASH_FOR:
            warnings.insert(0, "the startd exited when the agent reconfigured it; see StartLog")
        return Receipt(
            status,
            detail,
            LOOK_FOR_STARTD_EVERY if status == WAITING else 0,
            reconfigs=sum(each.reconfigs for each in self.deliveries.values()),
            updates=sum(each.updates for each in self.deliveries.values()),
            # Not all: one startd that is out of reach must not make the others' advert expire.
            has_arrived=any(each.has_arrived for each in running),
            warnings=warnings,
            notes=[
                *(f"{name}: {note}" for name, note in self.agreement.notes.items()),
                *(note for each in running for note in each.notes),
            ],
            daemons=[each.startd.pid for each in running],
            paths=sorted(self.paths) if self.has_condor else [],
            job_logs=sorted(self.job_logs),
            memo=self.memo,
        )
