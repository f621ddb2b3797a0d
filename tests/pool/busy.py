"""A node with a full queue, and faults to strike it with."""

import time
from collections.abc import Callable
from typing import NamedTuple

from tests.pool.pool import DIRECT, HAS_OASIS, OASIS, Pool
from tests.support import PROJECT, eventually

SLOTS, QUEUED, JOB_SECONDS = 8, 500, 3
TOOL = "#!/bin/sh\necho 1.0\n"


class Fault(NamedTuple):
    prepare: Callable[[Pool], object]
    config: str
    flag: str
    check: str  # what a job does first; it fails or hangs once the fault has struck
    strike: str


def install_on_a_mount(pool):
    pool.sh("mkdir -p /opt/sw; mount -t tmpfs tmpfs /opt/sw")
    pool.write("/opt/sw/app/run", TOOL, "755")


def install_site_probe(pool):
    script = "#!/bin/sh\ntest -e /opt/fine && echo HAS_THING = true || echo HAS_THING = false"
    pool.write("/opt/check", script, "755")
    pool.write("/opt/fine", "")


def mount_with_a_server(pool, **control):
    """The units `fuse-server` and `fuse-proxy` stand behind the client."""
    pool.write("/root/web.py", (PROJECT / "tests/fakes/web.py").read_text())
    for kind, port in (("server", 8000), ("proxy", 3128)):
        pool.sh(f"systemd-run -q --collect -u fuse-{kind} python3 /root/web.py {kind} {port}")
    url, proxy = f"http://127.0.0.1:8000/cvmfs/{OASIS}", "http://127.0.0.1:3128"
    eventually(lambda: pool.run(f"curl -fs -x {proxy} {url}/.cvmfspublished").returncode == 0)
    pool.mount(hosts=[url], proxies=[proxy], **control)


SERVER_DOWN = Fault(
    mount_with_a_server, "", HAS_OASIS, f"/cvmfs/{OASIS}/uncached", "systemctl stop fuse-server"
)
APP = '[software.app]\ncommand = "/opt/sw/app/run"\n'
FAULTS = {
    "client killed": Fault(
        Pool.mount, "", HAS_OASIS, f"/cvmfs/{OASIS}/tool", f"systemctl kill -s KILL fuse-{OASIS}"
    ),
    "client hung": Fault(
        Pool.mount,
        "",
        HAS_OASIS,
        f"/cvmfs/{OASIS}/tool",
        f"""echo '{{"hang": 1}}' > /root/{OASIS}.json""",
    ),
    "software removed": Fault(
        install_on_a_mount, APP, "HAS_APP", "/opt/sw/app/run", "mv /opt/sw/app /opt/sw/gone"
    ),
    "mount gone": Fault(install_on_a_mount, APP, "HAS_APP", "/opt/sw/app/run", "umount -l /opt/sw"),
    "GPU lost": Fault(
        Pool.plug_in_gpus,
        "",
        "HAS_CUDA",
        "! grep -q error /usr/lib/scenario",
        "echo open_error 15 > /usr/lib/scenario",
    ),
    "site probe false": Fault(
        install_site_probe,
        '[site_probe.thing]\ncommand = ["/opt/check"]\nprovides = "HAS_THING"\n',
        "HAS_THING",
        "test -e /opt/fine",
        "rm /opt/fine",
    ),
}


class Queue:
    """Jobs that note when they begin, and when their check has passed."""

    def __init__(self, pool, requirement="true", check="true", count=QUEUED, seconds=JOB_SECONDS):
        self.pool, name = pool, f"jobs-{time.monotonic_ns()}"
        self.file, self.user_log = (pool.root / f"home/alice/{name}{end}" for end in ("", ".log"))
        script = f"echo begin >> {name}; {check} || exit 1; echo pass >> {name}; sleep {seconds}"
        lines = f"requirements = {requirement}\nlog = {name}.log\nleave_in_queue = false"
        self.cluster = pool.submit(lines, script, count)

    def count(self, word):
        return self.file.read_text().count(word) if self.file.exists() else 0

    @property
    def lost(self):
        return self.count("begin") - self.count("pass")

    @property
    def statuses(self):
        return self.pool.job(self.cluster).split()

    def await_reuse(self, slots):
        """Until the slots have just been given a second job each."""
        eventually(lambda: self.count("pass") >= 2 * slots, 120, pause=0.01)

    def await_standstill(self, within=40):
        """Until no job runs, other than those that hang."""
        eventually(lambda: self.statuses.count("2") <= self.pool.hung_jobs(), within, pause=0.5)

    def remove(self):
        self.pool.run(f"condor_rm {self.cluster}")
        eventually(lambda: not self.statuses, 90, pause=0.3)


def strike(pool, fault):
    """Returns the seconds until the startd no longer has the flag."""
    script = f"""started=$(date +%s.%N); {fault.strike}
        while condor_status {DIRECT} -limit 1 -af {fault.flag} | grep -q true; do sleep 0.02; done
        echo $started $(date +%s.%N)"""
    started, ended = map(float, pool.sh(script).split()[-2:])
    return ended - started


def jobs_lost(pool, fault, config="", phase=0.5, slots=SLOTS):
    """The queue after the fault has struck at this part of the jobs' time, and `strike`'s time."""
    fault.prepare(pool)
    pool.start_agent(fault.config + config)
    pool.expect(fault.flag)
    queue = Queue(pool, fault.flag, fault.check)
    queue.await_reuse(slots)
    time.sleep(phase * JOB_SECONDS)
    seconds = strike(pool, fault)
    queue.await_standstill()
    return queue, seconds
