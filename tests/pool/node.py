"""A throwaway compute node: systemd-nspawn, real systemd, a one-machine pool, loopback only."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

from tests.pool.image import CACHE, image
from tests.support import eventually

CGROUP_TREES = ("/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd")
ENV = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LANG": "C.UTF-8"}


class Node:
    def __init__(self, suite):
        self.suite = suite
        base = image(suite)
        self.home = CACHE / f"node-{os.urandom(4).hex()}"
        self.home.mkdir(mode=0o700)
        self.root = self.home / "root"
        subprocess.run(["cp", "-a", "--reflink=auto", base, self.root], check=True)
        # Two nodes in one cgroup would manage each other's processes.
        trees = [Path(tree) for tree in CGROUP_TREES if Path(tree, "cgroup.procs").exists()]
        self.cgroups = [tree / f"nodeagent-{self.home.name}" for tree in trees]
        self.nspawn = self.init = None

    def boot(self):
        def enter_cgroups():
            for group in self.cgroups:
                group.mkdir(exist_ok=True)
                (group / "cgroup.procs").write_text("0")

        options = "--quiet --boot --private-network --register=no --keep-unit --console=passive"
        options += " --resolv-conf=off --bind=/dev/fuse"
        with open(self.home / "nspawn.log", "a") as log:
            self.nspawn = subprocess.Popen(
                ["systemd-nspawn", *options.split(), "-M", self.home.name, "-D", self.root],
                env={**ENV, "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=enter_cgroups,
                start_new_session=True,
            )
        self.init = eventually(self._find_init)
        self.wait_for_slot()

    def _find_init(self):
        assert self.nspawn.poll() is None, (self.home / "nspawn.log").read_text()
        search = ["pgrep", "-P", str(self.nspawn.pid), "-x", "systemd"]
        return int(subprocess.run(search, capture_output=True).stdout or 0)

    def wait_for_slot(self):
        eventually(lambda: self.run("timeout 3 condor_status -af Name").stdout, 90)

    def halt(self, how=signal.SIGKILL):
        if self.nspawn and self.nspawn.poll() is None:
            os.kill(self.init or self.nspawn.pid, how)
            self.nspawn.wait(90)
        for group in filter(Path.exists, self.cgroups):
            for folder, _, _ in os.walk(group, topdown=False):
                os.rmdir(folder)

    def reboot(self):
        self.halt(signal.SIGRTMIN + 4)  # systemd's orderly power-off
        self.boot()

    def destroy(self):
        self.halt()
        shutil.rmtree(self.home)

    def run(self, script, user=None, stdin="", timeout=120):
        become = ["setpriv", "--reuid", user, "--regid", user, "--init-groups"] if user else []
        if user:
            script = f"export HOME=/home/{user}; cd; {script}"
        return self.execute([*become, "bash", "-ec", script], stdin, timeout)

    def execute(self, command, stdin, timeout):
        return subprocess.run(
            ["nsenter", "-t", str(self.init), "-a", *command],
            env=ENV,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )

    def sh(self, script, **options):
        done = self.run(script, **options)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def write(self, path, text, mode="644"):
        """In one step, since the agent runs a script as soon as it changes."""
        draft = f"{os.path.dirname(path)}/.draft"
        script = f"install -D -m {mode} /dev/null '{draft}'; cat > '{draft}'; mv '{draft}' '{path}'"
        self.sh(script, stdin=text)

    def put(self, path, data):
        """Write bytes into a folder that exists on the node's disk."""
        (self.root / path.lstrip("/")).write_bytes(data)

    def value(self, expression):
        """What the collector makes of an expression for this node's slot."""
        query = "condor_status -constraint 'PartitionableSlot =?= true' -af \"$(cat)\""
        return self.run(query, stdin=expression).stdout.strip()

    def until(self, check, within=30, pause=0.05):
        """Poll the node. A slower kind of node has its own pace."""
        return eventually(check, within, pause)

    def expect(self, expression, value="true", within=30):
        """Wait until the collector says so, and return how long that took."""
        started = time.monotonic()
        try:
            self.until(lambda: self.value(expression) == value, within)
        except AssertionError:
            journal = self.run("journalctl -n 25 -u 'nodeagent*'").stdout
            got = self.value(expression)
            raise AssertionError(f"{expression} is {got!r}, not {value!r}\n{journal}") from None
        return time.monotonic() - started

    def reconfigs(self):
        """Counted by the startd itself."""
        return int(self.run("grep -c 'History file rotation' /var/log/condor/StartLog").stdout)
