"""Keep each output up to date, and try again until it has what is wanted."""

import time
from collections.abc import Callable
from functools import partial
from typing import Optional

from nodeagent import outputs
from nodeagent.advert.policy import until_next
from nodeagent.advert.state import OutputState, State
from nodeagent.daemon.events import ProcessWatch
from nodeagent.model import CONFIRMED, UNCONFIRMED, WAITING
from nodeagent.outputs import Destination
from nodeagent.outputs.base import PUBLISH_TIMEOUT, Receipt
from nodeagent.runtime.loop import Timer
from nodeagent.runtime.supervisor import Supervisor
from nodeagent.runtime.task import Outcome, Task
from nodeagent.settings import Config
from nodeagent.system.files import Places
from nodeagent.text import log

LONGEST_BACK_OFF = 30


class Publishing:
    """A channel to each output that the config turns on."""

    def __init__(
        self,
        places: Places,
        supervisor: Supervisor,
        jitter: float,
        on_news: Callable[[bool], object],  # is told whether a scheduler's daemon is a new one
    ) -> None:
        self.places, self.supervisor = places, supervisor
        self.jitter, self.on_news = jitter, on_news
        self.interval = 0.0
        self._channels: dict[str, Channel] = {}

    @property
    def has_tried_all(self) -> bool:
        return all(channel.receipt for channel in self._channels.values())

    def follow(self, config: Config, state: State) -> None:
        """Withdraw from the outputs that the config drops, since nothing would keep them true."""
        self.interval = config["agent"]["interval"]
        for output, settings in outputs.retired(state, config):
            if channel := self._channels.pop(output.name, None):
                channel.close()
            withdraw = partial(output.withdraw, settings, self.places)
            report = partial(_report_retired, output.name)
            self.supervisor.start(
                Task(f"retire {output.name}", withdraw, PUBLISH_TIMEOUT, report, Receipt)
            )

    def send(self, state: State) -> State:
        """Start whatever is behind. Returns the state with how each output stands."""
        standing: dict[str, OutputState] = {}
        for destination in outputs.destinations(state.publishing):
            name = destination.output.name
            if name not in self._channels:
                self._channels[name] = Channel(self, destination, state.updates_of(name))
            self._channels[name].offer(destination, state._replace(outputs=dict(standing)))
            standing[name] = self._channels[name].summary()
        return state._replace(outputs=standing)


def _report_retired(name: str, outcome: Outcome[Receipt]) -> None:
    log(f"{name}: no longer in the config, so withdrawn: {(outcome.answer or outcome).detail}")


class Channel:
    """The publications to one output, of which one runs at a time."""

    def __init__(self, owner: Publishing, destination: Destination, updates: int) -> None:
        self.owner, self.destination, self.updates = owner, destination, updates
        self.name = destination.output.name
        self.receipt: Optional[Receipt] = None
        self._state = State()
        self._content = ""
        self._is_busy = False
        self._is_outdated = False  # the publication under way has to be followed by another
        self._is_behind = True  # the receipt is for an older content
        self._failures = 0
        self._next_look = Timer(owner.supervisor.loop, self._start)
        self._daemon = ProcessWatch(owner.supervisor.loop, self._start)

    def offer(self, destination: Destination, state: State) -> None:
        self.destination, self._state = destination, state
        content = repr(destination.output.content(state))  # as text, so that True differs from 1
        if content != self._content:
            self._content, self._is_behind = content, True
            self._start()

    def close(self) -> None:
        self.owner.supervisor.cancel(self.name)
        self._next_look.cancel()
        self._daemon.follow(0)

    def summary(self) -> OutputState:
        receipt = self.receipt
        if not receipt or (receipt.status == CONFIRMED and self._is_behind):
            receipt = Receipt(WAITING, "a change is on its way")
        return receipt.summary(self.updates)

    def _start(self) -> None:
        self._is_outdated = self._is_busy
        if not self._is_busy:
            self._is_busy = True
            self._next_look.cancel()
            task = Task(self.name, self._publish, PUBLISH_TIMEOUT, self._finish, Receipt)
            self.owner.supervisor.start(task)

    def _publish(self) -> Receipt:
        output, settings = self.destination.output, self.destination.settings
        return output.publish(settings, self.owner.places, self._state, self.receipt)

    def _finish(self, outcome: Outcome[Receipt]) -> None:
        last = self.receipt or Receipt(CONFIRMED, "")
        new = outcome.answer or Receipt(UNCONFIRMED, outcome.detail)
        was_behind = self._is_behind
        self.receipt, self._is_busy, self._is_behind = new, False, self._is_outdated
        self.updates += new.updates
        is_different = (new.status, new.detail) != (last.status, last.detail)
        if is_different and (new.status, last.status) != (CONFIRMED, CONFIRMED):
            log(f"{self.name}: {new.detail}")

        self._failures = self._failures + 1 if new.status == UNCONFIRMED else 0
        self._next_look.start(self._pause_after(new))
        self._daemon.follow(new.watch)
        if self._is_outdated:
            self._start()
        is_new_daemon = bool(new.watch) and new.watch != last.watch
        if was_behind or new.updates or is_different or is_new_daemon:
            self.owner.on_news(is_new_daemon)

    def _pause_after(self, receipt: Receipt) -> float:
        jitter = self.owner.jitter
        if not self._failures:
            return until_next(receipt.again or self.owner.interval, time.monotonic(), jitter)
        return min(2.0 ** min(self._failures - 1, 10), LONGEST_BACK_OFF) * (1 + jitter) / 2
