"""Targets to children to readings, for the daemon and the one-shot commands alike."""

import os
from collections.abc import Callable
from typing import Any, Optional

from nodeagent.children import Children, Outcome, drop_root, yield_to_jobs
from nodeagent.host import Host
from nodeagent.model import FAILED, OK, Config, Reading
from nodeagent.probes import configured_targets, target_of
from nodeagent.probes.base import Target
from nodeagent.text import shorten

# So many children start together. One that is slow gives up its place to the next.
AT_ONCE = 16
SLOW_AFTER = 0.5


class Survey:
    def __init__(
        self,
        config: Config,
        host: Host,
        children: Children,
        on_reading: Callable[[Target, Reading], object] = lambda target, reading: None,
    ) -> None:
        self.config, self.host, self.children, self.on_reading = config, host, children, on_reading
        self.targets = {target.key: target for target in configured_targets(config)}
        self.readings: dict[str, Reading] = {}
        self.pending: set[str] = set()
        self._queue: dict[str, None] = {}
        self._starting: set[str] = set()
        self._again: set[str] = set()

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
            self._start_more()
        elif outdated and key in self.pending and key not in self._queue:
            self._again.add(key)

    def request_all(self) -> None:
        for key in list(self.targets):
            self.request(key)

    def cancel(self, key: str) -> None:
        self.children.cancel(key)
        self.children.loop.cancel(("slow", key))
        self._queue.pop(key, None)
        for keys in (self.pending, self._starting, self._again):
            keys.discard(key)

    def _start_more(self) -> None:
        while self._queue and len(self._starting) < AT_ONCE:
            self._start(self.targets[next(iter(self._queue))])

    def _start(self, target: Target) -> None:
        key = target.key
        del self._queue[key]
        self._starting.add(key)
        memo = self.readings[key].memo if key in self.readings else None
        self.children.start(
            key,
            lambda: self._read(target, memo),
            target.settings["timeout"],
            lambda outcome: self._finish(target, outcome),
        )
        self.children.loop.after(SLOW_AFTER, ("slow", key), lambda: self._make_room(key))

    def _make_room(self, key: str) -> None:
        self._starting.discard(key)
        self._start_more()

    def _read(self, target: Target, memo: Any) -> Reading:
        """In the child."""
        yield_to_jobs()
        target.probe.prepare(self.host, target)
        # A captured node is the caller's own folder, and nothing in it is run.
        drop_root(self.config["loaded"]["user"] if self.host.live else None)
        return self.host.annotate(target.probe.read(self.host, target, memo))

    def _finish(self, target: Target, outcome: Outcome) -> None:
        again = target.key in self._again
        self.cancel(target.key)
        reading = settle(target, outcome, self.readings.get(target.key))
        discovered = self._store(target, reading)
        for key in discovered:
            self.request(key)
        if again:
            self.request(target.key)
        self._start_more()
        self.on_reading(target, self.readings[target.key])

    def _store(self, target: Target, reading: Reading) -> list[str]:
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
        named = (target_of(self.config, target.probe, name) for name in reading.targets)
        new = {each.key: each for each in named if each.key not in self.targets}
        self.targets.update(new)
        return list(new)


def settle(target: Target, outcome: Outcome, last: Optional[Reading]) -> Reading:
    """What stands after a child's outcome. A probe that could not tell gets one more try."""
    last = last or Reading(FAILED, "", unsure=True)
    reading = Reading(outcome.status, outcome.detail, unsure=outcome.unsure)
    if outcome.status == OK:
        reading = Reading(*outcome.answer)
    if outcome.status != OK or reading.unsure:
        values = target.probe.denial(target, last.memo) or dict.fromkeys(target.attributes())
        if reading.unsure and not last.unsure:
            values = last.values
        elif reading.unsure:  # withdrawn, not denied
            values = {name: None if value is False else value for name, value in values.items()}
        reading = reading._replace(values=values, memo=last.memo, targets=last.targets)
    return reading._replace(reason=shorten(reading.reason, 400), seconds=outcome.seconds)


def survey_once(
    config: Config,
    host: Host,
    on_wait: Callable[[list[str]], object] = lambda pending: None,
) -> Survey:
    """Read every target. `on_wait` is told twice a second which are still out."""
    survey = Survey(config, host, Children())
    loop = survey.children.loop

    def report() -> None:
        on_wait(sorted(survey.pending))
        loop.after(0.5, "report", report)

    loop.after(0.5, "report", report)
    try:
        if host.live:
            survey.children.adopt_stuck(probe_uid(config))
        survey.request_all()
        while survey.pending:
            loop.turn()
    finally:
        survey.children.cancel_all()
        survey.children.reap()
    return survey


def probe_uid(config: Config) -> int:
    user = config["loaded"]["user"]
    return int(user["uid"]) if user else os.geteuid()
