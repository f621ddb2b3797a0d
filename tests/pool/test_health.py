"""Health checks that decide whether real jobs start."""

import re
import time

import pytest

from tests.pool.pool import DIRECT, QUICK
from tests.pool.worker import fit_worker_example
from tests.support import PROJECT, eventually

EXAMPLES = PROJECT / "config/examples"
START_LINE = (EXAMPLES / "health.conf").read_text()
JOB = """executable = /bin/sh
arguments = "-c '{}'"
request_memory = 64
{}
request_disk = 1M
+Trial = true
queue {}"""


def submit(pool, owner, script, count, lines=""):
    pool.sh(f"id {owner} || useradd --create-home {owner}")
    pool.sh("condor_submit -terse", user=owner, stdin=JOB.format(script, lines, count))


def queued(pool, constraint="true"):
    return len(
        pool.sh(f"condor_q -allusers -constraint 'Trial && {constraint}' -af ProcId").split()
    )


def await_failures(pool, count):
    eventually(lambda: pool.state["readings"]["jobs:"]["reason"].startswith(f"{count} quick"), 90)


@pytest.fixture
def no_history(pool):
    """Jobs that failed in earlier tests would count."""
    pool.sh("rm -f /var/log/condor/startd_history")


def test_a_black_hole_closes_and_tries_again(pool, no_history):
    pool.configure_condor(START_LINE)
    pool.start_agent(f'{QUICK.replace("1s", "60s")}[jobs]\nfailures = 8\nclose_for = "10s"')

    # Evictions, and then one user's broken jobs.
    for owner in ("alice", "bob"):
        submit(pool, owner, "trap false TERM; sleep 55 & wait; exit 1", 3)
    eventually(lambda: pool.run("pgrep -cfx 'sleep 55'").stdout == "6\n", 90, pause=0.3)
    pool.sh("condor_rm -constraint Trial")
    submit(pool, "alice", "exit 1", 12)
    eventually(lambda: not queued(pool), 90, pause=0.3)
    await_failures(pool, 12)
    # A success raises no event, and is read with the next failure.
    for owner, script in (("bob", "true"), ("alice", "exit 3")):
        submit(pool, owner, script, 1)
        eventually(lambda: not queued(pool), 90, pause=0.3)
    await_failures(pool, 1)
    assert len(pool.state["history"]["NODE_IS_HEALTHY"]) == 1

    # Only one job of each owner fits, or the negotiator could leave one of them waiting.
    for owner, code, size in (("alice", 3, "request_cpus = 4"), ("bob", 4, "request_memory = 9G")):
        submit(pool, owner, f"sleep 1; test -e /opt/mended || exit {code}", 200, size)
    pool.expect("JOBS_OK", "false", within=90)
    status = pool.state["history"]["JOBS_OK"][1]["reason"]
    assert all(word in status for word in ("alice", "exit code 3", "bob", "exit code 4")), status
    eventually(lambda: not queued(pool, "JobStatus == 2"))
    # Until the negotiator has served the second owner, the first one's jobs close nothing.
    closed_at = int(re.search(r"(\d+) jobs in a row", status)[1])
    failed = int(pool.sh("grep -c '^ExitCode = [34]' /var/log/condor/startd_history"))
    assert failed <= closed_at + 4 * 4

    def ledger():
        return pool.state["readings"]["jobs:"]["memo"]["ledger"]

    eventually(lambda: ledger()["closures"] == 2, 90)
    assert 10 < ledger()["closed_until"] - time.time() <= 20
    pool.sh("touch /opt/mended")
    eventually(lambda: ledger()["closures"] == 0, 150)  # the closure, and then an interval
    pool.expect("NODE_IS_HEALTHY")


def test_the_worker_example_under_the_unit(pool, no_history):
    pool.mount()
    with pool.fault("true", "systemctl stop sssd || true"):
        pool.start_agent(fit_worker_example(pool))
        pool.expect("NODE_STATUS", "OK")
        assert pool.sh("ls -A /tmp /var/lib/condor/execute").count(".nodeagent") == 0
        assert "nodeagent_memory_available_bytes" in pool.scrape()
        pool.sh("systemctl kill -s KILL sssd")  # an event, since the interval is minutes
        pool.expect("SSSD_OK || NODE_IS_HEALTHY", "false")
        assert "sssd.service is" in pool.value("NODE_STATUS")


def test_health_for_one_experiment(pool):
    pool.configure_condor(START_LINE + (EXAMPLES / "health-experiment.conf").read_text())
    pool.mount("cms.cern.ch")
    pool.start_agent(QUICK + (EXAMPLES / "health-experiment.toml").read_text())
    pool.expect("CMS_IS_HEALTHY", "false")
    pool.assert_idle("accounting_group = cms")
    pool.run_job()
    with pool.fault("mkdir -p /store; mount -t tmpfs tmpfs /store", "umount /store"):
        pool.run_job("accounting_group = cms")


@pytest.mark.only_on("forky")
def test_health_expressions_in_place_of_the_start_line(pool):
    """HTCondor 23.9 has no such knob."""
    pool.configure_condor((EXAMPLES / "health-exprs.conf").read_text())
    pool.expect("!Healthy")  # with no agent
    pool.write("/opt/flag", "")
    pool.start_agent(f'{QUICK}[file.flag]\npath = "/opt/flag"')
    pool.run_job()
    pool.sh("rm /opt/flag")
    pool.expect("!Healthy")
    pool.assert_idle("")


@pytest.mark.parametrize("was_withdrawn", [False, True])
def test_moving_over_from_a_script_as_the_manual_has_it(fresh, pool, was_withdrawn):
    """Both leave an update of NODE_IS_HEALTHY that the script's value hides."""
    if was_withdrawn:
        pool.start_agent("[health]\nrequire = []")
        pool.sh("nodeagent override NODE_IS_HEALTHY=false --for 1h --reason test")
        pool.expect("NODE_IS_HEALTHY", "false")
        pool.reset()
    pool.write("/opt/old", "#!/bin/sh\necho NODE_IS_HEALTHY = True", "755")
    cron = "STARTD_CRON_JOBLIST = old\nSTARTD_CRON_old_EXECUTABLE = /opt/old\n"
    pool.configure_condor(f"{START_LINE}{cron}STARTD_CRON_old_PERIOD = 1\n")
    pool.start_agent(f'{QUICK}[file.flag]\npath = "/opt/flag"\nseverity = "warning"')
    pool.expect('NODE_IS_HEALTHY && regexp("FLAG_OK is false", NODE_WARNINGS)')

    pool.write("/etc/nodeagent/conf.d/test.toml", f'{QUICK}[file.flag]\npath = "/opt/flag"')
    if was_withdrawn:
        pool.write("/opt/flag", "")
    pool.sh("systemctl reload nodeagent")
    if not was_withdrawn:
        pool.await_complaint("NODE_IS_HEALTHY is overridden by a STARTD_CRON job")
        pool.write("/opt/flag", "")
    pool.expect("FLAG_OK && isUndefined(NODE_WARNINGS)")
    eventually(lambda: "would not change" in pool.sh("nodeagent apply --dry-run"), pause=0.5)
    pool.configure_condor(START_LINE)
    ask = f"condor_status {DIRECT} -af NODE_IS_HEALTHY"
    eventually(lambda: set(pool.sh(ask).split()) == {"true"}, within=20 if was_withdrawn else 0)
    pool.sh("rm /opt/flag")
    pool.expect("NODE_IS_HEALTHY", "false")


def test_what_a_node_says_of_its_agent_goes_when_it_is_no_longer_so(pool):
    override = "nodeagent override Note=1 --for 1h --reason test"
    pool.start_agent('[agent]\nexpire_after = "2s"')
    pool.sh(override)
    pool.expect("NODEAGENT_OVERRIDES", "Note = 1 (test)")
    pool.sh("systemctl stop nodeagent")
    pool.expect(
        "NODEAGENT_EXPIRED && isString(NODEAGENT_CONFIG) && isUndefined(NODEAGENT_OVERRIDES)"
    )
    pool.sh("systemctl start nodeagent")
    pool.expect("isUndefined(NODEAGENT_EXPIRED) && isString(NODEAGENT_OVERRIDES)")
    pool.stop_agent()
    pool.sh("nodeagent withdraw")
    pool.expect("NODEAGENT_OVERRIDES ?: NODEAGENT_VERSION ?: NODEAGENT_EXPIRED", "undefined")
