"""The forked side of a child: cut loose from the parent, work, answer in lines of JSON."""

import gc
import json
import os
import signal
import time
from binascii import crc32
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn, Optional

from nodeagent.model import FAILED, OK, Overloaded, Problem, Settings

RESULT_PIPE = 3  # the one descriptor that a child keeps
HANDLED_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGCHLD)
# After a task this slow, those behind it in the same child get children of their own.
SLOW = 0.5


class Outcome(NamedTuple):
    status: str
    detail: str = ""
    answer: Any = None
    seconds: float = 0.0
    unsure: bool = False


class Task(NamedTuple):
    key: str
    work: Callable[[], Any]  # runs in the child
    timeout: float  # 0 for none
    done: Callable[[Outcome], object]  # runs in the parent, from its loop


def process_name(key: str) -> str:
    return f"nodeag:{crc32(key.encode()):08x}"


def yield_to_jobs() -> None:
    """A batch process takes no processor from a job when it wakes. `adopt_stuck` looks for it."""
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


def work_through(tasks: list[Task], answer_end: int) -> NoReturn:
    try:
        _cut_loose(answer_end)
        name = os.open("/proc/self/comm", os.O_WRONLY)
        for task in tasks:
            os.write(name, process_name(task.key).encode())
            signal.alarm(int(task.timeout) + 5 if task.timeout else 0)  # in case the parent dies
            started = time.monotonic()
            unsent = memoryview(json.dumps(_attempt(task.work)).encode() + b"\n")
            while unsent:
                unsent = unsent[os.write(RESULT_PIPE, unsent) :]
            if time.monotonic() - started > SLOW / 2:  # the parent may have given the rest away
                break
    finally:
        os._exit(0)


def _attempt(work: Callable[[], Any]) -> Outcome:
    try:
        return Outcome(OK, "", work())
    except Problem as problem:
        is_unsure = isinstance(problem, Overloaded)
        return Outcome(FAILED, str(problem), problem.exit_code, unsure=is_unsure)
    except MemoryError:
        return Outcome(FAILED, "out of memory", unsure=True)
    except Exception as error:
        return Outcome(FAILED, f"{type(error).__name__}: {error}")


def _cut_loose(answer_end: int) -> None:
    """A stuck child must not hold the parent's output, its lock or its working folder."""
    gc.disable()  # a collection would copy every page that the parent shares with us
    os.setpgid(0, 0)
    signal.set_wakeup_fd(-1)
    for number in HANDLED_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    os.chdir("/")
    if answer_end != RESULT_PIPE:
        os.dup2(answer_end, RESULT_PIPE, inheritable=False)
    os.closerange(RESULT_PIPE + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    null = os.open(os.devnull, os.O_RDWR)
    for standard in range(3):
        os.dup2(null, standard)
    os.close(null)
