import errno
import os
import resource
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from nodeagent.daemon.events import ProcessWatch
from nodeagent.runtime import child
from nodeagent.runtime.loop import Loop
from nodeagent.runtime.supervisor import Supervisor
from nodeagent.runtime.task import Task
from nodeagent.settings import DEFAULT_USER
from nodeagent.system import programs
from tests.support import PROJECT, require


def outcome_of(work, timeout=20):
    family, outcomes = Supervisor(), []
    family.start(Task("test", work, timeout, outcomes.append))
    while not outcomes:
        family.loop.turn()
    return outcomes[0]


def test_an_answer_has_a_size_limit():
    assert outcome_of(lambda: "x" * 500_000).answer == "x" * 500_000
    assert "over 16 MiB" in outcome_of(lambda: "x" * (17 << 20)).detail


def test_an_exception_is_a_failure_with_its_cause():
    outcome = outcome_of(lambda: 1 / 0)
    assert (outcome.status, outcome.detail) == ("failed", "ZeroDivisionError: division by zero")


def test_a_child_that_sleeps_is_at_fault():
    outcome = outcome_of(lambda: time.sleep(60), timeout=2)
    assert (outcome.status, outcome.unsure) == ("timeout", False)


@pytest.mark.parametrize("runs_a_program", [False, True])
def test_a_child_that_gets_no_processor_could_not_tell(runs_a_program):
    core = {min(os.sched_getaffinity(0))}
    spin = [sys.executable, "-c", "while True: pass"]
    rivals = [
        subprocess.Popen(spin, preexec_fn=lambda: os.sched_setaffinity(0, core)) for _ in range(5)
    ]

    def work():
        os.sched_setaffinity(0, core)
        if runs_a_program:  # under a deadline of its own, as a container is
            return programs.run(spin, {}, timeout=2)
        while True:
            pass

    try:
        outcome = outcome_of(work, timeout=20 if runs_a_program else 2)
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()
    assert outcome.unsure
    assert outcome.detail.endswith("no answer in 2s: the node is overloaded")


def test_a_failed_fork_could_not_tell_and_leaks_nothing(monkeypatch):
    def fork():
        raise BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")

    monkeypatch.setattr(os, "fork", fork)
    descriptors = os.listdir("/proc/self/fd")
    assert outcome_of(int).unsure
    assert os.listdir("/proc/self/fd") == descriptors


def in_one_child(*works, cancel=()):
    """The outcomes by position, in the order in which they came."""
    family, outcomes = Supervisor(), {}
    family.start(
        *(
            Task(str(at), work, 2, partial(outcomes.__setitem__, at))
            for at, work in enumerate(works)
        )
    )
    family.cancel(*cancel)
    while len(outcomes) < len(works) - len(cancel):
        family.loop.turn()
    return outcomes


@pytest.mark.parametrize("has_pidfds", [True, False])
def test_the_exit_of_a_watched_process_is_reported_once(monkeypatch, has_pidfds):
    if not has_pidfds:
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    loop, exits = Loop(), []
    process = subprocess.Popen(["sleep", "60"])
    watch = ProcessWatch(loop, lambda: exits.append(process.returncode))
    loop.after(0.1, lambda: (process.kill(), process.wait()))
    end = loop.after(1.5, int)  # past the first look of a watch that has no pidfd
    while end.is_set:
        watch.follow(process.pid)
        loop.turn()
    assert exits == [-9]


def test_a_probe_is_the_first_to_go_when_memory_runs_out():
    def score():
        child.yield_to_jobs()
        return int(Path("/proc/self/oom_score_adj").read_text())

    assert outcome_of(score).answer == 1000


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [(DEFAULT_USER, 5000, child.MOST_PROBE_TASKS), (DEFAULT_USER, 900, 900), ("alice", 5000, 5000)],
)
def test_the_probe_user_cannot_take_all_tasks_of_the_unit(name, before, after):
    require(os.geteuid() == 0, "needs root, to become another user")

    def limit():
        resource.setrlimit(resource.RLIMIT_NPROC, (before, before))
        child.drop_root({"name": name, "uid": 65534, "gid": 65534, "groups": []})
        return resource.getrlimit(resource.RLIMIT_NPROC)

    assert outcome_of(limit).answer == [after, after]
    unit = (PROJECT / "systemd/nodeagent.service").read_text()
    assert int(unit.partition("TasksMax=")[2].split()[0]) > child.MOST_PROBE_TASKS


def test_quick_tasks_share_a_child():
    assert len({outcome.answer for outcome in in_one_child(*[os.getpid] * 3).values()}) == 1


@pytest.mark.parametrize(
    ("trouble", "status"),
    [
        (lambda: time.sleep(60), "timeout"),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), "failed"),
        (lambda: time.sleep(0.3), "ok"),
        (lambda: time.sleep(1), "ok"),
    ],
)
def test_trouble_in_a_shared_child_is_that_tasks_alone(trouble, status):
    outcomes = in_one_child(lambda: 0, trouble, lambda: 2, lambda: 3)
    assert [outcomes[at].answer for at in (0, 2, 3)] == [0, 2, 3]
    assert outcomes[1].status == status
    assert status != "timeout" or list(outcomes)[-1] == 1  # the others did not wait for it


def test_cancelling_one_task_leaves_the_others():
    outcomes = in_one_child(lambda: 0, lambda: 1, lambda: 2, cancel=["1"])
    assert {at: outcome.answer for at, outcome in outcomes.items()} == {0: 0, 2: 2}
