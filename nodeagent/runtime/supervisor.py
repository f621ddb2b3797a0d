"""Fork, time and kill children. On a hung mount a process outlives SIGKILL, so nothing waits."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Optional, cast

from nodeagent.model import FAILED, OK, STUCK, TIMEOUT, BadInput, Problem
from nodeagent.runtime.child import SLOW, decode, work_through
from nodeagent.runtime.loop import Callback, Loop, Timer
from nodeagent.runtime.task import Answer, Outcome, Task
from nodeagent.system import processes
from nodeagent.system.host import Host
from nodeagent.system.programs import ending

MAX_ANSWER_BYTES = 16 << 20
SECONDS_TO_DIE = 2
# Such as root and condor, who may read a target in place of the probe user. No job runs as one.
SYSTEM_USERS = range(1000)


class Worker:
    """The parent's record of a child that runs."""

    def __init__(self, tasks: list[Task[Any]], pid: int, pipe: int) -> None:
        self.task, *self.behind = tasks
        self.pid, self.pipe = pid, pipe
        self.started = 0.0
        self.answer = bytearray()
        self.timers: list[Timer] = []

    def cancel_timers(self) -> None:
        while self.timers:
            self.timers.pop().cancel()


class Killed(NamedTuple):
    """A child that was sent SIGKILL, with all that it had started. They may not be gone yet."""

    group: int
    when: float
    descendants: list[int] = []


class Supervisor:
    """Runs tasks in children, and starts none while processes of its last run are left."""

    def __init__(self) -> None:
        self.loop = Loop()
        self._running: dict[str, Worker] = {}  # by the key of each of its tasks
        self._deferred: dict[str, Timer] = {}  # tasks that have no child yet, or will get none
        self._killed: dict[int, Killed] = {}  # by their task's tag

    def start(self, *tasks: Task[Any]) -> None:
        """Run tasks one after another in one child, since a fork costs more than most of them.

        Each has its own deadline. If one is slow or crashes, the rest each get their own child.
        """
        for task in tasks:
            self.cancel(task.key)
        free = [task for task in tasks if not self._is_blocked(task)]
        try:
            if free:
                self._fork(free)
        except OSError as error:
            detail = f"cannot start a process: {error.strerror}"
            for task in free:
                self._report_soon(task, Outcome(FAILED, detail, unsure=True))

    def call(
        self,
        key: str,
        work: Callable[[], Answer],
        timeout: float,
        record: Optional[type[Answer]] = None,
    ) -> Answer:
        """Turn the loop until `work` has returned in a child. Raises Problem if it does not."""
        outcomes: list[Outcome[Answer]] = []
        try:
            self.start(Task(key, work, timeout, outcomes.append, record))
            while not outcomes:
                self.loop.turn()
        finally:
            self.cancel(key)
        (outcome,) = outcomes
        if outcome.status != OK:
            kind = BadInput if outcome.exit_code == BadInput.exit_code else Problem
            raise kind(outcome.detail if outcome.exit_code else f"{key}: {outcome.detail}")
        return cast(Answer, outcome.answer)

    def cancel(self, *keys: str) -> None:
        """Stop these tasks. Others that shared a child with them start again."""
        interrupted = []
        for key in keys:
            if timer := self._deferred.pop(key, None):
                timer.cancel()
            if worker := self._running.get(key):
                interrupted += [worker.task, *worker.behind]
                self._kill(worker)
        for task in interrupted:
            if task.key not in keys:
                self.start(task)

    def cancel_all(self) -> None:
        self.cancel(*self._running)

    def reap(self) -> None:
        for tag in list(self._killed):
            self._survivor(tag)

    def adopt_stuck(self, uid: int) -> None:
        """Count the probes that earlier runs left hanging as ours, so that they do not pile up."""
        for pid, process in processes.left_hanging():
            if process.uid in (uid, *SYSTEM_USERS) and (tag := processes.tag_of(pid)):
                with suppress(OSError):  # it has ended
                    self._killed[tag] = Killed(os.getpgid(pid), float("-inf"))

    def _survivor(self, tag: int) -> int:
        """A process or group that is left of the task with this tag, or 0."""
        if tag not in self._killed:
            return 0
        killed = self._killed[tag]
        with suppress(ChildProcessError):
            os.waitpid(killed.group, os.WNOHANG)
        if processes.exists(-killed.group):
            return killed.group
        for pid in killed.descendants:
            process = processes.describe(Host(), pid)
            if process and process.state != "Z" and processes.tag_of(pid) == tag:
                return pid
        del self._killed[tag]
        return 0

    def _is_blocked(self, task: Task[Any]) -> bool:
        """Whether the task's last run is still there. Then it waits, or is reported as stuck."""
        if not (survivor := self._survivor(task.tag)):
            return False
        dying = time.monotonic() - self._killed[task.tag].when
        if dying < SECONDS_TO_DIE:
            self._defer(task, dying + 0.005, lambda: self.start(task))
        else:
            detail = f"process {survivor} hangs in the kernel and cannot be killed"
            self._report_soon(task, Outcome(STUCK, detail))
        return True

    def _defer(self, task: Task[Any], seconds: float, callback: Callback) -> None:
        self._deferred[task.key] = self.loop.after(seconds, callback)

    def _report_soon(self, task: Task[Answer], outcome: Outcome[Answer]) -> None:
        """From the loop, so that `done` never runs inside the call to `start`."""
        self._defer(task, 0, lambda: task.done(outcome))

    def _fork(self, tasks: list[Task[Any]]) -> None:
        pipe, answer_end = os.pipe()
        try:
            pid = os.fork()
            if pid == 0:
                work_through(tasks, answer_end)
        except OSError:
            os.close(pipe)
            raise
        finally:
            os.close(answer_end)
        with suppress(OSError):
            os.setpgid(pid, pid)
        worker = Worker(tasks, pid, pipe)
        self._running.update((task.key, worker) for task in tasks)
        self.loop.watch(pipe, lambda: self._read(worker))
        self._begin_task(worker)

    def _begin_task(self, worker: Worker) -> None:
        worker.cancel_timers()
        worker.started = time.monotonic()
        if timeout := worker.task.timeout:
            worker.timers.append(self.loop.after(timeout, lambda: self._time_out(worker)))
        if worker.behind:
            worker.timers.append(self.loop.after(SLOW, lambda: self._release_the_rest(worker)))

    def _release_the_rest(self, worker: Worker) -> None:
        tasks, worker.behind = worker.behind, []
        for task in tasks:
            del self._running[task.key]
            self.start(task)

    def _read(self, worker: Worker) -> None:
        chunk = os.read(worker.pipe, 65536)
        if not chunk:
            # The child has ended, but its exit status comes a moment after its pipe closes.
            self._close(worker)
            worker.cancel_timers()
            worker.timers.append(self.loop.after(0.05, lambda: self._ended(worker)))
            return
        *line_ends, rest = chunk.split(b"\n")
        for end in line_ends:
            outcome = decode(bytes(worker.answer + end), worker.task)
            worker.answer.clear()
            self._finish(worker, outcome, goes_on=not outcome.is_last)
            if worker.pipe < 0:
                return
        worker.answer += rest
        if len(worker.answer) > MAX_ANSWER_BYTES:
            detail = f"answered with over {MAX_ANSWER_BYTES >> 20} MiB"
            self._finish(worker, Outcome(FAILED, detail))

    def _ended(self, worker: Worker) -> None:
        end = os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        code = 0 if not end else end.si_status * (1 if end.si_code == os.CLD_EXITED else -1)
        # SIGKILL comes from the out-of-memory killer, or a person: not from the probe's subject.
        killed = code in (-signal.SIGKILL, -signal.SIGALRM)
        self._finish(worker, Outcome(FAILED, f"crashed with {ending(code)}", unsure=killed))

    def _time_out(self, worker: Worker) -> None:
        starved = processes.was_starved(worker.pid, worker.task.timeout)
        detail = f"no answer in {worker.task.timeout:g}s"
        if starved:
            detail += ": the node is overloaded"
        self._finish(worker, Outcome(TIMEOUT, detail, unsure=starved))

    def _finish(self, worker: Worker, outcome: Outcome[Any], goes_on: bool = False) -> None:
        task, outcome.seconds = worker.task, time.monotonic() - worker.started
        if goes_on and worker.behind:
            del self._running[task.key]
            worker.task = worker.behind.pop(0)
            self._begin_task(worker)
        else:
            self.cancel(task.key)
        task.done(outcome)

    def _kill(self, worker: Worker) -> None:
        for task in (worker.task, *worker.behind):
            del self._running[task.key]
        worker.cancel_timers()
        self._close(worker)
        descendants = _kill_descendants(worker.pid)
        # The child is not reaped yet, so no other process can have taken its group's id.
        with suppress(OSError):
            os.killpg(worker.pid, signal.SIGKILL)
        self._killed[worker.task.tag] = Killed(worker.pid, time.monotonic(), descendants)
        self._survivor(worker.task.tag)  # reaps it, in case its SIGCHLD has come already

    def _close(self, worker: Worker) -> None:
        if worker.pipe >= 0:
            self.loop.forget(worker.pipe)
            os.close(worker.pipe)
            worker.pipe = -1


def _kill_descendants(pid: int) -> list[int]:
    """Programs such as `timeout` leave the process group. Repeated, as they may fork meanwhile."""
    killed: set[int] = set()
    for _ in range(20):
        found = set(processes.descendants(pid)) - killed
        if not found:
            break
        for descendant in found:
            with suppress(OSError):
                os.kill(descendant, signal.SIGKILL)
        killed |= found
    return sorted(killed)
