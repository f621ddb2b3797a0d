"""Keep each output up to date, and try again until it has what is wanted."""

import time
from collections.abc import Callable
from typing import Optional

from nodeagent import outputs
from nodeagent.advert.policy import until_next
from nodeagent.advert.state import OutputState, State
from nodeagent.daemon.events import ProcessWatch
from nodeagent.daemon.failed_jobs import FailedJobs
from nodeagent.daemon.file_watch import FileWatch
from nodeagent.model import CONFIRMED, UNCONFIRMED, UNUSED, WAITING
from nodeagent.outputs import Destination
from nodeagent.outputs.base import PUBLISH_TIMEOUT, Receipt
from nodeagent.runtime.loop import Timer
from nodeagent.runtime.supervisor import Supervisor
from nodeagent.runtime.task import Outcome, Task
from nodeagent.settings import Config
from nodeagent.system.files import Places
from nodeagent.text import log

LONGEST_BACK_OFF = 30
# A file that an output depends on is often changed in several steps.
FILES_SETTLE_IN = 0.5


class Publishing:
    """A channel to each output that is on, and to each that is off and not yet withdrawn from."""

    def __init__(
        self,
        places: Places,
        supervisor: Supervisor,
        jitter: float,
        failed_jobs: FailedJobs,
        on_news: Callable[[bool], object],  # is told whether a scheduler's daemon is a new one
    ) -> None:
        self.places, self.supervisor, self.jitter = places, supervisor, jitter
        self.failed_jobs, self.on_news = failed_jobs, on_news
        self.files = FileWatch(supervisor, self._files_changed)
        self.interval = 0.0
        self._channels: dict[str, Channel] = {}

    @property
    def has_tried_all(self) -> bool:
        return all(each.receipt or each.destination.is_retired for each in self._channels.values())

    def is_behind_on_a_loss(self, state: State) -> bool:
        """Whether every scheduler may still be told of something that has been lost."""
        in_use = [channel for channel in self._channels.values() if channel.tells_a_scheduler]
        return bool(in_use) and all(each.delivered_loss != state.last_loss for each in in_use)

    def follow_config(self, config: Config) -> None:
        self.interval = config["agent"]["interval"]

    def send(self, state: State) -> State:
        """Start whatever is behind. Returns the state with how each output stands."""
        withdrawn = {key for key, channel in self._channels.items() if channel.has_withdrawn}
        wanted = [each for each in outputs.destinations(state) if each.key not in withdrawn]
        for key in self._channels.keys() - {each.key for each in wanted}:
            self._channels.pop(key).close()
        standing: dict[str, OutputState] = {}
        for destination in wanted:
            if destination.key not in self._channels:
                self._channels[destination.key] = Channel(self, destination, state)
            channel = self._channels[destination.key]
            channel.offer(destination, state._replace(outputs=dict(standing)))
            standing[destination.title] = channel.summary()
        return state._replace(outputs=standing, retired=outputs.still_retired(wanted))

    def _files_changed(self, keys: set[str]) -> None:
        for key in keys & self._channels.keys():
            self._channels[key].look_soon()


class Channel:
    """The publications to one destination, of which one runs at a time."""

    def __init__(self, owner: Publishing, destination: Destination, state: State) -> None:
        self.owner, self.destination, self.loop = owner, destination, owner.supervisor.loop
        self.receipt: Optional[Receipt] = None
        self.delivered_loss = 0.0  # the State.last_loss that has reached the output
        self._totals = state.outputs.get(destination.title)
        self._state = self._sending = State()
        self._content: Optional[str] = None
        self._is_busy = False
        self._is_outdated = False  # the publication under way has to be followed by another
        self._is_behind = True  # the receipt is for an older content
        self._failures = 0
        self._next_look = Timer(self.loop, self._start)
        self._early_look = Timer(self.loop, self._start)
        self._daemons: dict[int, ProcessWatch] = {}

    @property
    def has_withdrawn(self) -> bool:
        receipt = self.receipt
        return self.destination.is_retired and bool(receipt and receipt.status != UNCONFIRMED)

    @property
    def tells_a_scheduler(self) -> bool:
        is_unused = self.receipt and self.receipt.status == UNUSED
        is_on = self.destination.output.is_scheduler and not self.destination.is_retired
        return is_on and not is_unused

    def offer(self, destination: Destination, state: State) -> None:
        self.destination, self._state = destination, state
        # As text, so that True differs from 1.
        content = "" if destination.is_retired else repr(destination.output.content(state))
        if content != self._content:
            self._content, self._is_behind = content, True
            self._start()

    def look_soon(self) -> None:
        self._early_look.start(FILES_SETTLE_IN)

    def close(self) -> None:
        self.owner.supervisor.cancel(self.destination.key)
        self._next_look.cancel()
        self._early_look.cancel()
        self._watch(Receipt(UNUSED, ""))

    def summary(self) -> OutputState:
        receipt = self.receipt or Receipt(CONFIRMED, "")
        if receipt.status == CONFIRMED and self._is_behind:
            receipt = receipt._replace(status=WAITING, detail="a change is on its way")
        return receipt._replace(reconfigs=0, updates=0).summary(self._totals)

    def _daemon_exited(self) -> None:
        if self.receipt and self.receipt.spread:
            self._early_look.start(self.receipt.spread * self.owner.jitter)
        else:
            self._start()

    def _start(self) -> None:
        self._is_outdated = self._is_busy
        if not self._is_busy:
            self._is_busy, self._sending = True, self._state
            self._next_look.cancel()
            self.destination.output.prepare()
            task = Task(self.destination.key, self._send, PUBLISH_TIMEOUT, self._finish, Receipt)
            self.owner.supervisor.start(task)

    def _send(self) -> Receipt:
        return self.destination.send(self.owner.places, self._sending, self.receipt)

    def _finish(self, outcome: Outcome[Receipt]) -> None:
        last = self.receipt or Receipt(CONFIRMED, "")
        new = outcome.answer or last._replace(
            status=UNCONFIRMED, detail=outcome.detail, reconfigs=0, updates=0, has_arrived=False
        )
        was_behind, before = self._is_behind, self.summary()
        self.receipt, self._is_busy, self._is_behind = new, False, self._is_outdated
        self._totals = new.summary(self._totals)
        if new.status != UNCONFIRMED or new.has_arrived:
            self.delivered_loss = self._sending.last_loss
        self._log(last, new)

        self._failures = self._failures + 1 if new.status == UNCONFIRMED else 0
        self._next_look.start(self._pause_after(new))
        self._watch(new)
        if self._is_outdated:
            self._start()
        is_new_daemon = not set(new.daemons) <= set(last.daemons)
        if was_behind or is_new_daemon or self.summary() != before:
            self.owner.on_news(is_new_daemon)

    def _log(self, last: Receipt, new: Receipt) -> None:
        lines = [
            line for line in (*new.warnings, *new.notes) if line not in last.warnings + last.notes
        ]
        is_different = (new.status, new.detail) != (last.status, last.detail)
        if self.has_withdrawn:
            lines.insert(0, "it is no longer in the config, and its claims are withdrawn")
        elif is_different and (new.status, last.status) != (CONFIRMED, CONFIRMED):
            lines.insert(0, new.detail)
        for line in lines:
            log(f"{self.destination.title}: {line}")

    def _watch(self, receipt: Receipt) -> None:
        """Look again when one of the things changes that the receipt rests on."""
        for pid in self._daemons.keys() - set(receipt.daemons):
            self._daemons.pop(pid).follow(0)
        for pid in set(receipt.daemons) - self._daemons.keys():
            self._daemons[pid] = ProcessWatch(self.loop, self._daemon_exited)
            self._daemons[pid].follow(pid)
        self.owner.files.follow(self.destination.key, receipt.paths)
        self.owner.failed_jobs.follow(self.destination.output, receipt.job_logs)

    def _pause_after(self, receipt: Receipt) -> float:
        jitter = self.owner.jitter
        if not self._failures:
            return until_next(receipt.again or self.owner.interval, time.monotonic(), jitter)
        return min(2.0 ** min(self._failures - 1, 10), LONGEST_BACK_OFF) * (1 + jitter) / 2
