"""One thread's wait for descriptors, timers and signals."""

import heapq
import itertools
import os
import select
import signal
import time
from collections.abc import Callable, Hashable

Callback = Callable[[], object]


class Loop:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._readers: dict[int, Callback] = {}
        self._timers: dict[Hashable, tuple[int, Callback]] = {}
        self._queue: list[tuple[float, int, Hashable]] = []
        self._serials = itertools.count()

    def watch(self, descriptor: int, callback: Callback, events: int = select.POLLIN) -> None:
        self._readers[descriptor] = callback
        self._poll.register(descriptor, events)

    def forget(self, descriptor: int) -> None:
        del self._readers[descriptor]
        self._poll.unregister(descriptor)

    def after(self, seconds: float, key: Hashable, callback: Callback) -> None:
        """Set a timer, in place of any other with this key."""
        serial = next(self._serials)
        self._timers[key] = serial, callback
        heapq.heappush(self._queue, (time.monotonic() + seconds, serial, key))
        if len(self._queue) > 2 * len(self._timers) + 64:  # most deadlines are cancelled
            self._queue = sorted(filter(self._is_live, self._queue))

    def is_set(self, key: Hashable) -> bool:
        return key in self._timers

    def cancel(self, key: Hashable) -> None:
        self._timers.pop(key, None)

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
            self._timers.pop(heapq.heappop(self._queue)[2])[1]()

    def _is_live(self, entry: tuple[float, int, Hashable]) -> bool:
        _, serial, key = entry
        return key in self._timers and self._timers[key][0] == serial

    def _next_due(self) -> float:
        while self._queue and not self._is_live(self._queue[0]):
            heapq.heappop(self._queue)
        return self._queue[0][0] if self._queue else float("inf")
