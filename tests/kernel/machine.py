"""A throwaway node under qemu, for what a container cannot have: autofs, NFS, RDMA, any memlock."""

import itertools
import json
import os
import socket
import subprocess
import time
from base64 import b64encode

from tests.kernel.image import SUITE, image
from tests.pool.node import ENV
from tests.pool.pool import Pool
from tests.support import eventually, tool

# The memory is above the unit's MemoryMax.
BOARD = "-cpu Nehalem -m 3G -nodefaults -nic none -display none -no-reboot -kernel vmlinuz"
DEVICES = """
-initrd initrd.img -drive file=disk,format=raw,if=virtio,snapshot=on -serial stdio
-device virtio-rng-pci -device virtio-serial-pci -device virtserialport,chardev=port,name=commands
"""
KERNEL_OPTIONS = "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off"


def qemu(accelerator):
    return [tool("qemu-system-x86_64"), "-accel", accelerator, *BOARD.split()]


def best_accelerator():
    """In some virtual machines /dev/kvm opens and runs no kernel. With no disk, one soon panics."""
    trial = ["timeout", "8", *qemu("kvm"), "-serial", "stdio", "-append", KERNEL_OPTIONS]
    done = subprocess.run(trial, cwd=image(), stdin=subprocess.DEVNULL, capture_output=True)
    return "kvm" if b"Unable to mount root" in done.stdout else "tcg"


class Machine(Pool):
    """A `Pool` whose files only commands can reach. It has no network, and keeps no write."""

    suite = SUITE

    def __init__(self, folder):
        self.console = folder / "console.log"
        self.numbers = itertools.count()
        self.qemu = None

    def boot(self):
        self.port, far_end = socket.socketpair()
        self.received = b""
        command = qemu(os.environ.get("NODEAGENT_TEST_ACCEL") or best_accelerator())
        command += [*DEVICES.split(), "-append", KERNEL_OPTIONS]
        command += ["-chardev", f"socket,id=port,fd={far_end.fileno()}"]
        with far_end, self.console.open("w") as log:
            self.qemu = subprocess.Popen(
                # It ends with the tests, even if they are killed. With less than a whole core,
                # emulation is too slow for the agent's own deadlines.
                ["nice", "-n", "-15", "setpriv", "--pdeathsig", "KILL", *command],
                cwd=image(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[far_end.fileno()],
            )
        try:
            self._receive(time.monotonic() + 300)  # the guest speaks first
        except socket.timeout:
            raise AssertionError(f"no boot:\n{self.console.read_text()}") from None

    def start_agent(self, config="", with_condor=True):
        """Before HTCondor, as at a boot.

        Beside a running startd a new config takes a reconfig, and before that a comparison of a
        thousand macros, for which emulation is too slow.
        """
        self.stop_condor()
        self.write("/etc/nodeagent/conf.d/test.toml", config)
        self.sh("systemctl restart nodeagent")
        if with_condor:
            self.restart_condor()

    def restart_condor(self):
        self.stop_condor()
        self.sh("systemctl start condor")
        self.wait_for_slot()
        self.await_confirmed()

    def stop_condor(self):
        """This ends every job, and forgets it."""
        self.canary = None
        self.sh("systemctl stop condor; rm -f /var/spool/condor/job_queue.log")

    def until(self, check, within=30, pause=0):
        """Each question takes the one processor from what it waits for."""
        return eventually(check, 3 * within, pause=2)

    def wait_for_slot(self):
        """Asking many times a second would slow the start that it waits for."""
        self.sh("until condor_status -af Name | grep -q .; do sleep 2; done", timeout=300)

    def reset(self):
        """Stop the agent and HTCondor, and drop the test's config."""
        self.stop_condor()
        self.clear_agent()
        self.sh("rm -rf /run/nodeagent /var/lib/nodeagent")

    def destroy(self):
        if self.qemu:
            self.qemu.kill()
            self.qemu.wait()
            self.port.close()

    def execute(self, command, stdin, timeout):
        request = {"id": next(self.numbers), "command": command, "env": ENV, "stdin": stdin}
        deadline = time.monotonic() + timeout
        try:
            self.port.settimeout(timeout)
            self.port.sendall(json.dumps(request).encode() + b"\n")
            while True:
                number, *result = self._receive(deadline)
                if number == request["id"]:  # any other is of a command that timed out
                    return subprocess.CompletedProcess(command, *result)
        except socket.timeout:
            raise subprocess.TimeoutExpired(command, timeout) from None

    def _receive(self, deadline):
        while b"\n" not in self.received:
            self.port.settimeout(max(deadline - time.monotonic(), 0.001))
            chunk = self.port.recv(1 << 20)
            assert chunk, f"qemu has ended:\n{self.console.read_text()}"
            self.received += chunk
        line, _, self.received = self.received.partition(b"\n")
        return json.loads(line)

    def put(self, path, data):
        self.sh(f"base64 -d > '{path}'", stdin=b64encode(data).decode())
