"""The rules of [jobs]. tests/pool/test_health.py has them under real jobs."""

from benchmarks.black_holes import closed_share
from nodeagent.htcondor.job_history import Job, job_in
from nodeagent.probes.checks.black_hole import Limits, new_ledger, note_ended_job

LIMITS = Limits(failures=20, owners=2, shorter_than=60, close_for=600)


def play(owners, start=1000, ledger=None, outcome="failed", seconds=0):
    """A job a second, for each letter. A capital is a success."""
    ledger = ledger or new_ledger()
    for now, owner in enumerate(owners, start):
        kind = "succeeded" if owner.isupper() else outcome
        job = Job(owner.lower(), now - seconds, now, seconds, kind, "exit code 1")
        note_ended_job(ledger, job, LIMITS)
    return ledger


def test_what_closes_nothing():
    for ledger in (
        play("a" * 1000),
        play("ab" * 9 + "a"),
        play(("ab" * 9 + "C") * 50),
        play("ab" * 50, outcome="evicted"),
        play("ab" * 50, seconds=60),
        play("b" * 19, 2000, play("a" * 19)),
    ):
        assert not ledger["closed_until"]


def test_it_closes_for_twice_as_long_until_a_job_succeeds():
    ledger = play("a" * 19 + "b" + "ab" * 50)  # those after the 20th were under way
    assert ledger["closed_until"] == 1019 + 600
    assert ledger["evidence"].endswith("a 19 with exit code 1, b 1 with exit code 1")
    assert play("a" * 50, 2000, ledger)["closed_until"] == 1619
    assert play("ababa", 3000, ledger)["closed_until"] == 3004 + 1200
    assert play("A" + "ab" * 9, 5000, ledger)["closed_until"] == 4204
    assert play("ab", 5019, ledger)["closed_until"] == 5020 + 600


def test_a_closure_runs_from_when_the_failures_are_read():
    def closed_until(now):
        ledger = new_ledger()
        for ended, owner in enumerate("ab" * 20, 1000):
            job = Job(owner, ended, ended, 0, "failed", "exit code 1")
            note_ended_job(ledger, job, LIMITS._replace(close_for=10), now)
        return ledger["closed_until"], ledger["closures"]

    assert closed_until(now=1060) == (1070, 1)
    assert closed_until(now=9000)[0] < 1060


def test_an_owner_who_fails_while_a_good_job_starts_is_disregarded_until_a_success():
    ledger = play("C", 1100, play("a" * 100), seconds=70)
    assert not play("ab" * 50, 1101, ledger)["closed_until"]
    assert play("A" + "ab" * 10, 1300, ledger)["closed_until"]


def test_an_old_jobs_success_says_nothing_of_the_owners_who_fail_now():
    ledger = play("C", 1100, play("a" * 100), seconds=7200)
    assert play("ab" * 10, 1101, ledger)["closed_until"]


def test_two_users_with_broken_jobs_close_little_of_a_pool():
    mean, peak = closed_share(0.1, nodes=100)
    assert (mean < 0.01, peak < 0.08) == (True, True)


def test_outcomes():
    def outcome(lines, tags_exits=False):
        return job_in(lines.replace("; ", "\n").encode(), tags_exits).outcome

    ran = "JobDuration = 0.5; ExitBySignal = false; ExitCode = "
    assert outcome(f"{ran}0") == outcome(f"{ran}7; JobSuccessExitCode = 7") == "succeeded"
    assert outcome(f"{ran}0; JobSuccessExitCode = 7") == "failed"
    assert outcome(f'{ran}1; ToE = [ How = "OF_ITS_OWN_ACCORD" ]', True) == "failed"
    assert outcome(f"{ran}1", True) == outcome(f'{ran}0; VacateReason = "x"') == "evicted"
    assert outcome("JobDuration = 1; ExitCode = 0; ExitBySignal = true") == "failed"
    assert outcome('Owner = "a"; CompletionDate = x', True) == "not started"
