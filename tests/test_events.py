"""Faults that the daemon learns of at once. No interval here is shorter than a day."""

import os
import subprocess
import time

import pytest

from nodeagent.daemon.file_watch import FileWatch, Sighting
from nodeagent.daemon.pacing import Budget
from nodeagent.htcondor.job_history import failed_quickly
from nodeagent.runtime.supervisor import Supervisor
from tests.fakes.nodes import lay_out
from tests.support import NODEAGENT, QUIET, eventually, require, tool

NO_POLLING = (
    f'[agent]\ninterval = "300d"\nrestore_after = 0\n[htcondor]\nmin_reconfig_gap = 0\n{QUIET}'
)


def test_a_repository_that_is_mounted_and_unmounted(daemon, public, mount):
    daemon.configure(f'{NO_POLLING}[cvmfs]\nbase = "{public}/cvmfs"\ninterval = "300d"')
    daemon.start()
    files = lay_out(mount(public / "files"), {"file": "x"})
    repository = mount(public / "cvmfs/a.org")
    daemon.expect("HAS_CVMFS_a_org", False)
    subprocess.run(["mount", "--bind", files, repository], check=True)
    try:
        daemon.expect("HAS_CVMFS_a_org", True)
    finally:
        subprocess.run(["umount", "--lazy", repository], check=True)
    daemon.expect("HAS_CVMFS_a_org", False)


@pytest.fixture
def app(daemon, public, mount):
    tree = {"real/1.0/bin/app": "#!/bin/sh\necho 1.0", "current": "-> real/1.0"}
    lay_out(mount(public / "sw"), tree)
    daemon.configure(f'{NO_POLLING}[software.app]\ncommand = "{public}/sw/current/bin/app"')
    daemon.start().expect("HAS_APP", True)
    return daemon


@pytest.mark.parametrize(
    ("fault", "repair"),
    [
        ("mv sw/real/1.0/bin/app sw/app", "mv sw/app sw/real/1.0/bin"),
        ("mv sw/real sw/old", "mv sw/old sw/real"),
        ("rm sw/current", "ln -s real/1.0 sw/current"),
        ("chmod 000 sw/real/1.0", "chmod 755 sw/real/1.0"),
        ("chmod 644 sw/current/bin/app", "chmod 755 sw/current/bin/app"),
        ("mount -t tmpfs turn{} sw/real", "umount sw/real"),
    ],
)
def test_software_and_the_way_to_it(app, public, fault, repair):
    for turn, (command, is_there) in enumerate([(fault, False), (repair, True)] * 2):
        subprocess.run(command.format(turn).split(), cwd=public, check=True)
        app.expect("HAS_APP", is_there)


def test_a_change_between_a_reading_and_its_watch(public):
    lay_out(public, {"app": "#!"})
    supervisor, changes = Supervisor(), []
    seen = Sighting(is_sound=True, time=time.time())
    (public / "app").chmod(0o644)
    FileWatch(supervisor, changes.append).follow("key", [str(public / "app")], seen)
    deadline = supervisor.loop.after(20, int)
    while deadline.is_set and not changes:
        supervisor.loop.turn()
    assert changes == [{"key"}]


def test_a_program_that_is_overwritten(app, public):
    lay_out(public, {"sw/current/bin/app": "#!/bin/sh\necho 2.0"})
    app.expect("APP_VERSION", "2.0")


def test_the_mount_that_software_lies_on(app, public):
    subprocess.run(["umount", "--lazy", public / "sw"], check=True)
    app.expect("HAS_APP", False)


def test_a_network_link_prompts_a_reading_of_rdma(daemon, monkeypatch):
    require(os.geteuid() == 0, "needs root, for a network namespace")
    monkeypatch.setattr("tests.support.NODEAGENT", ["unshare", "--net", *NODEAGENT])
    daemon.configure(NO_POLLING.replace("[infiniband]\nenabled = false\n", ""))
    before = daemon.start().state["readings"]["infiniband:"]
    inside = ["nsenter", "--net", "--target", str(daemon.process.pid)]
    subprocess.run([*inside, tool("ip"), "link", "set", "lo", "up"], check=True)
    assert eventually(lambda: daemon.state["readings"]["infiniband:"] != before)


@pytest.mark.parametrize(
    ("record", "is_failure"),
    [
        (b"ExitCode = 1\nJobDuration = 0.00135\n", True),
        (b"ExitBySignal = true\nExitSignal = 4\nJobDuration = 2.5\n", True),
        (b'Owner = "could not be started"\n', True),
        (b"ExitCode = 0\nJobDuration = 0.5\n", False),
        (b"ExitCode = 1\nJobDuration = 3600.1\n", False),
    ],
)
def test_which_jobs_have_failed_quickly(record, is_failure):
    assert failed_quickly(record) is is_failure


def test_events_in_a_stream_cost_a_fixed_share_of_a_core(monkeypatch):
    now, spent = 0.0, 0.0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    budget = Budget(share=0.005, burst=1)
    assert budget.spend(0.9) == 0
    while now < 3600:
        now += budget.spend(0.04) + 0.01
        spent += 0.04
    assert spent == pytest.approx(0.005 * 3600, abs=0.2)
