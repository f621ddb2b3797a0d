"""Jobs lost to a fault on a busy node, beside a STARTD_CRON script; and the agent's own cost."""

import shlex
import statistics
import time

from benchmarks.pool import UNIT
from benchmarks.table import ms, row
from tests.pool.busy import FAULTS, QUEUED, SLOTS, Queue, jobs_lost
from tests.pool.pool import Pool
from tests.support import eventually

PHASES = (0.1, 0.5, 0.9)
RAISE_AN_EVENT = ("client killed", "software removed", "mount gone")
WATCH_PEER_FOR = 20


def lost_with_agent(pool, fault, config):
    runs = []
    for phase in PHASES:
        queue, seconds = jobs_lost(pool, fault, config, phase)
        runs.append((queue.lost, seconds))
        pool.reset()
    return zip(*runs)


def lost_with_cron(pool, fault):
    fault.prepare(pool)
    script = f"#!/bin/sh\n{fault.check} >/dev/null && found=true || found=false\n"
    pool.write("/opt/cron", f"{script}echo {fault.flag} = $found", "755")
    job = (
        "STARTD_CRON_JOBLIST = A\nSTARTD_CRON_A_EXECUTABLE = /opt/cron\nSTARTD_CRON_A_PERIOD = 300"
    )
    pool.configure_condor(job)
    # HTCondor 23.9 pushes a cron result only with some other update.
    eventually(lambda: pool.reconfigure_condor() or pool.value(fault.flag) == "true", pause=1)
    queue = Queue(pool, fault.flag, fault.check)
    queue.await_reuse(SLOTS)
    pool.sh(fault.strike)
    time.sleep(WATCH_PEER_FOR)
    lost = queue.lost
    pool.reset()
    return lost


def faults(pool):
    for name, fault in FAULTS.items():
        peer = f"STARTD_CRON {lost_with_cron(pool, fault)} in {WATCH_PEER_FOR} s"
        for title, config, goal in (("default", "", SLOTS), ("gate", "[gate]", 0)):
            lost, seconds = lost_with_agent(pool, fault, config)
            what = f"{pool.suite}: {name}, {title}"
            row(f"{what}: lost of {QUEUED}", ", ".join(map(str, lost)), peer, str(goal))
            if name in RAISE_AN_EVENT and not config:
                figure = f"{ms(statistics.median(seconds))} (worst {ms(max(seconds))})"
                row(f"{what}: to the startd", figure, "", "200 ms")


def throughput(pool):
    def jobs_an_hour(config):
        pool.mount()
        if config is not None:
            pool.start_agent(config)
        requirement = "true" if config is None else FAULTS["client killed"].flag
        queue = Queue(pool, requirement, seconds=1)
        queue.await_reuse(SLOTS)
        started, before = time.monotonic(), queue.count("pass")
        eventually(lambda: queue.count("pass") >= before + 12 * SLOTS, 90, pause=0.01)
        rate = 12 * SLOTS * 3600 / (time.monotonic() - started)
        pool.reset()
        return rate

    rounds = [[jobs_an_hour(config) for config in (None, "", "[gate]")] for _ in range(3)]
    without, *ours = (
        f"{statistics.median(r):.0f} ±{(max(r) - min(r)) / 2:.0f}" for r in zip(*rounds)
    )
    for title, rate in zip(("default", "gate"), ours):
        row(
            f"{pool.suite}: 1-second jobs an hour, {title}", rate, f"no agent {without}", "the same"
        )


def gate_cost(pool):
    pool.mount()
    pool.start_agent("[gate]")
    flag = FAULTS["client killed"].flag
    number = pool.submit(f"requirements = {flag}\nhold = true")
    pool.sh(f"condor_q -long {number} > ad", user="alice")
    arguments = shlex.split(pool.sh("condor_config_val NODEAGENT_HOOK_PREPARE_JOB_ARGS"))
    hook = (
        f"s=$(date +%s%N); {shlex.join(['/bin/sh', *arguments])} < ad; echo $(($(date +%s%N) - s))"
    )
    times = pool.sh(f"for _ in $(seq 21); do {hook}; sleep 0.2; done", user="alice").split()
    taken = statistics.median(map(int, times)) / 1e9
    row(f"{pool.suite}: the gate's hook, its reading included", ms(taken), "", "50 ms beyond it")
    pool.reset()


def broken_jobs(pool):
    def cpu():
        return int(pool.sh(f"cat {UNIT}/cpu.stat").split()[1]) / 1e6

    for fault in ("client killed", "GPU lost", "site probe false"):
        FAULTS[fault].prepare(pool)
    pool.start_agent(FAULTS["site probe false"].config)
    queue = Queue(pool, check="false", count=6000)
    eventually(lambda: queue.lost > 300, 120)  # past the burst that the budget allows
    before, failed = cpu(), queue.lost
    time.sleep(60)
    what = f"{pool.suite}: daemon CPU while {(queue.lost - failed) / 60:.0f} jobs fail a second"
    row(what, f"{(cpu() - before) / 60:.2%} of a core", "", "1%")
    pool.reset()


def main(deb, suite):
    pool = Pool(suite)
    try:
        pool.boot()
        pool.install(deb)
        pool.reset()
        for measure in (faults, gate_cost, throughput, broken_jobs):
            measure(pool)
    finally:
        pool.destroy()
