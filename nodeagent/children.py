"""Fork, deadline, kill, reap. On a hung mount a process outlives SIGKILL, so nothing waits."""

import gc
import json
import os
import signal
import time
from binascii import crc32
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn, Optional

from nodeagent import processes
from nodeagent.host import Host
from nodeagent.loop import Loop
from nodeagent.model import FAILED, OK, STUCK, TIMEOUT, BadInput, Problem, Settings
from nodeagent.programs import ending

MAX_ANSWER_BYTES = 16 << 20
SECONDS_TO_DIE = 2
RESULT_PIPE, SHARED_FILE = 3, 4  # the descriptors that a child keeps
HANDLED_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGCHLD)


class Outcome(NamedTuple):
    status: str
    detail: str = ""
    answer: Any = None
    seconds: float = 0.0
    unsure: bool = False


class Child:
    def __init__(self, key: str, done: Callable[[Outcome], object], timeout: float) -> None:
        self.key, self.done, self.timeout = key, done, timeout
        self.started = time.monotonic()
        self.pid = self.pipe = 0
        self.answer = bytearray()


class Children:
    """At most one process group for each key."""

    def __init__(self) -> None:
        self.loop = Loop()
        self.running: dict[str, Child] = {}
        self._killed: dict[str, tuple[int, float]] = {}  # by process name: group, and when

    def start(
        self,
        key: str,
        work: Callable[[], Any],
        timeout: float,
        done: Callable[[Outcome], object],
        shared: Optional[int] = None,
    ) -> None:
        """Run `work` in a child; `done` gets its outcome from the loop. A timeout of 0 is none."""
        self.cancel(key)
        if self._lingers(process_name(key)):
            group, killed = self._killed[process_name(key)]
            dying = time.monotonic() - killed
            if dying < SECONDS_TO_DIE:
                again = partial(self.start, key, work, timeout, done, shared)
                self.loop.after(dying + 0.005, ("child", key), again)
            else:
                stuck = Outcome(STUCK, f"process {group} hangs in the kernel and cannot be killed")
                self.loop.after(0, ("child", key), lambda: done(stuck))
            return
        child = Child(key, done, timeout)
        try:
            self._fork(child, work, shared)
        except OSError as error:
            failed = Outcome(FAILED, f"cannot start a process: {error.strerror}", unsure=True)
            self.loop.after(0, ("child", key), lambda: done(failed))
            return
        self.running[key] = child
        self.loop.watch(child.pipe, lambda: self._read(child))
        if timeout:
            self.loop.after(timeout, ("child", key), lambda: self._time_out(child))

    def call(self, key: str, work: Callable[[], Any], timeout: float) -> Any:
        """Turn the loop until `work` has returned in a child. If it does not, a Problem."""
        outcomes: list[Outcome] = []
        try:
            self.start(key, work, timeout, outcomes.append)
            while not outcomes:
                self.loop.turn()
        finally:
            self.cancel(key)
        status, detail, answer = outcomes[0][:3]
        if status != OK:
            kind = BadInput if answer == BadInput.exit_code else Problem
            raise kind(detail if answer else f"{key}: {detail}")
        return answer

    def cancel(self, key: str) -> None:
        self.loop.cancel(("child", key))
        child = self.running.pop(key, None)
        if child:
            self._close(child)
            # The leader is not reaped yet, so this group id is still its own.
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
            self._killed[process_name(key)] = child.pid, time.monotonic()
            self._lingers(process_name(key))  # its SIGCHLD may have come already

    def cancel_all(self) -> None:
        for key in list(self.running):
            self.cancel(key)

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

    def _fork(self, child: Child, work: Callable[[], Any], shared: Optional[int]) -> None:
        child.pipe, answer_end = os.pipe()
        try:
            child.pid = os.fork()
            if child.pid == 0:
                _be_child(child, work, [answer_end] if shared is None else [answer_end, shared])
        except OSError:
            os.close(child.pipe)
            raise
        finally:
            os.close(answer_end)
        with suppress(OSError):
            os.setpgid(child.pid, child.pid)

    def _read(self, child: Child) -> None:
        chunk = os.read(child.pipe, 65536)
        child.answer += chunk
        if len(child.answer) > MAX_ANSWER_BYTES:
            self._finish(child, Outcome(FAILED, f"answered with over {MAX_ANSWER_BYTES >> 20} MiB"))
        elif chunk.endswith(b"\n"):
            try:
                outcome = Outcome(*json.loads(child.answer))
            except (ValueError, TypeError):
                outcome = Outcome(FAILED, "gave a garbled answer")
            self._finish(child, outcome)
        elif not chunk:
            # Its exit status follows its pipe's end by a moment.
            self._close(child)
            self.loop.after(0.05, ("child", child.key), lambda: self._crashed(child))

    def _crashed(self, child: Child) -> None:
        end = os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        code = 0 if not end else end.si_status * (1 if end.si_code == os.CLD_EXITED else -1)
        # SIGKILL comes from the out-of-memory killer, or a person: not from the probe's subject.
        killed = code in (-signal.SIGKILL, -signal.SIGALRM)
        self._finish(child, Outcome(FAILED, f"crashed with {ending(code)}", unsure=killed))

    def _time_out(self, child: Child) -> None:
        starved = _seconds_without_cpu(child.pid) > child.timeout / 2
        detail = f"no answer in {child.timeout:g}s" + (": the node is overloaded" * starved)
        self._finish(child, Outcome(TIMEOUT, detail, unsure=starved))

    def _finish(self, child: Child, outcome: Outcome) -> None:
        self.cancel(child.key)
        child.done(outcome._replace(seconds=time.monotonic() - child.started))

    def _close(self, child: Child) -> None:
        if child.pipe >= 0:
            self.loop.forget(child.pipe)
            os.close(child.pipe)
            child.pipe = -1


def process_name(key: str) -> str:
    return f"nodeag:{crc32(key.encode()):08x}"


def yield_to_jobs() -> None:
    """A batch process takes no processor from a job when it wakes. `adopt_stuck` looks for these."""
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def drop_root(user: Optional[Settings]) -> None:
    """Become what a job is: an ordinary user with no environment."""
    for name in list(os.environ):
        del os.environ[name]
    if user and os.geteuid() == 0:
        os.setgroups(user["groups"])
        os.setgid(user["gid"])
        os.setuid(user["uid"])


def _be_child(child: Child, work: Callable[[], Any], descriptors: list[int]) -> NoReturn:
    try:
        gc.disable()  # a collection would copy every page that the parent shares with us
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        for number in HANDLED_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        if child.timeout:
            signal.alarm(int(child.timeout) + 5)  # in case the parent is killed first
        _keep_only(descriptors)
        name = os.open("/proc/self/comm", os.O_WRONLY)
        os.write(name, process_name(child.key).encode())
        os.close(name)
        try:
            outcome = Outcome(OK, "", work())
        except Problem as problem:
            outcome = Outcome(FAILED, str(problem), problem.exit_code)
        except MemoryError:
            outcome = Outcome(FAILED, "out of memory", unsure=True)
        except Exception as error:
            outcome = Outcome(FAILED, f"{type(error).__name__}: {error}")
        unsent = memoryview(json.dumps(outcome).encode() + b"\n")
        while unsent:
            unsent = unsent[os.write(RESULT_PIPE, unsent) :]
    finally:
        os._exit(0)


def _keep_only(descriptors: list[int]) -> None:
    """A stuck child must not hold the parent's output, its lock or its working folder."""
    os.chdir("/")
    for place, descriptor in enumerate(descriptors, RESULT_PIPE):
        if descriptor != place:
            os.dup2(descriptor, place, inheritable=False)
    os.closerange(RESULT_PIPE + len(descriptors), max(map(int, os.listdir("/proc/self/fd"))) + 1)
    null = os.open(os.devnull, os.O_RDWR)
    for standard in range(3):
        os.dup2(null, standard)
    os.close(null)


def _seconds_without_cpu(pid: int) -> float:
    """How long a child and its programs were ready to run and got no processor."""
    host = Host()
    family = [str(pid), *host.text(f"/proc/{pid}/task/{pid}/children").split()]
    waits = (host.text(f"/proc/{member}/schedstat").split()[1:2] for member in family)
    return sum(int(wait[0]) for wait in waits if wait) / 1e9
