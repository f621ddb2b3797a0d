"""A job that fails quickly may be the first sign of a fault that raises no other event."""

from functools import partial

from nodeagent.daemon.pacing import Budget, Rereader
from nodeagent.model import OK
from nodeagent.outputs.base import AnyOutput
from nodeagent.runtime.task import Outcome, Task
from nodeagent.survey import Survey

# One user's broken jobs can fail many times a second for hours. The true cost of the readings is
# about twice what the budget counts, and has to stay under a hundredth of a core.
SHARE_OF_A_CORE, BURST = 0.0025, 1.0
RETRY_AFTER = 60


class FailedJobs:
    """Keeps a child on each scheduler's job log. At a failure, all that can be lost is read."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self.supervisor = survey, survey.supervisor
        self._rereader = Rereader(survey, Budget(SHARE_OF_A_CORE, BURST))
        self._logs: dict[str, AnyOutput] = {}

    def follow(self, output: AnyOutput, logs: list[str]) -> None:
        for log in [log for log, owner in self._logs.items() if owner is output]:
            if log not in logs:
                del self._logs[log]
                self.supervisor.cancel(log)
        for log in logs:
            if log not in self._logs:
                self._logs[log] = output
                self._await(log)

    def _await(self, log: str) -> None:
        if output := self._logs.get(log):
            work = partial(output.await_failed_job, log, self.survey.config["loaded"]["user"])
            self.supervisor.start(Task(log, work, 0, partial(self._ended, log)))

    def _ended(self, log: str, outcome: Outcome[None]) -> None:
        if outcome.status == OK:
            # No child is needed until the readings start: they cover all failures up to then.
            self._rereader.request(self.survey.claiming(), partial(self._await, log))
        else:
            self.supervisor.loop.after(RETRY_AFTER, partial(self._await, log))
