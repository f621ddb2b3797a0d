"""The forked side of a child: cut loose from the parent, work, answer in lines of JSON."""

import gc
import json
import os
import resource
import signal
import time
from contextlib import suppress
from typing import Any, NoReturn, Optional

from nodeagent.model import FAILED, OK, Overloaded, Problem
from nodeagent.runtime.task import Outcome, Task
from nodeagent.settings import DEFAULT_USER, User
from nodeagent.system import processes

RESULT_PIPE = 3  # the child's end of it
HANDLED_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGCHLD)
# After a task this slow, those behind it in the same child get children of their own.
SLOW = 0.5
# Below the unit's TasksMax, so that beside a runaway probe the daemon can still fork and publish.
MOST_PROBE_TASKS = 3584


def yield_to_jobs() -> None:
    """Under SCHED_BATCH a process that wakes up does not push a job off its processor.

    When memory runs out, it and all that it starts are killed before a job or the daemon is.
    """
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    with suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
        file.write(b"1000")


def adopt_orphans() -> None:
    """So that the supervisor finds all that a program starts. Call it before root is dropped."""
    from nodeagent.system import libc

    libc.become_subreaper()


def drop_root(user: Optional[User]) -> None:
    """Become what a job is: an ordinary user with no environment."""
    for name in list(os.environ):
        del os.environ[name]
    if user and os.geteuid() == 0:
        if user["name"] == DEFAULT_USER:  # the limit would count another user's jobs too
            most = resource.getrlimit(resource.RLIMIT_NPROC)[0]
            if not 0 <= most < MOST_PROBE_TASKS:
                resource.setrlimit(resource.RLIMIT_NPROC, (MOST_PROBE_TASKS, MOST_PROBE_TASKS))
        os.setgroups(user["groups"])
        os.setgid(user["gid"])
        os.setuid(user["uid"])


def work_through(tasks: list[Task[Any]], answer_end: int) -> NoReturn:
    try:
        _cut_loose(answer_end, tasks[0].keeps)
        name = os.open("/proc/self/comm", os.O_WRONLY)
        for task in tasks:
            os.write(name, f"nodeag:{task.key}".encode(errors="replace")[:15])
            processes.set_tag(task.tag)
            signal.alarm(int(task.timeout) + 5 if task.timeout else 0)  # in case the parent dies
            started, used = time.monotonic(), _cpu_seconds()
            outcome = _attempt(task)
            outcome.cpu_seconds = _cpu_seconds() - used
            # After a slow task the parent may have given the remaining ones to other children.
            has_leftovers = _has_children()
            outcome.is_last = has_leftovers or time.monotonic() - started > SLOW / 2
            unsent = memoryview(_encode(outcome))
            while unsent:
                unsent = unsent[os.write(RESULT_PIPE, unsent) :]
            if has_leftovers:  # the parent finds them through us, and kills us all
                time.sleep(task.timeout + 5)
            if outcome.is_last:
                break
    finally:
        os._exit(0)


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _encode(outcome: Outcome[Any]) -> bytes:
    fields = {name: value for name, value in vars(outcome).items() if name != "seconds"}
    return json.dumps(fields).encode() + b"\n"


def decode(line: bytes, task: Task[Any]) -> Outcome[Any]:
    """In the parent: the outcome that a child wrote."""
    try:
        outcome: Outcome[Any] = Outcome(**json.loads(line))
        if task.record and outcome.answer is not None:
            outcome.answer = task.record(**outcome.answer)
    except (ValueError, TypeError):
        return Outcome(FAILED, "gave a garbled answer")
    return outcome


def _attempt(task: Task[Any]) -> Outcome[Any]:
    try:
        answer = task.work()
        return Outcome(OK, answer=answer._asdict() if task.record else answer)
    except Problem as problem:
        is_unsure = isinstance(problem, Overloaded)
        return Outcome(FAILED, str(problem), unsure=is_unsure, exit_code=problem.exit_code)
    except MemoryError:
        return Outcome(FAILED, "out of memory", unsure=True)
    except Exception as error:
        return Outcome(FAILED, f"{type(error).__name__}: {error}")


def _cut_loose(answer_end: int, keeps: int) -> None:
    """A stuck child must not hold the parent's output, its lock or its working folder."""
    gc.disable()  # a collection would copy every page that the parent shares with us
    os.setpgid(0, 0)
    signal.set_wakeup_fd(-1)
    for number in HANDLED_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    os.chdir("/")
    if answer_end != RESULT_PIPE:
        os.dup2(answer_end, RESULT_PIPE, inheritable=False)
    os.closerange(RESULT_PIPE + 1, keeps)
    os.closerange(max(RESULT_PIPE, keeps) + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    null = os.open(os.devnull, os.O_RDWR)
    for standard in range(3):
        os.dup2(null, standard)
    os.close(null)
