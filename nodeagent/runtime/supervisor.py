"""Fork, deadline, kill, reap. On a hung mount a process outlives SIGKILL, so nothing waits."""

import json
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from nodeagent.model import FAILED, OK, STUCK, TIMEOUT, BadInput, Problem
from nodeagent.runtime.child import SLOW, Outcome, Task, process_name, work_through
from nodeagent.runtime.loop import Loop
from nodeagent.system import processes
from nodeagent.system.host import Host
from nodeagent.system.programs import ending

MAX_ANSWER_BYTES = 16 << 20
SECONDS_TO_DIE = 2


class Child:
    def __init__(self, tasks: list[Task], pid: int, pipe: int) -> None:
        self.task, *self.behind = tasks
        self.pid, self.pipe = pid, pipe
        self.started = 0.0
        self.is_first_task = True
        self.answer = bytearray()


class Children:
    """At most one process group for each key."""

    def __init__(self) -> None:
        self.loop = Loop()
        self._running: dict[str, Child] = {}  # by the key of each of its tasks
        self._killed: dict[str, tuple[int, float]] = {}  # by process name: group, and when

    def start(self, *tasks: Task) -> None:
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
            failed = Outcome(FAILED, f"cannot start a process: {error.strerror}", unsure=True)
            for task in free:
                self._report_soon(task, failed)

    def call(self, key: str, work: Callable[[], Any], timeout: float) -> Any:
        """Turn the loop until `work` has returned in a child. If it does not, a Problem."""
        outcomes: list[Outcome] = []
        try:
            self.start(Task(key, work, timeout, outcomes.append))
            while not outcomes:
                self.loop.turn()
        finally:
            self.cancel(key)
        status, detail, answer = outcomes[0][:3]
        if status != OK:
            kind = BadInput if answer == BadInput.exit_code else Problem
            raise kind(detail if answer else f"{key}: {detail}")
        return answer

    def cancel(self, *keys: str) -> None:
        orphans = []
        for key in keys:
            self.loop.cancel(("child", key))
            if child := self._running.get(key):
                orphans += [child.task, *child.behind]
                self._kill(child)
        for task in orphans:
            if task.key not in keys:
                self.start(task)

    def cancel_all(self) -> None:
        self.cancel(*self._running)

    def reap(self) -> None:
        for name in list(self._killed):
            self._lingers(name)

    def adopt_stuck(self, uid: int) -> None:
        """Count what earlier runs left hanging as ours, so that it does not pile up."""
        host = Host()
        for pid in processes.pids(host):
            with suppress(OSError, KeyError):  # it has ended
                if os.sched_getscheduler(pid) == os.SCHED_BATCH:  # far cheaper to ask than its name
                    status = processes.status(host, pid)
                    was_killed = int(status["SigPnd"][0], 16) >> (signal.SIGKILL - 1) & 1
                    if was_killed and status["State"][0] == "D" and int(status["Uid"][0]) == uid:
                        self._killed["".join(status["Name"])] = os.getpgid(pid), float("-inf")

    def _lingers(self, name: str) -> bool:
        if name not in self._killed:
            return False
        group = self._killed[name][0]
        with suppress(ChildProcessError):
            os.waitpid(group, os.WNOHANG)
        if processes.exists(-group):
            return True
        del self._killed[name]
        return False

    def _is_blocked(self, task: Task) -> bool:
        """A task whose last child is still there is tried again, or else reported as stuck."""
        if not self._lingers(process_name(task.key)):
            return False
        group, killed = self._killed[process_name(task.key)]
        dying = time.monotonic() - killed
        if dying < SECONDS_TO_DIE:
            self.loop.after(dying + 0.005, ("child", task.key), lambda: self.start(task))
        else:
            detail = f"process {group} hangs in the kernel and cannot be killed"
            self._report_soon(task, Outcome(STUCK, detail))
        return True

    def _report_soon(self, task: Task, outcome: Outcome) -> None:
        self.loop.after(0, ("child", task.key), lambda: task.done(outcome))

    def _fork(self, tasks: list[Task]) -> None:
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
        child = Child(tasks, pid, pipe)
        self._running.update((task.key, child) for task in tasks)
        self.loop.watch(pipe, lambda: self._read(child))
        self._begin_task(child)

    def _begin_task(self, child: Child) -> None:
        child.started = time.monotonic()
        if child.task.timeout:
            self.loop.after(child.task.timeout, child, lambda: self._time_out(child))
        if child.behind:
            self.loop.after(SLOW, (child, "slow"), lambda: self._release_the_rest(child))

    def _release_the_rest(self, child: Child) -> None:
        tasks, child.behind = child.behind, []
        for task in tasks:
            del self._running[task.key]
            self.start(task)

    def _read(self, child: Child) -> None:
        chunk = os.read(child.pipe, 65536)
        if not chunk:
            # Its exit status follows its pipe's end by a moment.
            self._close(child)
            self.loop.after(0.05, child, lambda: self._ended(child))
            return
        *line_ends, rest = chunk.split(b"\n")
        for end in line_ends:
            try:
                outcome = Outcome(*json.loads(child.answer + end))
            except (ValueError, TypeError):
                outcome = Outcome(FAILED, "gave a garbled answer")
            child.answer.clear()
            self._finish(child, outcome, goes_on=True)
            if child.pipe < 0:
                return
        child.answer += rest
        if len(child.answer) > MAX_ANSWER_BYTES:
            self._finish(child, Outcome(FAILED, f"answered with over {MAX_ANSWER_BYTES >> 20} MiB"))

    def _ended(self, child: Child) -> None:
        end = os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        code = 0 if not end else end.si_status * (1 if end.si_code == os.CLD_EXITED else -1)
        if code == 0 and not child.is_first_task:  # it stopped after a slow task
            self._kill(child)
            for task in (child.task, *child.behind):
                self.start(task)
            return
        # SIGKILL comes from the out-of-memory killer, or a person: not from the probe's subject.
        killed = code in (-signal.SIGKILL, -signal.SIGALRM)
        self._finish(child, Outcome(FAILED, f"crashed with {ending(code)}", unsure=killed))

    def _time_out(self, child: Child) -> None:
        starved = processes.was_starved(child.pid, child.task.timeout)
        detail = f"no answer in {child.task.timeout:g}s" + (": the node is overloaded" * starved)
        self._finish(child, Outcome(TIMEOUT, detail, unsure=starved))

    def _finish(self, child: Child, outcome: Outcome, goes_on: bool = False) -> None:
        task, seconds = child.task, time.monotonic() - child.started
        if goes_on and child.behind:
            del self._running[task.key]
            child.task, child.is_first_task = child.behind.pop(0), False
            self._begin_task(child)
        else:
            self.cancel(task.key)
        task.done(outcome._replace(seconds=seconds))

    def _kill(self, child: Child) -> None:
        for task in (child.task, *child.behind):
            del self._running[task.key]
        self.loop.cancel(child)
        self.loop.cancel((child, "slow"))
        self._close(child)
        # The leader is not reaped yet, so this group id is still its own.
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
        self._killed[process_name(child.task.key)] = child.pid, time.monotonic()
        self._lingers(process_name(child.task.key))  # its SIGCHLD may have come already

    def _close(self, child: Child) -> None:
        if child.pipe >= 0:
            self.loop.forget(child.pipe)
            os.close(child.pipe)
            child.pipe = -1
