"""Targets to supervisor to readings, for the daemon and the one-shot commands alike."""

import os
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Optional

from nodeagent.model import ABSENT, FAILED, OK, Reading
from nodeagent.probes import configured_targets
from nodeagent.probes.base import AnyTarget
from nodeagent.runtime.child import SLOW, adopt_orphans, drop_root, yield_to_jobs
from nodeagent.runtime.loop import Timer
from nodeagent.runtime.supervisor import Supervisor
from nodeagent.runtime.task import Outcome, Task
from nodeagent.settings import Config
from nodeagent.system import mounts, users
from nodeagent.system.host import Host
from nodeagent.text import shorten

# So many readings start together; the next wave follows when they are done, or slow.
WAVE = 32
WAVE_OF_A_COMMAND = 4 * WAVE  # someone is waiting, so it takes several processors
IN_ONE_CHILD = 32


class Survey:
    """The targets of a config, the last reading of each, and the readings that are under way."""

    def __init__(
        self,
        config: Config,
        host: Host,
        supervisor: Supervisor,
        on_reading: Callable[[AnyTarget, Reading], object] = lambda target, reading: None,
        wave: int = WAVE,
    ) -> None:
        self.config, self.host, self.wave = config, host, wave
        self.supervisor, self.on_reading = supervisor, on_reading
        self.targets: dict[str, AnyTarget] = {}
        self.conditional: dict[str, AnyTarget] = {}  # among the targets only while they apply
        self._take_targets()
        self.readings: dict[str, Reading] = {}
        self.pending: set[str] = set()
        self._queue: OrderedDict[str, None] = OrderedDict()
        self._wave: set[str] = set()
        self._again: set[str] = set()  # outdated while they were being read
        self._prompted: set[str] = set()  # outdated by an event, and not yet read again
        self._began: dict[str, float] = {}  # when each reading under way was started
        self._as_of: dict[str, float] = {}  # the same, of those that are done
        self._mount_ids: Optional[dict[str, str]] = None
        self._next_wave = Timer(supervisor.loop, self._start_wave)

    def _take_targets(self) -> None:
        targets = configured_targets(self.config)
        self.conditional = {each.key: each for each in targets if each.probe.condition(each)}
        self.targets = {each.key: each for each in targets if each.key not in self.conditional}

    def apply_conditions(self, holds: Callable[[str], bool]) -> bool:
        """Add the targets whose condition holds, and drop the others. True if any came or went."""
        before = set(self.targets)
        for key, target in self.conditional.items():
            if not holds(target.probe.condition(target) or ""):
                self._drop(key)
            elif key not in self.targets:
                self.targets[key] = target
                self.request(key)
        return before != set(self.targets)

    def _drop(self, key: str) -> None:
        if self.targets.pop(key, None):
            self.cancel(key)
            self.readings.pop(key, None)

    def restore(self, readings: dict[str, Reading]) -> None:
        """Earlier readings stand until new ones replace them."""
        for key, reading in sorted(readings.items(), key=lambda item: not item[1].targets):
            if target := self.targets.get(key) or self.conditional.get(key):
                self.targets[key] = target
                is_stale = target.probe.memo_is_a_cache
                self._store(target, reading._replace(memo=None) if is_stale else reading)

    def reconfigure(self, config: Config) -> None:
        """A reading under way goes on if its target is as before, or reloads could put it off."""
        old, readings, is_same_user = (
            self.targets,
            self.readings,
            config["loaded"]["user"] == self.config["loaded"]["user"],
        )
        self.config, self.readings = config, {}
        self._take_targets()
        self.restore(readings)
        self.forget_mounts()

        def is_unchanged(key: str) -> bool:
            if not (is_same_user and key in self.targets):
                return False
            return dict(old[key].settings, entries={}) == dict(
                self.targets[key].settings, entries={}
            )

        self.cancel(*(key for key in self.pending if not is_unchanged(key)))

    def forget(self, keys: Iterable[str]) -> None:
        for key in keys:
            del self.readings[key]

    def forget_mounts(self) -> None:
        self._mount_ids = None

    def claiming(self, names: Optional[Collection[str]] = None) -> set[str]:
        """The targets that have something to lose; with `names`, in upper case, one of those."""
        return {
            key
            for key, reading in self.readings.items()
            if not self.targets[key].probe.is_read_once
            and any(v and (names is None or n.upper() in names) for n, v in reading.values.items())
        }

    def is_read_since(self, key: str, moment: float) -> bool:
        return key not in self.targets or self._as_of.get(key, 0) >= moment

    def request(self, key: str, outdated: bool = False) -> bool:
        """Read a target. If it is `outdated`, a reading already under way does not count.

        Returns whether that makes one more reading.
        """
        is_new = key in self.targets and key not in self.pending
        if outdated and key in self.targets:
            self._prompted.add(key)
        if is_new:
            self.pending.add(key)
            self._queue[key] = None
            if not self._next_wave.is_set:
                self._next_wave.start(0)
        elif outdated and key in self.pending and key not in self._queue:
            is_new = key not in self._again
            self._again.add(key)
        if outdated and key in self._queue:
            self._queue.move_to_end(key, last=False)
        return is_new

    def request_all(self) -> None:
        for key in list(self.targets):
            self.request(key)

    def cancel(self, *keys: str) -> None:
        self.supervisor.cancel(*keys)
        for key in keys:
            self._queue.pop(key, None)
        for group in (self.pending, self._wave, self._again):
            group.difference_update(keys)
        if self._queue and not self._wave:
            self._next_wave.start(0)

    def _start_wave(self) -> None:
        keys = [self._queue.popitem(last=False)[0] for _ in range(min(self.wave, len(self._queue)))]
        self._wave = set(keys)
        if self._queue:
            self._next_wave.start(SLOW)
        # Those that run no program go apart, which is quicker for both kinds. The slower go first.
        together: dict[bool, list[Task[Reading]]] = {True: [], False: []}
        targets = map(self.targets.__getitem__, keys)
        for target in sorted(targets, key=lambda target: not target.probe.is_read_once):
            target.probe.preload(target)
            last = self.readings.get(target.key)
            task = Task(
                target.key,
                partial(self._read, target, last and last.memo, target.key in self._prompted),
                target.settings["timeout"],
                partial(self._finish, target),
                Reading,
                place=self._place(target.probe.paths(target) + (last.paths if last else [])),
            )
            self._began[target.key] = time.monotonic()
            self._prompted.discard(target.key)
            if target.probe.shares_a_child(target) and not (last and last.seconds > SLOW):
                together[target.probe.runs_programs].append(task)
            else:
                self.supervisor.start(task)
        for tasks in together.values():
            for first in range(0, len(tasks), IN_ONE_CHILD):
                self.supervisor.start(*tasks[first : first + IN_ONE_CHILD])

    def _place(self, paths: list[str]) -> str:
        """The mounts that these paths lie on. A process stuck on an old mount bars no new one."""
        if not (paths and self.host.live):
            return ""
        if self._mount_ids is None:
            self._mount_ids = mounts.ids_by_point(Host().text(mounts.MOUNTINFO))
        folders = (
            "/".join(parts[:end])
            for parts in (path.split("/") for path in paths)
            for end in range(2, len(parts) + 1)
        )
        return " ".join(sorted({self._mount_ids.get(folder, "") for folder in folders})).strip()

    def _read(self, target: AnyTarget, memo: object, is_prompted: bool) -> Reading:
        """In the child."""
        target.is_prompted = is_prompted
        yield_to_jobs()
        if target.probe.runs_programs:
            adopt_orphans()
        target.probe.prepare(self.host, target)
        # A capture is read as the caller, whose folder it is. Nothing in it is run.
        user = self.config["loaded"]["user"] if self.host.live else None
        other = target.probe.user_of(target)
        drop_root(users.look_up(other) if user and other else user)
        return self.host.annotate(target.probe.read(self.host, target, memo))

    def _finish(self, target: AnyTarget, outcome: Outcome[Reading]) -> None:
        again = target.key in self._again
        self.cancel(target.key)
        self._as_of[target.key] = self._began.pop(target.key)
        reading = settle(target, outcome, self.readings.get(target.key))
        discovered = self._store(target, reading)
        for key in discovered:
            self.request(key)
        if again:
            self.request(target.key)
        self.on_reading(target, self.readings[target.key])

    def _store(self, target: AnyTarget, reading: Reading) -> list[str]:
        """Keep a reading, and follow the targets that it names. Returns those that are new."""
        old = self.readings.get(target.key)
        allowed = target.attributes(reading.values)
        values = {name: value for name, value in reading.values.items() if name in allowed}
        self.readings[target.key] = reading._replace(values=values)
        for name in set(old.targets if old else ()).difference(reading.targets):
            self._drop(f"{target.probe.name}:{name}")
        named = (
            target.probe.target(target.probe.table(self.config), name) for name in reading.targets
        )
        new = {each.key: each for each in named if each.key not in self.targets}
        self.targets.update(new)
        return list(new)


def settle(target: AnyTarget, outcome: Outcome[Reading], last: Optional[Reading]) -> Reading:
    """What stands after a child's outcome. A probe that could not tell gets one more try."""
    last = last or Reading(FAILED, "", unsure=True)
    reading = outcome.answer
    if reading is None:
        values = target.probe.denial(target, last.memo) or dict.fromkeys(target.attributes())
        if outcome.unsure and not last.unsure:
            values = last.values
        elif outcome.unsure:  # nothing is known against it, so it is left out and not denied
            declared = target.attributes(values)
            values = {
                name: value if declared[name].steers else None for name, value in values.items()
            }
        reading = Reading(outcome.status, outcome.detail, values, unsure=outcome.unsure)
        reading = reading._replace(memo=last.memo, paths=last.paths, targets=last.targets)
    if reading.status not in (OK, ABSENT) and not reading.remedy:
        reading = reading._replace(remedy=target.probe.remedy(target, reading.has_hung))
    reading = target.probe.confirm(target, reading, last)
    return reading._replace(
        reason=shorten(reading.reason, 400),
        seconds=outcome.seconds,
        cpu_seconds=outcome.cpu_seconds,
    )


def survey_once(
    config: Config,
    host: Host,
    on_wait: Callable[[list[str]], object] = lambda pending: None,
    on_pause: Callable[[Survey], object] = lambda survey: None,
) -> Survey:
    """Read every target. `on_wait` is told twice a second which are still out.

    `on_pause` is called when none is, and may ask for more.
    """
    survey = Survey(config, host, Supervisor(), wave=WAVE_OF_A_COMMAND)
    loop = survey.supervisor.loop

    def report() -> None:
        on_wait(sorted(survey.pending))
        loop.after(0.5, report)

    loop.after(0.5, report)
    try:
        if host.live:
            survey.supervisor.adopt_stuck(probe_uid(config))
        survey.request_all()
        for _ in range(len(survey.conditional) + 1):  # conditions can depend on each other
            while survey.pending:
                loop.turn()
            on_pause(survey)
    finally:
        survey.supervisor.cancel_all()
        survey.supervisor.reap()
    return survey


def probe_uid(config: Config) -> int:
    user = config["loaded"]["user"]
    return user["uid"] if user else os.geteuid()
