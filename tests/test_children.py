import errno
import os
import subprocess
import sys
import time

from nodeagent import children


def outcome_of(work, timeout=20):
    family, outcomes = children.Children(), []
    family.start("test", work, timeout, outcomes.append)
    while not outcomes:
        family.loop.turn()
    return outcomes[0]


def test_an_answer_has_a_size_limit():
    assert outcome_of(lambda: "x" * 500_000).answer == "x" * 500_000
    assert "over 16 MiB" in outcome_of(lambda: "x" * (17 << 20)).detail


def test_an_exception_is_a_failure_with_its_cause():
    assert outcome_of(lambda: 1 / 0)[:2] == ("failed", "ZeroDivisionError: division by zero")


def test_a_child_that_sleeps_is_at_fault():
    outcome = outcome_of(lambda: time.sleep(60), timeout=2)
    assert (outcome.status, outcome.unsure) == ("timeout", False)


def test_a_child_that_gets_no_processor_could_not_tell():
    core = {min(os.sched_getaffinity(0))}
    spin = [sys.executable, "-c", "while True: pass"]
    rivals = [
        subprocess.Popen(spin, preexec_fn=lambda: os.sched_setaffinity(0, core)) for _ in range(5)
    ]

    def work():
        os.sched_setaffinity(0, core)
        while True:
            pass

    try:
        outcome = outcome_of(work, timeout=2)
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()
    assert (outcome.status, outcome.unsure) == ("timeout", True)


def test_a_failed_fork_could_not_tell_and_leaks_nothing(monkeypatch):
    def fork():
        raise BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")

    monkeypatch.setattr(os, "fork", fork)
    descriptors = os.listdir("/proc/self/fd")
    assert outcome_of(int).unsure
    assert os.listdir("/proc/self/fd") == descriptors
