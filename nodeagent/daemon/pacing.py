"""Limits on the work that events can cause, since any user can cause events."""

import time
from collections.abc import Iterable
from typing import Optional

from nodeagent.runtime.loop import Callback, Timer
from nodeagent.survey import Survey

# The daemon's own work: for a reading, the fork and the answer; for a round, the new state.
OVERHEAD = 0.002


class Budget:
    """Processor time that is earned at a share of one core, and can be saved up to `burst`."""

    def __init__(self, share: float, burst: float) -> None:
        self.share, self.burst = share, burst
        self._credit, self._counted_at = burst, time.monotonic()

    def spend(self, seconds: float) -> float:
        """Returns how long it will take to be out of debt."""
        now = time.monotonic()
        earned = (now - self._counted_at) * self.share
        self._credit, self._counted_at = min(self._credit + earned, self.burst) - seconds, now
        return max(-self._credit / self.share, 0)


class Rereader:
    """Has targets read again: at once within a budget, and past it later and together."""

    def __init__(self, survey: Survey, budget: Budget) -> None:
        self.survey, self.budget = survey, budget
        self._keys: set[str] = set()
        self._on_start: list[Callback] = []
        self._pause = Timer(survey.supervisor.loop, self._start)

    def request(self, keys: Iterable[str], on_start: Optional[Callback] = None) -> None:
        self._keys.update(keys)
        self._on_start += [on_start] if on_start else []
        if (self._keys or self._on_start) and not self._pause.is_set:
            self._pause.start(self.budget.spend(0))

    def withdraw(self, key: str) -> bool:
        """Returns whether it was waiting to be read."""
        was_waiting = key in self._keys
        self._keys.discard(key)
        return was_waiting

    def _start(self) -> None:
        keys, callbacks, self._keys, self._on_start = self._keys, self._on_start, set(), []
        self.budget.spend(OVERHEAD)
        for key in keys:
            if self.survey.request(key, outdated=True):
                last = self.survey.readings.get(key)
                self.budget.spend(OVERHEAD + (last.cpu_seconds if last else 0))
        for callback in callbacks:
            callback()
