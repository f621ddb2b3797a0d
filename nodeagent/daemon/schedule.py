"""When each target is read again."""

import time

from nodeagent.advert.policy import until_next
from nodeagent.daemon.events import MountWatch, ProcessWatch
from nodeagent.model import OK, Reading
from nodeagent.probes.base import AnyTarget, Event
from nodeagent.runtime.loop import Loop, Timer
from nodeagent.survey import Survey
from nodeagent.system.mounts import lies_on

RETRY_UNSURE_AFTER = 10
# A process that has exited is often back soon, so it is looked for after these pauses.
LOOK_AGAIN_AFTER = (1, 2, 3, 3, 5, 10, 20, 40)


class Plan:
    """What will cause the next reading of one target."""

    def __init__(self, schedule: "Schedule", key: str) -> None:
        self.schedule, self.key = schedule, key
        self.due = Timer(schedule.loop, lambda: schedule.survey.request(key))
        self.process = ProcessWatch(schedule.loop, self._process_exited)
        self.early_looks: list[int] = []

    def _process_exited(self) -> None:
        self.early_looks = list(LOOK_AGAIN_AFTER)
        self.schedule.survey.request(self.key, outdated=True)


class Schedule:
    """Asks the survey for readings, by the clock and on events."""

    survey: Survey

    def __init__(self, loop: Loop, jitter: float) -> None:
        self.loop, self.jitter = loop, jitter
        self._plans: dict[str, Plan] = {}
        MountWatch(loop, self._mounts_changed)

    def follow(self, survey: Survey) -> None:
        self.survey = survey
        survey.request_all()

    def plan(self, target: AnyTarget, reading: Reading) -> None:
        plan = self._plans.get(target.key) or Plan(self, target.key)
        self._plans[target.key] = plan
        plan.process.follow(reading.watch)
        if reading.status == OK:
            plan.early_looks = []
            if target.probe.is_read_once:
                return
        interval = target.probe.interval(target, self.survey.config["agent"])
        wait = until_next(interval, time.monotonic(), self.jitter)
        if reading.unsure:
            wait = min(wait, RETRY_UNSURE_AFTER)
        elif plan.early_looks:
            wait = min(wait, plan.early_looks.pop(0))
        plan.due.start(wait)

    def happened(self, event: Event) -> None:
        for key, target in self.survey.targets.items():
            if event in target.probe.events:
                self.survey.request(key, outdated=True)

    def _mounts_changed(self, points: set[str]) -> None:
        for key, target in self.survey.targets.items():
            if any(lies_on(path, point) for path in target.probe.paths(target) for point in points):
                self.survey.request(key, outdated=True)
