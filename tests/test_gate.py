"""The hook against the daemon. tests/pool has it under a real starter."""

import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from nodeagent.gate_hook import required_names
from nodeagent.htcondor import hook
from tests.fakes.nodes import lay_out
from tests.support import QUIET, eventually

CHECK = """#!/bin/sh
echo >> {0}/runs/$1
test -e {0}/lost-$1 && echo HAS_$1 = false || echo HAS_$1 = true
"""
CONFIG = f"""{QUIET}[gate]
[expressions]
Fits = "MY.HAS_A && TARGET.RequestCpus < 9"
[health]
require = "HAS_H"
"""


@pytest.fixture
def gate(daemon, public):
    lay_out(public, {"check": CHECK.format(public), "runs/": ""})
    (public / "runs").chmod(0o777)
    probe = '[site_probe.{0}]\ncommand = ["{1}/check", "{0}"]\nprovides = "HAS_{0}"\n'
    daemon.configure(CONFIG + "".join(probe.format(name, public) for name in "ABH"))
    daemon.start()
    daemon.socket = str(public / "run/gate.socket")
    return daemon


def start_hook(gate, ad):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen(hook.command(gate.socket), **pipes)
    process.stdin.write(ad)
    process.stdin.close()
    return process


def verdict(process):
    with process:
        said = process.stdout.read()
    assert process.returncode == 0
    return said


def runs(gate, name):
    return len((gate.folder / "runs" / name).read_text())


def test_the_names_that_a_job_depends_on():
    ad = b"Other = HAS_Z\nMine = Mine || has_b\n"
    ad += b'Requirements = TARGET.HAS_A && Mine && x == "HAS_C \\" D" && 1e3'
    assert required_names(ad) == [b"TARGET", b"HAS_A", b"MINE", b"X", b"HAS_B"]


@pytest.mark.parametrize(
    ("requirements", "lost", "named"),
    [
        ("TARGET.has_a", "A", "HAS_A"),
        ("Fits", "A", "HAS_A"),
        ("true", "H", "NODE_IS_HEALTHY"),
        ("HAS_B", "A", None),
    ],
)
def test_a_job_goes_back_only_for_what_it_depends_on(gate, requirements, lost, named):
    assert verdict(start_hook(gate, f"Requirements = {requirements}\n")) == ""
    (gate.folder / f"lost-{lost}").touch()
    said = verdict(start_hook(gate, f"Requirements = {requirements}\n"))
    assert said.startswith("HookStatusCode = 300\n") if named else said == ""
    assert not named or f"{named} is now false (" in said


def test_a_job_that_was_matched_after_a_loss_starts(gate):
    (gate.folder / "lost-A").touch()
    assert verdict(start_hook(gate, "Requirements = HAS_A || HAS_B\n"))
    script = (
        "import sys, nodeagent.gate_hook as hook;"
        + "hook.SECONDS_BEFORE_STARTER = 0; hook.main(sys.argv[1])"
    )
    later = subprocess.run(
        [sys.executable, "-c", script, gate.socket],
        input=b"Requirements = HAS_A || HAS_B\n",
        capture_output=True,
    )
    assert (later.returncode, later.stdout) == (0, b"")


def connect(gate):
    client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    client.settimeout(30)
    client.connect(gate.socket)
    return client


def test_64_starts_at_once_share_readings(gate):
    before = runs(gate, "A")
    with ExitStack() as stack:
        clients = [stack.enter_context(connect(gate)) for _ in range(64)]
        for client in clients:
            client.send(b"HAS_A")
        assert {(client.recv(9), client.recv(9)) for client in clients} == {(b"?", b"ok")}
    assert 1 <= runs(gate, "A") - before <= 16
    assert runs(gate, "B") == 1


def test_idle_and_garbled_requests_hold_up_no_job(gate):
    with ExitStack() as stack:
        clients = [stack.enter_context(connect(gate)) for _ in range(300)]
        for client, request in zip(clients[-3:], (b"\xff\0$(x)\n" * 9000, b"A" * 9000, b"")):
            client.send(request)
        (gate.folder / "lost-A").touch()
        assert "HAS_A is now false" in verdict(start_hook(gate, "Requirements = HAS_A\n"))
    assert "Traceback" not in gate.log


def test_a_reload_turns_the_gate_off(gate):
    gate.configure(QUIET)
    assert gate.command("reload").returncode == 0
    eventually(lambda: "_HOOK_" not in (gate.folder / "run/startd.conf").read_text())
    assert verdict(start_hook(gate, "Requirements = HAS_A\n")) == ""
