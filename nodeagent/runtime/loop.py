"""One thread's wait for descriptors, timers and signals."""

import heapq
import itertools
import os
import select
import signal
import time
from collections.abc import Callable
from typing import Optional

Callback = Callable[[], object]


class Timer:
    """Calls back once, some time after it is started. Starting it again replaces that time."""

    def __init__(self, loop: "Loop", callback: Callback) -> None:
        self.loop, self.callback = loop, callback
        self.ticket: Optional[int] = None  # tells its entry in the loop's queue from older ones

    @property
    def is_set(self) -> bool:
        return self.ticket is not None

    def start(self, seconds: float) -> None:
        self.loop.enqueue(self, time.monotonic() + seconds)

    def cancel(self) -> None:
        self.ticket = None


class Loop:
    """Runs callbacks, one at a time, as their descriptors, timers and signals fall due."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._readers: dict[int, Callback] = {}
        self._queue: list[tuple[float, int, Timer]] = []
        self._tickets = itertools.count()
        self._prune_at = 64

    def watch(self, descriptor: int, callback: Callback, events: int = select.POLLIN) -> None:
        self._readers[descriptor] = callback
        self._poll.register(descriptor, events)

    def forget(self, descriptor: int) -> None:
        del self._readers[descriptor]
        self._poll.unregister(descriptor)

    def after(self, seconds: float, callback: Callback) -> Timer:
        timer = Timer(self, callback)
        timer.start(seconds)
        return timer

    def enqueue(self, timer: Timer, due: float) -> None:
        timer.ticket = next(self._tickets)
        heapq.heappush(self._queue, (due, timer.ticket, timer))
        # Most deadlines are cancelled long before they fall due, and would pile up.
        if len(self._queue) > self._prune_at:
            self._queue = sorted(filter(_is_live, self._queue))
            self._prune_at = 2 * len(self._queue) + 64

    def on_signals(self, callbacks: dict[int, Callback]) -> None:
        pipe, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in callbacks:
            signal.signal(number, lambda *_: None)
        self.watch(pipe, lambda: [callbacks[number]() for number in set(os.read(pipe, 4096))])

    def turn(self) -> None:
        """Sleep until something is due, and do it."""
        wait = max(0, min(self._next_due() - time.monotonic(), 86400))
        ready = [(each, self._readers[each]) for each, _ in self._poll.poll(wait * 1000)]
        now = time.monotonic()
        for descriptor, callback in ready:
            # An earlier callback may have closed it, and even used its number again.
            if self._readers.get(descriptor) is callback:
                callback()
        while self._next_due() <= now:
            _, _, timer = heapq.heappop(self._queue)
            timer.cancel()
            timer.callback()

    def _next_due(self) -> float:
        while self._queue and not _is_live(self._queue[0]):
            heapq.heappop(self._queue)
        return self._queue[0][0] if self._queue else float("inf")


def _is_live(entry: tuple[float, int, Timer]) -> bool:
    _, ticket, timer = entry
    return timer.ticket == ticket
