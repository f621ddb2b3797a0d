"""When each target is read again: at its interval, and at once when an event outdates it."""

import time

from nodeagent.advert.policy import until_next
from nodeagent.daemon.events import LinkWatch, MountChange, MountWatch, ProcessWatch
from nodeagent.daemon.file_watch import FileWatch, Sighting
from nodeagent.daemon.pacing import Budget, Rereader
from nodeagent.model import OK, Reading
from nodeagent.probes.base import AnyTarget, Event
from nodeagent.runtime.loop import Timer
from nodeagent.survey import Survey
from nodeagent.system.mounts import lies_on

# A probe that could not tell may have run the node out of memory, so its retries back off.
FIRST_RETRY, LONGEST_RETRY = 10, 1800
# A process that has exited is often back soon, so it is looked for after these pauses.
LOOK_AGAIN_AFTER = (1, 2, 3, 3, 5, 10, 20, 40)
# An RDMA port's state follows its network link's by a moment.
LINK_SETTLES_IN = 1
# Mounting again what an admin has just unmounted hangs the restart of autofs that comes next.
REST_AFTER_UNMOUNT = 30
AUTOFS_RESTARTS_IN = 5


class Plan:
    """What will cause the next reading of one target."""

    def __init__(self, schedule: "Schedule", key: str) -> None:
        self.due = Timer(schedule.loop, lambda: schedule.survey.request(key))
        self.process = ProcessWatch(schedule.loop, lambda: schedule.process_exited(key))
        self.early_looks: list[int] = []
        self.retry = 0.0  # the last pause after a reading that could not tell
        self.due_at = 0.0
        self.rests_until = 0.0  # till then neither the interval nor a file or a process prompts it

    def read_in(self, seconds: float) -> None:
        now = time.monotonic()
        self.due_at = max(now + seconds, self.rests_until)
        self.due.start(self.due_at - now)


class Schedule:
    """Asks the survey for readings."""

    def __init__(self, survey: Survey, jitter: float) -> None:
        self.survey, self.loop, self.jitter = survey, survey.supervisor.loop, jitter
        self._plans: dict[str, Plan] = {}
        self._for_paths = Rereader(survey, Budget(share=0.005, burst=1))
        self._for_others = Rereader(survey, Budget(share=0.001, burst=0.2))
        self._files = FileWatch(survey.supervisor, self._for_paths.request)
        self._link_settled = Timer(self.loop, lambda: self.happened("link change"))
        self._mounts = MountWatch(self.loop, self._mounts_changed)
        self._files.heeded = self._awake
        LinkWatch(self.loop, self._link_changed)

    def follow_config(self) -> None:
        self._files.user = self.survey.config["loaded"]["user"]
        dropped = self._plans.keys() - self.survey.targets.keys()
        self._files.drop(dropped)
        for plan in map(self._plans.pop, dropped):
            plan.due.cancel()
            plan.process.follow(0)
        self.survey.request_all()

    def plan(self, target: AnyTarget, reading: Reading) -> None:
        plan = self._plans.get(target.key) or Plan(self, target.key)
        self._plans[target.key] = plan
        plan.process.follow(reading.watch)
        others = target.probe.share(target, reading)
        for key in self._not_resting({f"{target.probe.name}:{name}" for name in others}):
            self.survey.request(key, outdated=True)
        if not reading.has_hung:  # else the child that sets the watches would hang as well
            seen = Sighting(reading.status == OK, time.time() - reading.seconds)
            self._files.follow(target.key, reading.paths, seen)
        if reading.status == OK:
            plan.early_looks = []
            if target.probe.is_read_once:
                return
        interval = target.probe.interval(target, self.survey.config["agent"])
        wait = until_next(interval, time.monotonic(), self.jitter)
        wait = min(wait, reading.due_in or wait)
        if reading.unsure and plan.retry and plan.due.is_set:  # an event caused it, not the retry
            return
        if reading.unsure:
            wait = min(2 * plan.retry, LONGEST_RETRY) or min(interval, FIRST_RETRY)
        elif plan.early_looks:
            wait = min(wait, plan.early_looks.pop(0))
        plan.retry = wait if reading.unsure else 0
        plan.read_in(wait)

    def happened(self, event: Event) -> None:
        targets = self.survey.targets.values()
        self._for_others.request(target.key for target in targets if event in target.probe.events)

    def process_exited(self, key: str) -> None:
        """If it served a mount, all that lies on the mount has gone with it."""
        if self._awake({key}) and (target := self.survey.targets.get(key)):
            self._plans[key].early_looks = list(LOOK_AGAIN_AFTER)
            self.survey.request(key, outdated=True)
            self._reread(self._below(set(target.probe.paths(target))), but=key)

    def _link_changed(self) -> None:
        if not self._link_settled.is_set:
            self._link_settled.start(LINK_SETTLES_IN)
        self.happened("link change")

    def _mounts_changed(self, change: MountChange) -> None:
        released, unserved, others = map(self._below, change)
        if released or unserved or others:
            self.survey.forget_mounts()
        for key in released & self._plans.keys():
            plan = self._plans[key]
            if plan.early_looks:  # its process has crashed, and the unmount makes way for a new one
                others.add(key)
            else:
                plan.process.follow(0)
                plan.rests_until = time.monotonic() + REST_AFTER_UNMOUNT
                is_outdated = self._for_paths.withdraw(key)
                plan.read_in(0 if is_outdated else plan.due_at - time.monotonic())
        for key in unserved & self._plans.keys():
            self._plans[key].rests_until = time.monotonic() + AUTOFS_RESTARTS_IN
            self._plans[key].read_in(0)
        for key in others & self._plans.keys():
            self._plans[key].rests_until = 0
        self._reread(others)

    def _awake(self, keys: set[str]) -> set[str]:
        """Those for which an event is more than a side effect of a clean unmount."""
        self._mounts.catch_up()
        return self._not_resting(keys)

    def _not_resting(self, keys: set[str]) -> set[str]:
        now = time.monotonic()
        return {key for key in keys if key not in self._plans or self._plans[key].rests_until < now}

    def _below(self, points: set[str]) -> set[str]:
        if not points:
            return set()
        return self._files.passing_through(points) | {
            key
            for key, target in self.survey.targets.items()
            if any(lies_on(path, point) for path in target.probe.paths(target) for point in points)
        }

    def _reread(self, keys: set[str], but: str = "") -> None:
        self._files.drop(keys)  # their watches are on what was mounted there before
        self._for_paths.request(keys - {but})
