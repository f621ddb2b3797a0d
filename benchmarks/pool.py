"""Figures that need the real unit beside a real startd."""

import statistics
import time

from benchmarks.table import in_turns, ms, row
from nodeagent.probes import CHECKS
from tests.pool.pool import HAS_OASIS, OASIS, Pool
from tests.pool.worker import fit_worker_example
from tests.support import eventually

UNIT = "/sys/fs/cgroup/system.slice/nodeagent.service"
# Holds are shortened between the rounds; they have no part in a loss.
NO_HOLDS = "[agent]\nrestore_after = 0\n[htcondor]\nmin_reconfig_gap = 0\n"


def until_collector_says(pool, action, condition):
    script = f"""started=$(date +%s.%N); {action}
        until condor_status -af '{condition}' | grep -q true; do sleep 0.03; done
        echo $started $(date +%s.%N)"""
    started, ended = map(float, pool.sh(script).split()[-2:])
    return ended - started


def fault_to_collector(pool):
    pool.start_agent(NO_HOLDS)
    faults = {
        "client killed": f"systemctl kill -s KILL fuse-{OASIS}",
        "repository unmounted": f"umount -l /cvmfs/{OASIS}",
    }
    times = {name: [] for name in (*faults, "bare")}
    for turn in range(7):
        # HTCondor's timers tick in whole seconds, so the rounds start at different fractions.
        pause = 6 + turn / 7
        for name, fault in faults.items():
            time.sleep(pause - time.time() % 1)
            times[name].append(until_collector_says(pool, fault, f"{HAS_OASIS} =?= false"))
            pool.remount()
            pool.expect(HAS_OASIS)
        time.sleep(pause - 3 - time.time() % 1)
        update = f"echo Turn = {turn} | condor_update_machine_ad"
        times["bare"].append(until_collector_says(pool, update, f"Turn =?= {turn}"))
    bare = statistics.median(times["bare"])
    for name in faults:
        ours = statistics.median(times[name])
        figure = f"{ours:.2f} s (worst {max(times[name]):.2f})"
        row(
            f"pool: {name}, to the collector",
            figure,
            f"bare update {bare:.2f} s",
            f"{ours - bare:+.2f} s; +0.3",
        )

    pool.tell(hang=True)
    row(
        "pool: client hung, to the collector (one run)",
        f"{pool.expect(HAS_OASIS, 'false', 90):.0f} s",
        "",
        "63 s",
    )
    pool.tell()


def startd_restart(pool):
    times = []
    for _ in range(3):
        pool.sh("systemctl stop condor")
        pool.await_complaint("not running")
        started = time.monotonic()
        pool.sh("systemctl start condor")
        pool.await_confirmed()
        times.append(time.monotonic() - started)
    row(
        "pool: HTCondor started, to limits read and confirmed",
        f"{statistics.median(times):.1f} s",
        "",
        "10 s",
    )


def worker_example(pool):
    """With all the mounted repositories. A container has no kernel log."""
    text = fit_worker_example(pool).replace(f'repos = ["{OASIS}"]', "")
    return f"{text}[clock]\n"


def idle_cost(pool):
    def cpu():
        return int(pool.sh(f"cat {UNIT}/cpu.stat").split()[1]) / 1e6

    def wakeups():
        status = pool.sh(
            f"for pid in $(cat {UNIT}/cgroup.procs); do grep ^voluntary /proc/$pid/status; done"
        )
        return sum(map(int, status.split()[1::2]))

    pool.start_agent()
    row("pool: attributes, with 8 repositories", str(len(pool.state["advert"])), "", "80")
    for name, config in (("8 repositories", ""), ("and worker.toml", worker_example(pool))):
        pool.start_agent(config)
        time.sleep(15)
        before = cpu()
        time.sleep(300)
        figure = f"{(cpu() - before) * 12:.1f} s an hour"
        row(f"pool: daemon CPU, children included, {name}", figure, "", "3")
    for key, reading in pool.state["readings"].items():
        if key.partition(":")[0] in CHECKS:
            row(f"pool: CPU of one reading of {key}", ms(reading["cpu_seconds"]), reading["status"])

    pool.start_agent('[agent]\ninterval = "300d"\n[cvmfs]\ninterval = "300d"')
    time.sleep(10)
    before = wakeups()
    time.sleep(60)
    row(
        "pool: wake-ups in a minute with nothing due",
        str(wakeups() - before),
        "",
        "2, the watchdog's",
    )


def asking(pool):
    pool.write("/tmp/job.sub", "executable = /bin/true\nqueue")
    commands = (
        "match HAS_PYTHON3",
        "match --submit /tmp/job.sub",
        "doctor",
        "override A=1 --for 1h --reason x",
    )
    entry, *times = in_turns(
        7, lambda: pool.sh("true"), *(lambda c=c: pool.sh(f"nodeagent {c}") for c in commands)
    )
    for name, taken in zip(("match EXPR", "match --submit", "doctor", "override"), times):
        row(f"pool: `{name}`", ms(taken - entry))


def main(deb):
    pool = Pool("trixie")
    try:
        pool.boot()
        pool.install(deb)
        for name in (OASIS, *(f"r{number}.example.org" for number in range(7))):
            pool.mount(name)
        eventually(lambda: pool.receipt["status"] == "confirmed")
        for measure in (idle_cost, fault_to_collector, startd_restart, asking):
            measure(pool)
    finally:
        pool.destroy()
