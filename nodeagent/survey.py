"""Targets to supervisor to readings, for the daemon and the one-shot commands alike."""

import os
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Optional

from nodeagent.model import ABSENT, FAILED, OK, STUCK, TIMEOUT, Reading
from nodeagent.probes import configured_targets
from nodeagent.probes.base import AnyTarget
from nodeagent.runtime.child import SLOW, drop_root, yield_to_jobs
from nodeagent.runtime.loop import Timer
from nodeagent.runtime.supervisor import Supervisor
from nodeagent.runtime.task import Outcome, Task
from nodeagent.settings import Config
from nodeagent.system.host import Host
from nodeagent.text import shorten

# So many readings start together; the next wave follows when they are done, or slow.
WAVE = 32
IN_ONE_CHILD = 16


class Survey:
    """The targets of a config, the last reading of each, and the readings that are under way."""

    def __init__(
        self,
        config: Config,
        host: Host,
        supervisor: Supervisor,
        on_reading: Callable[[AnyTarget, Reading], object] = lambda target, reading: None,
    ) -> None:
        self.config, self.host = config, host
        self.supervisor, self.on_reading = supervisor, on_reading
        self.targets = {target.key: target for target in configured_targets(config)}
        self.readings: dict[str, Reading] = {}
        self.pending: set[str] = set()
        self._queue: OrderedDict[str, None] = OrderedDict()
        self._wave: set[str] = set()
        self._again: set[str] = set()  # outdated while they were being read
        self._next_wave = Timer(supervisor.loop, self._start_wave)

    def restore(self, readings: dict[str, Reading]) -> None:
        """Earlier readings stand until new ones replace them."""
        for key, reading in sorted(readings.items(), key=lambda item: not item[1].targets):
            if key in self.targets:
                self._store(self.targets[key], reading)

    def request(self, key: str, outdated: bool = False) -> None:
        """Read a target. If it is `outdated`, a reading already under way does not count."""
        if key in self.targets and key not in self.pending:
            self.pending.add(key)
            self._queue[key] = None
            if not self._next_wave.is_set:
                self._next_wave.start(0)
        elif outdated and key in self.pending and key not in self._queue:
            self._again.add(key)
        if outdated and key in self._queue:
            self._queue.move_to_end(key, last=False)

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
        keys = [self._queue.popitem(last=False)[0] for _ in range(min(WAVE, len(self._queue)))]
        self._wave = set(keys)
        if self._queue:
            self._next_wave.start(SLOW)
        together = []
        for target in map(self.targets.__getitem__, keys):
            last = self.readings.get(target.key)
            task = Task(
                target.key,
                partial(self._read, target, last and last.memo),
                target.settings["timeout"],
                partial(self._finish, target),
                Reading,
            )
            if target.probe.is_light and not (last and last.seconds > SLOW):
                together.append(task)
            else:
                self.supervisor.start(task)
        for first in range(0, len(together), IN_ONE_CHILD):
            self.supervisor.start(*together[first : first + IN_ONE_CHILD])

    def _read(self, target: AnyTarget, memo: object) -> Reading:
        """In the child."""
        yield_to_jobs()
        target.probe.prepare(self.host, target)
        # A capture is read as the caller, whose folder it is. Nothing in it is run.
        drop_root(self.config["loaded"]["user"] if self.host.live else None)
        return self.host.annotate(target.probe.read(self.host, target, memo))

    def _finish(self, target: AnyTarget, outcome: Outcome[Reading]) -> None:
        again = target.key in self._again
        self.cancel(target.key)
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
        allowed = target.attributes()
        values = {name: value for name, value in reading.values.items() if name in allowed}
        self.readings[target.key] = reading._replace(values=values)
        for name in set(old.targets if old else ()).difference(reading.targets):
            key = f"{target.probe.name}:{name}"
            self.cancel(key)
            del self.targets[key]
            self.readings.pop(key, None)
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
        elif outcome.unsure:  # nothing is known against it, so it is left out and not false
            values = {name: None if value is False else value for name, value in values.items()}
        reading = Reading(outcome.status, outcome.detail, values, unsure=outcome.unsure)
        reading = reading._replace(memo=last.memo, targets=last.targets)
    if reading.status not in (OK, ABSENT) and not reading.remedy:
        has_hung = reading.status in (TIMEOUT, STUCK)
        reading = reading._replace(remedy=target.probe.remedy(target, has_hung))
    return reading._replace(reason=shorten(reading.reason, 400), seconds=outcome.seconds)


def survey_once(
    config: Config,
    host: Host,
    on_wait: Callable[[list[str]], object] = lambda pending: None,
) -> Survey:
    """Read every target. `on_wait` is told twice a second which are still out."""
    survey = Survey(config, host, Supervisor())
    loop = survey.supervisor.loop

    def report() -> None:
        on_wait(sorted(survey.pending))
        loop.after(0.5, report)

    loop.after(0.5, report)
    try:
        if host.live:
            survey.supervisor.adopt_stuck(probe_uid(config))
        survey.request_all()
        while survey.pending:
            loop.turn()
    finally:
        survey.supervisor.cancel_all()
        survey.supervisor.reap()
    return survey


def probe_uid(config: Config) -> int:
    user = config["loaded"]["user"]
    return user["uid"] if user else os.geteuid()
