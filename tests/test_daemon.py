"""The daemon with no scheduler beside it."""

import json
import os
import signal
import socket
import time
from pathlib import Path

import pytest

from tests.fakes.nodes import lay_out
from tests.support import QUIET, eventually, fetch, nodeagent


def app_config(folder, restore_after="1h"):
    return (
        f'[agent]\nrestore_after = "{restore_after}"\n[htcondor]\nmin_reconfig_gap = 0\n{QUIET}'
        f'[software.app]\npath = "{folder}/app"\ninterval = 0.1\n[health]\nrequire = ["HAS_APP"]\n'
    )


@pytest.fixture
def running(daemon, public):
    (public / "app").touch()
    daemon.configure(app_config(public))
    return daemon.start()


@pytest.fixture
def holding(running, public):
    (public / "app").unlink()
    running.expect("HAS_APP", False)
    (public / "app").touch()
    eventually(lambda: "HAS_APP" in running.state["held"])
    return running


def test_one_line_for_each_change_and_silence_otherwise(running, public):
    assert f"the fragment stays in {public}/run/startd.conf" in running.log
    before = running.log
    running.await_readings("software:app", 5)
    (public / "app").unlink()
    running.expect("HAS_APP", False)
    lines = running.log.removeprefix(before).splitlines()
    assert [line.partition(":")[0] for line in lines] == [
        "APP_PATH",
        "HAS_APP",
        "NODE_IS_HEALTHY",
        "NODE_STATUS",
    ]
    assert lines[1] == f"HAS_APP: true -> false (nothing that a job can reach at {public}/app)"
    eventually(lambda: "HAS_APP = False" in (public / "run/startd.conf").read_text())


def test_a_lost_capability_returns_by_itself(daemon, public):
    (public / "app").touch()
    daemon.configure(app_config(public, "1s"))
    daemon.start()
    (public / "app").unlink()
    daemon.expect("NODE_IS_HEALTHY", False)
    (public / "app").touch()
    daemon.expect("NODE_STATUS", "OK")


def test_a_restart_changes_nothing_and_forgets_no_hold(holding, public):
    fragment = public / "run/startd.conf"
    eventually(lambda: "HAS_APP = False" in fragment.read_text())
    due, written, log = holding.state["held"]["HAS_APP"]["due"], fragment.stat(), holding.log
    holding.stop()
    holding.start()
    assert holding.state["held"]["HAS_APP"]["due"] == due
    assert fragment.stat().st_mtime_ns == written.st_mtime_ns
    assert "->" not in holding.log.removeprefix(log)


def test_a_reload_is_not_held_and_a_bad_file_changes_nothing(holding, public):
    holding.configure("[agent]\nintervall = 1")
    holding.process.send_signal(signal.SIGHUP)
    eventually(lambda: "the old config stays in force" in holding.log)
    assert "nodeagent_config_ok 0.0" in fetch(holding.url)
    assert "HAS_APP" in holding.state["held"]
    holding.configure(app_config(public) + "[attributes]\nRack = 7")
    holding.process.send_signal(signal.SIGHUP)
    holding.expect("Rack", 7)
    holding.expect("HAS_APP", True)
    holding.configure(QUIET)
    holding.process.send_signal(signal.SIGHUP)
    holding.expect("HAS_APP", None)


def test_one_reload_moves_health_from_a_site_probe_to_the_config(daemon):
    script = 'command = ["/bin/echo", "NODE_IS_HEALTHY = true"]\nprovides = "NODE_IS_HEALTHY"'
    daemon.configure(f"{QUIET}[site_probe.health]\n{script}")
    daemon.start()
    daemon.configure(f"{QUIET}[health]\nrequire = []")
    daemon.process.send_signal(signal.SIGHUP)
    daemon.expect("NODE_STATUS", "OK")
    assert [change["new"] for change in daemon.state["history"]["NODE_IS_HEALTHY"]] == [True]


def test_status_and_explain(holding):
    status = holding.command("status")
    assert status.returncode == 2
    assert status.stdout.startswith("CRITICAL: the node is not healthy: HAS_APP is false")
    assert status.stdout.endswith("fix  nodeagent explain NODE_IS_HEALTHY\n")
    held = json.loads(holding.command("status", "--format", "json").stdout)["held"]["HAS_APP"]
    assert held == {"value": True, "until": pytest.approx(time.time() + 3600, abs=60)}

    explained = holding.command("explain", "has_app").stdout
    assert "true -> false: nothing that a job can reach" in explained
    assert "becomes true at" in explained
    assert "-> undefined: nothing that a job" in holding.command("explain", "app_path").stdout
    assert explained.endswith("requirements = HAS_APP == True\n")
    assert (
        json.loads(holding.command("explain", "HAS_APP", "--format", "json").stdout)["value"]
        is False
    )


def test_status_exit_codes(daemon, public):
    daemon.configure(QUIET)
    assert daemon.command("status").returncode == 3
    assert daemon.start().command("status").returncode == 0
    daemon.stop()
    assert daemon.command("status").returncode == 2
    daemon.configure(QUIET + '[site_probe.x]\ncommand = ["/bin/false"]\nprovides = "A"')
    assert daemon.start().command("status").returncode == 1


@pytest.mark.slow
def test_only_one_agent_at_a_time(running):
    for command in ("apply", "withdraw", "run"):
        done = running.command(command)
        assert done.returncode == 1
        assert "owns the advert" in done.stderr


def test_an_override_shows_everywhere_and_ends_by_itself(running):
    assert (
        running.command("override", "has_app=false", "--for", "4s", "--reason", "repair").returncode
        == 0
    )
    running.expect("NODE_STATUS", "HAS_APP is false (overridden: repair)")
    assert 'override_end_timestamp_seconds{name="HAS_APP"}' in fetch(running.url)
    assert running.state["overrides"]["HAS_APP"]["reason"] == "repair"
    running.expect("HAS_APP", True)
    assert "its override has ended" in running.log


def test_overrides_are_listed_and_cleared(running):
    for assignment in ("Note=two words", "APP_PATH=undefined"):
        running.command("override", assignment, "--for", "2h", "--reason", "test")
    running.expect("APP_PATH", None)
    assert 'override  Note is "two words" until' in running.command("status").stdout
    assert list(json.loads(running.command("override", "list", "--format", "json").stdout)) == [
        "Note",
        "APP_PATH",
    ]
    running.command("override", "clear", "note")
    running.expect("Note", None)
    assert running.command("override", "clear").stdout == "nothing is overridden\n"


@pytest.mark.parametrize(
    "assignment", ["START=false", "HAS_APP=flase", "a-b=1", "Note=a\\", "Note"]
)
def test_bad_overrides(daemon, public, assignment):
    daemon.configure(app_config(public))
    assert daemon.command("override", assignment, "--for", "1h", "--reason", "x").returncode == 2


def test_overrides_of_format_1_are_read_after_a_reboot_and_a_damaged_file_is_kept(daemon, public):
    stored = {
        "value": 5,
        "reason": "r",
        "seconds": 900,
        "until": time.time() + 600,
        "boot": "old",
        "ends": 1,
    }
    overrides = {"Kept": stored, "Over": {**stored, "until": 5}}
    lay_out(public, {"run/overrides.json": json.dumps({"format": 1, "overrides": overrides})})
    daemon.configure(QUIET)
    assert list(daemon.start().state["overrides"]) == ["Kept"]
    (public / "run/overrides.json").write_text("{damaged")
    assert (
        "mend or delete it"
        in daemon.command("override", "A=1", "--for", "1h", "--reason", "x").stderr
    )
    assert (public / "run/overrides.json").read_text() == "{damaged"


def test_a_program_that_has_not_changed_is_not_run_again(daemon, public):
    lay_out(public, {"tool": "#!/bin/sh\necho 1.$$"})
    daemon.configure(f'{QUIET}[software.tool]\ncommand = "{public}/tool"\ninterval = 0.1')
    version = daemon.start().state["advert"]["TOOL_VERSION"]
    daemon.await_readings("software:tool", 5)
    assert daemon.state["advert"]["TOOL_VERSION"] == version
    lay_out(public, {"tool": "#!/bin/sh\necho 2.0 now"})
    daemon.expect("TOOL_VERSION", "2.0")


def test_systemd_is_told_of_readiness_reloads_and_life(daemon):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0nodeagent-test-{os.getpid()}")
        systemd.settimeout(30)
        daemon.env.update(NOTIFY_SOCKET=f"@nodeagent-test-{os.getpid()}", WATCHDOG_USEC="2000000")
        daemon.configure(QUIET)
        daemon.start().process.send_signal(signal.SIGHUP)
        heard = []
        while heard.count("READY=1") < 2 or heard.count("WATCHDOG=1") < 2:
            heard.append(systemd.recv(100).decode().partition("\n")[0])
    assert "RELOADING=1" in heard


@pytest.mark.slow
def test_ten_thousand_children_leave_memory_descriptors_and_zombies_flat(daemon, public):
    entry = '[site_probe.s{0}]\ncommand = ["/bin/echo", "A{0} = 1"]\n'
    entry += 'provides = "A{0}"\ninterval = 0.1\n'
    entries = "".join(map(entry.format, range(50)))
    # One of them counts its runs, since the state is not written after each.
    lay_out(public, {"count": f"#!/bin/sh\necho >> {public}/runs; echo A0 = 1", "runs": ""})
    (public / "runs").chmod(0o666)
    daemon.configure(QUIET + entries.replace("/bin/echo", f"{public}/count", 1))
    proc = Path(f"/proc/{daemon.start().process.pid}")

    def usage():
        """At the quietest of some moments."""
        samples = []
        for _ in range(200):
            children = (proc / "task" / proc.name / "children").read_text().split()
            pages = int((proc / "statm").read_text().split()[1])
            samples.append((pages, len(os.listdir(proc / "fd")), len(children)))
            time.sleep(0.003)
        return [min(column) for column in zip(*samples)]

    def await_rounds(count):
        goal = (public / "runs").stat().st_size + count
        eventually(lambda: (public / "runs").stat().st_size >= goal, within=900, pause=0.5)

    await_rounds(20)
    pages, descriptors, children = usage()
    await_rounds(200)
    pages_after, descriptors_after, children_after = usage()
    assert pages_after - pages < 128
    # Some dozens of children are at work at any moment.
    assert descriptors_after <= descriptors + 50
    assert children_after <= children + 50


def test_a_restart_does_not_vouch_for_what_it_has_not_read(daemon, public):
    lay_out(
        public, {"check": f"#!/bin/sh\nwhile [ -e {public}/slow ]; do sleep 0.1; done; echo A=1"}
    )
    daemon.configure(f'{QUIET}[site_probe.s]\ncommand = ["{public}/check"]\nprovides = "A"')
    daemon.start().stop()
    vouched = daemon.state["alive"]
    (public / "slow").touch()
    daemon.launch()
    # The second line shows that this run has published, with the reading still out.
    eventually(lambda: daemon.log.count("the fragment stays in") == 2)
    assert daemon.command("override", "B=1", "--for", "1h", "--reason", "x").returncode == 0
    daemon.expect("B", 1)
    assert (daemon.state["alive"], daemon.state["advert"]["A"]) == (vouched, 1)
    (public / "slow").unlink()
    eventually(daemon.is_ready)


def test_expiry_keeps_only_what_cannot_change(daemon, public):
    daemon.configure("[agent]\nexpire_after = 1\n[attributes]\nRack = 1")
    daemon.start().stop()
    assert nodeagent("expire", env=daemon.env).returncode == 0
    text = (public / "run/startd.conf").read_text()
    assert all(name in text for name in ("Rack", "HAS_AVX2", "OSGVO_OS_STRING"))
    assert "HAS_GCC" not in text
    assert "HAS_GCC" in daemon.start().state["advert"]


def test_an_output_that_the_config_no_longer_names_is_withdrawn(daemon, public):
    daemon.configure(QUIET, f'textfile = "{public}/old.prom"')
    daemon.start().stop()
    assert (public / "run/startd.conf").exists()
    daemon.configure(QUIET, f'textfile = "{public}/new.prom"')
    daemon.start()
    eventually(lambda: [path.name for path in public.glob("*.prom")] == ["new.prom"])
    daemon.configure(f"{QUIET}[htcondor]\nenabled = false")
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: not [*public.glob("*.prom"), *public.glob("run/startd.conf")])


def test_a_value_that_is_refused_is_named_and_harms_nothing(daemon):
    daemon.configure(f"{QUIET}[attributes]\nOdd = nan\nOdder = [inf]\nFine = 1")
    advert = daemon.start().state["advert"]
    assert (advert["Fine"], advert.keys() & {"Odd", "Odder"}) == (1, set())
    assert "Odd is not published: it is not a finite number" in daemon.log
    assert daemon.command("status").returncode == 1
