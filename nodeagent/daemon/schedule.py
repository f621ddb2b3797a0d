"""When each target is read again."""

import time

from nodeagent.advert.policy import until_next
from nodeagent.daemon.events import MountWatch, ProcessWatches
from nodeagent.model import OK, Reading
from nodeagent.probes.base import Target
from nodeagent.runtime.loop import Loop
from nodeagent.survey import Survey

RETRY_UNSURE_AFTER = 10
# A process that has exited is often back soon, so it is looked for this long afterwards.
LOOK_AGAIN_AFTER = (1, 2, 3, 3, 5, 10, 20, 40)


class Schedule:
    survey: Survey

    def __init__(self, loop: Loop, watches: ProcessWatches, jitter: float) -> None:
        self.loop, self.watches, self.jitter = loop, watches, jitter
        self.mounts = MountWatch(loop, self._mounts_changed)
        self._looks: dict[str, list[int]] = {}

    def follow(self, survey: Survey) -> None:
        self.survey = survey
        cvmfs = survey.config["cvmfs"]
        self.mounts.follow(cvmfs["base"] if cvmfs["enabled"] else "")
        survey.request_all()

    def plan(self, target: Target, reading: Reading) -> None:
        key = target.key
        self.watches.set(key, reading.watch, lambda: self._process_exited(key))
        if reading.status == OK:
            self._looks.pop(key, None)
            if target.probe.once:
                return
        interval = target.settings["interval"]
        # Mount events tell of new repositories; this reading is only for the client's config.
        if key == "cvmfs:":
            interval = max(interval, self.survey.config["agent"]["interval"])
        wait = until_next(interval, time.monotonic(), self.jitter)
        if reading.unsure:
            wait = min(wait, RETRY_UNSURE_AFTER)
        elif self._looks.get(key):
            wait = min(wait, self._looks[key].pop(0))
        self.loop.after(wait, ("due", key), lambda: self.survey.request(key))

    def _process_exited(self, key: str) -> None:
        self._looks[key] = list(LOOK_AGAIN_AFTER)
        self.survey.request(key, outdated=True)

    def _mounts_changed(self, folders: set[str]) -> None:
        for key, target in list(self.survey.targets.items()):
            if key.startswith("cvmfs:") and (target.name in {"", *folders} or "" in folders):
                self.survey.request(key, outdated=True)
