"""Learn at once when a file, or a folder or link on the way to it, is changed or replaced."""

import os
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Optional, TypedDict

from nodeagent.daemon.pacing import Budget
from nodeagent.runtime.child import drop_root
from nodeagent.runtime.loop import Timer
from nodeagent.runtime.supervisor import Supervisor
from nodeagent.runtime.task import Outcome, Task
from nodeagent.settings import User
from nodeagent.system import inotify
from nodeagent.system.host import Host
from nodeagent.text import log

IN_FOLDER = inotify.CREATE | inotify.DELETE | inotify.MOVED_FROM | inotify.MOVED_TO | inotify.ATTRIB
SET_WITHIN = 30
CLOCK_TICK = 0.02  # files are stamped by a coarse clock


class Step(TypedDict):
    """One file on the way to a path, and the watch that reports on it."""

    path: str
    watch: int  # 0 if none could be set
    name: str  # in the watched folder; "" if the file itself is watched


class Route(TypedDict):
    """What was found when the watches for some paths were set."""

    steps: list[Step]
    is_whole: bool  # every path was there
    changed_at: float  # the latest change of one of them, by the wall clock


class Sighting(NamedTuple):
    """What a reading found at some paths, before they were watched."""

    is_sound: bool
    time: float  # by the wall clock, when it began


class Interest(NamedTuple):
    """The paths that are watched for one key."""

    paths: list[str]
    steps: list[Step] = []


def set_watches(descriptor: int, paths: list[str], user: Optional[User]) -> Route:
    """In a child, since the lookups can hang. The descriptor is shared with the daemon."""
    drop_root(user)
    steps: list[Step] = []

    def add(path: str, watched: str, name: str, mask: int) -> None:
        steps.append(Step(path=path, watch=0, name=name))
        with suppress(OSError):  # it is missing or unreadable, or the kernel's limit is reached
            steps[-1]["watch"] = inotify.add(descriptor, watched, mask)

    host = Host()
    for path in paths:
        for step, _ in host.steps(path):
            folder, name = os.path.split(step)
            if name:
                add(step, folder, name, IN_FOLDER)
        if (found := host.stat(path)) and stat.S_ISREG(found.st_mode):
            add(path, path, "", inotify.CLOSE_WRITE)
    files = list(filter(None, map(host.stat, paths)))
    changed_at = max((file.st_ctime for file in files), default=0)
    return Route(steps=steps, is_whole=len(files) == len(paths), changed_at=changed_at)


class FileWatch:
    """Reports the keys whose paths have changed. A key's watches end with the report."""

    def __init__(self, supervisor: Supervisor, on_change: Callable[[set[str]], object]) -> None:
        self.supervisor, self.loop, self.on_change = supervisor, supervisor.loop, on_change
        self.heeded: Callable[[set[str]], set[str]] = set  # which keys' events are to be reported
        self.user: Optional[User] = None
        self._interests: dict[str, Interest] = {}
        self._keys: dict[int, dict[str, set[str]]] = {}  # by watch, then by name
        self._unset: dict[str, Task[Route]] = {}
        self._being_set: set[str] = set()
        self._unclaimed: set[tuple[int, str]] = set()  # events of watches that a child just set
        self._remounted: set[str] = set()  # likewise, the mount points that changed meanwhile
        self._start_soon = Timer(self.loop, self._start)
        self._budget = Budget(share=0.001, burst=0.1)  # a folder such as /tmp can be very busy
        self._descriptor: Optional[int] = None
        try:
            self._descriptor = inotify.create()
        except OSError as error:
            log(f"files are checked by interval only: inotify: {error.strerror}")
        self._listen()

    def follow(self, key: str, paths: list[str], seen: Optional[Sighting] = None) -> None:
        """With `seen`, a change between that and the setting of the watches is reported too."""
        if self._descriptor is None or paths == self._interests.get(key, Interest([])).paths:
            return
        self._interests[key] = Interest(paths)
        work = partial(set_watches, self._descriptor, paths, self.user)
        done = partial(self._set, key, paths, seen)
        self._unset[key] = Task(f"watch {key}", work, SET_WITHIN, done, keeps=self._descriptor)
        self._being_set.add(key)
        self._start_soon.start(0.02)  # those of one round share a child

    def passing_through(self, folders: set[str]) -> set[str]:
        """The keys whose paths lead through one of these. Others are reported once it is known."""
        if self._being_set:
            self._remounted |= folders
        return {
            key
            for key, interest in self._interests.items()
            if any(step["path"] in folders for step in interest.steps)
        }

    def drop(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._interests.pop(key, None)

    def _start(self) -> None:
        tasks, self._unset = self._unset, {}
        self.supervisor.start(*tasks.values())

    def _set(
        self, key: str, paths: list[str], seen: Optional[Sighting], outcome: Outcome[Route]
    ) -> None:
        route = outcome.answer
        if key not in self._unset:
            self._being_set.discard(key)
        if key in self._interests and self._interests[key].paths == paths:
            self._interests[key] = Interest(paths, route["steps"]) if route else Interest([])
        for step in route["steps"] if route else ():
            self._keys.setdefault(step["watch"], {}).setdefault(step["name"], set()).add(key)
        if route and any(
            (step["watch"], step["name"]) in self._unclaimed or step["path"] in self._remounted
            for step in route["steps"]
        ):
            self._report({key})
        elif route and seen and paths:
            is_touched = route["changed_at"] > seen.time - CLOCK_TICK
            if is_touched or route["is_whole"] != seen.is_sound:
                self.on_change({key})  # the watches are new, and so they stay
        if not self._being_set:  # else a child may have just been given one of the unused watches
            self._unclaimed.clear()
            self._remounted.clear()
            self._remove_unused()

    def _remove_unused(self) -> None:
        before, self._keys = self._keys, {}
        for key, interest in self._interests.items():
            for step in interest.steps:
                self._keys.setdefault(step["watch"], {}).setdefault(step["name"], set()).add(key)
        for watch in before.keys() - self._keys.keys():
            with suppress(OSError):  # its file is gone
                inotify.remove(self._descriptor or 0, watch)

    def _listen(self) -> None:
        if self._descriptor is not None:
            self.loop.watch(self._descriptor, partial(self._read, self._descriptor))

    def _read(self, descriptor: int) -> None:
        began, changed = time.process_time(), set[str]()
        for event in inotify.read(descriptor):
            names = self._keys.get(event.watch, {})
            if event.mask & inotify.OVERFLOW:
                changed.update(self._interests)
            elif event.mask & inotify.WATCH_ENDED:  # the file is deleted or unmounted
                changed.update(*names.values())
            else:
                changed.update(names.get(event.name, ()))
            if self._being_set and len(self._unclaimed) < 10_000:
                self._unclaimed.add((event.watch, event.name))
        if changed := changed and self.heeded(changed):
            self._report(changed)
        if pause := self._budget.spend(time.process_time() - began):
            self.loop.forget(descriptor)
            self.loop.after(pause, self._listen)

    def _report(self, keys: set[str]) -> None:
        self.drop(keys)
        self.on_change(keys)
