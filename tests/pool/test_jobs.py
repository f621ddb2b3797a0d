"""What a fault costs on a node with a full queue. The canary has one of the 8 slots."""

import time

import pytest

from tests.pool.busy import FAULTS, SLOTS, Queue, jobs_lost
from tests.pool.pool import QUICK
from tests.support import eventually

FREE = SLOTS - 1
APP = '[software.app]\npath = "/opt/app"\n'
SOONER = "[cvmfs]\ntimeout = 5\ninterval = 5\n"  # only for a hang, which has to time out
UNANNOUNCED = ("GPU lost", "site probe false")
HOOK_FILE = "/usr/share/nodeagent/lib/nodeagent/gate_hook.py"


def claims(pool):
    return set(
        pool.sh(
            "condor_status -direct $(head -1 /var/log/condor/.startd_address) "
            "-constraint 'Activity == \"Busy\"' -af PublicClaimId"
        ).split()
    )


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_costs_a_job_a_slot_and_no_reconfig(pool, name):
    queue, _ = jobs_lost(pool, FAULTS[name], SOONER if "hung" in name else "", slots=FREE)
    # Where only a failed job tells of the fault, the first slots to fail have their next already.
    assert queue.lost <= (4 if name in UNANNOUNCED else 1.5) * FREE
    assert pool.receipt["updates"] == 1  # the first publication's


@pytest.mark.parametrize("name", ["client hung", *UNANNOUNCED])
def test_with_the_gate_a_fault_that_raises_no_event_costs_none(pool, name):
    config = "[gate]\n[cvmfs]\ntimeout = 5\n"
    queue, _ = jobs_lost(pool, FAULTS[name], config, slots=FREE)
    assert queue.lost <= 1  # one may be between the gate and its check
    assert "5" not in queue.statuses  # held
    assert f"{FAULTS[name].flag} is now false (" in queue.user_log.read_text()


@pytest.mark.parametrize(
    "loss", ["nodeagent override HAS_APP=false --for 1h --reason x", "systemctl stop nodeagent"]
)
def test_an_override_and_expiry_end_claims_too(pool, loss):
    pool.sh("touch /opt/app")
    pool.start_agent(f"[agent]\nexpire_after = 3\n{APP}")
    queue = Queue(pool, "HAS_APP", seconds=1)
    queue.await_reuse(FREE)
    before = pool.reconfigs()
    pool.sh(loss)
    pool.expect("HAS_APP =!= true")
    begun = queue.count("begin")
    queue.await_standstill()
    assert queue.count("begin") <= begun + FREE
    assert pool.reconfigs() == before


@pytest.mark.parametrize("knob", ["CLAIM_WORKLIFE", "STARTD.CLAIM_WORKLIFE"])
def test_later_claims_are_reused_for_as_long_as_the_site_says(pool, knob):
    pool.configure_condor(f"{knob} = 12")
    pool.sh("touch /opt/app")
    pool.start_agent(APP)
    assert "ends the claims" in pool.run("nodeagent doctor").stdout
    old = claims(pool)
    pool.sh("rm /opt/app")
    pool.expect("!HAS_APP && time() > NODEAGENT_LAST_LOSS")
    submitted, seen = time.monotonic(), set()
    queue = Queue(pool, seconds=1)

    def a_claim_was_replaced():
        seen.update(claims(pool) - old)
        return len(seen) > FREE

    eventually(a_claim_was_replaced, 90)
    assert time.monotonic() - submitted > 11  # HTCondor counts whole seconds
    assert queue.count("begin") > len(seen)


@pytest.mark.parametrize("value", ["", "$(NOTHING)", "60 * 60"])
def test_any_worklife_of_the_sites_can_be_wrapped(pool, value):
    pool.configure_condor(f"CLAIM_WORKLIFE = {value}")
    pool.start_agent()
    assert pool.run_job(script="echo ran") == "ran"


def test_doctor_sees_a_later_file_that_keeps_claims_alive(pool):
    pool.start_agent()
    pool.configure_condor("CLAIM_WORKLIFE = 3600", "zz-test.conf")
    done = pool.run("nodeagent doctor")
    assert (done.returncode, "zz-test.conf sets CLAIM_WORKLIFE" in done.stdout) == (1, True)


def test_failed_jobs_are_seen_when_the_history_rotates(pool):
    pool.configure_condor("MAX_HISTORY_LOG = 9000")
    fault = FAULTS["site probe false"]
    fault.prepare(pool)
    pool.start_agent(fault.config)
    queue = Queue(pool, count=12, seconds=0)
    eventually(lambda: not queue.statuses, 90)
    assert pool.sh("ls /var/log/condor/startd_history.*")
    pool.sh(fault.strike)
    pool.submit(script="exit 1")
    pool.expect("HAS_THING", "false")


def test_the_gate_fails_open(pool):
    pool.start_agent(f"{QUICK}[gate]")
    assert "jobs are checked as they start" in pool.sh("nodeagent doctor")
    daemon = pool.state["pid"]
    troubles = {
        f"kill -STOP {daemon}": f"kill -CONT {daemon}",
        f"mv {HOOK_FILE} /opt/hook": f"mv /opt/hook {HOOK_FILE}",
        "chmod 700 /usr/bin/python3.*": "chmod 755 /usr/bin/python3.*",
        "mount --bind /bin/false /usr/bin/python3": "umount -l /usr/bin/python3",
        "systemctl stop nodeagent": "true",
    }
    for begin, end in troubles.items():
        with pool.fault(begin, end):
            # An ad that is larger than a pipe, in case the hook never reads it.
            job = f'requirements = MEMLOCK_KB > 0\n+Filler = "{"x" * 100_000}"'
            assert pool.run_job(job, "echo ran") == "ran", begin


def test_a_sites_own_hook_stays_and_doctor_says_how_to_chain_the_gate(pool):
    pool.write("/opt/hook", "#!/bin/sh\ncat > /dev/null; touch /home/alice/hooked", "755")
    site = "STARTER_DEFAULT_JOB_HOOK_KEYWORD = OWN\nOWN_HOOK_PREPARE_JOB = /opt/hook"
    pool.configure_condor(site)
    fault = FAULTS["site probe false"]
    fault.prepare(pool)
    pool.start_agent(f"{fault.config}[gate]")
    pool.run_job()
    pool.sh("rm /home/alice/hooked")
    advice = pool.run("nodeagent doctor").stdout
    assert "has the hook keyword OWN" in advice

    command = advice[advice.index("/bin/sh -c") :].partition("\n")[0]
    pool.write("/opt/hook", f"#!/bin/sh\n{command}", "755")
    assert pool.run("nodeagent doctor").returncode == 0
    pool.sh(fault.strike)
    queue = Queue(pool, fault.flag, fault.check, count=1)
    pool.expect("HAS_THING", "false")
    assert queue.count("begin") == 0
