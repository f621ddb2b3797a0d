"""Keep one output up to date, retrying until what it has is what is wanted."""

import time
from collections.abc import Callable
from typing import Any, Optional

from nodeagent.advert.policy import until_next
from nodeagent.daemon.events import ProcessWatches
from nodeagent.model import OK, Settings
from nodeagent.outputs import CONFIRMED, FAILED, WAITING, Receipt
from nodeagent.outputs.publishers import TIMEOUT
from nodeagent.runtime.child import Outcome, Task
from nodeagent.runtime.supervisor import Children
from nodeagent.text import log

LONGEST_BACK_OFF = 30


class Delivery:
    def __init__(
        self,
        name: str,
        publish: Callable[[Optional[Receipt]], Receipt],
        children: Children,
        watches: ProcessWatches,
        jitter: float,
        on_news: Callable[[bool], object],  # told whether the scheduler's daemon is a new one
    ) -> None:
        self.name, self.publish, self.children = name, publish, children
        self.watches, self.jitter, self.on_news = watches, jitter, on_news
        self.receipt: Optional[Receipt] = None
        self.updates = 0
        self._wanted: Any = None
        self._is_busy = self._is_outdated = False
        self._is_behind = True
        self._failures = 0

    def want(self, content: Any) -> None:
        if content != self._wanted:
            self._wanted, self._is_behind = content, True
            self.start()

    def start(self) -> None:
        self._is_outdated = self._is_busy
        if not self._is_busy:
            self._is_busy = True
            self.children.loop.cancel(self.name)
            self.children.start(
                Task(self.name, lambda: self.publish(self.receipt), TIMEOUT, self._finish)
            )

    def stop(self) -> None:
        self.children.cancel(self.name)
        self.children.loop.cancel(self.name)
        self.watches.set(self.name, 0, self.start)

    def summary(self) -> Settings:
        receipt = self.receipt
        if not receipt or (receipt.status == CONFIRMED and self._is_behind):
            receipt = Receipt(WAITING, "a change is on its way")
        return receipt.summary(self.updates)

    def _finish(self, outcome: Outcome) -> None:
        last = self.receipt or Receipt(CONFIRMED, "")
        new = Receipt(*outcome.answer) if outcome.status == OK else Receipt(FAILED, outcome.detail)
        was_behind = self._is_behind
        self.receipt, self._is_busy, self._is_behind = new, False, self._is_outdated
        self.updates += new.updates
        if new[:2] != last[:2] and (new.status, last.status) != (CONFIRMED, CONFIRMED):
            log(f"{self.name}: {new.detail}")

        self._failures = self._failures + 1 if new.status == FAILED else 0
        wait = until_next(new.again, time.monotonic(), self.jitter)
        if self._failures:
            back_off = min(2 ** min(self._failures - 1, 10), LONGEST_BACK_OFF)
            wait = back_off * (1 + self.jitter) / 2
        self.children.loop.after(wait, self.name, self.start)
        self.watches.set(self.name, new.watch, self.start)
        if self._is_outdated:
            self.start()
        is_new_daemon = bool(new.watch) and new.watch != last.watch
        if was_behind or new.updates or new[:2] != last[:2] or is_new_daemon:
            self.on_news(is_new_daemon)
