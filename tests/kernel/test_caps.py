"""A runaway probe meets the shipped unit's MemoryMax and TasksMax, and harms nothing else."""

from nodeagent.runtime.child import MOST_PROBE_TASKS
from tests.support import eventually

CGROUP = "/sys/fs/cgroup/system.slice/nodeagent.service"
# Takes what /opt/take names, and holds it until that file is gone.
RUNAWAY = """#!/usr/bin/python3 -IS
import _thread, os, time

if os.path.exists("/opt/take/memory"):
    # This is in no process's size, so the daemon is the largest, which the kernel kills first.
    os.posix_fallocate(os.memfd_create("hoard"), 0, 2300 << 20)
_thread.stack_size(64 << 10)
while os.path.exists("/opt/take/tasks"):
    try:
        _thread.start_new_thread(time.sleep, (999,))
    except RuntimeError:
        time.sleep(1)
os.write(1, b"HAS_RUNAWAY = true")
os._exit(0)
"""
# A regular reading that fell in the time with no tasks left would withdraw HAS_PYTHON3.
SETTINGS = """
[agent]
interval = "24h"
[site_probe.runaway]
command = ["/opt/runaway"]
provides = ["HAS_RUNAWAY"]
interval = 5
timeout = 300
[software.app]
path = "/opt/app"
"""
# As a probe with another user would.
TAKE_THE_REST = f"echo $$ > {CGROUP}/cgroup.procs; /opt/runaway > /dev/null 2>&1 &"


def events(machine, file, name):
    lines = machine.sh(f"cat {CGROUP}/{file}").splitlines()
    return int(dict(map(str.split, lines))[name])


def test_a_probe_that_takes_all_tasks_and_then_all_memory(machine):
    def tasks():
        return int(machine.sh(f"cat {CGROUP}/pids.current"))

    def cannot_fork():
        """Tried again and again: a child that ends frees its tasks for up to a second."""
        machine.sh("mkdir /opt/app || rmdir /opt/app")
        return machine.state["readings"]["software:app"]["unsure"]

    machine.write("/opt/runaway", RUNAWAY, "755")
    machine.sh("mkdir /opt/take /opt/app; touch /opt/app/file")
    machine.start_agent(SETTINGS)
    machine.start_canary()
    machine.expect("HAS_RUNAWAY && HAS_APP && HAS_PYTHON3")
    pid = machine.state["pid"]

    with machine.fault("touch /opt/take/tasks", "rm /opt/take/tasks"):
        eventually(lambda: tasks() >= MOST_PROBE_TASKS, 180, pause=2)
        machine.sh("rm -r /opt/app")
        machine.expect("HAS_APP", "false")
        assert events(machine, "pids.events", "max") == 0

        machine.sh(TAKE_THE_REST)
        eventually(lambda: events(machine, "pids.events", "max"), 90, pause=2)
        eventually(cannot_fork, 90, pause=3)
    eventually(lambda: tasks() < 20, 90, pause=1)

    with machine.fault("touch /opt/take/memory", "rm /opt/take/memory"):
        eventually(lambda: events(machine, "memory.events", "oom_kill"), 120, pause=1)
    assert events(machine, "memory.events", "oom")  # the unit's cap, not the node's memory
    assert machine.sh("systemctl show -P MainPID nodeagent") == str(pid)
    machine.expect("HAS_RUNAWAY =!= false && HAS_PYTHON3")
    machine.assert_canary_lives()
