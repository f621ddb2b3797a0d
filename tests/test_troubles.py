"""What goes wrong with the agent itself, where no scheduler is needed to see it."""

import json
import os
import pty
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from nodeagent.config import last_good
from nodeagent.model import BadInput, Problem, Reading
from nodeagent.probes import gpu
from nodeagent.runtime.task import Outcome
from nodeagent.survey import settle
from nodeagent.system.files import Places
from tests.fakes.nodes import lay_out
from tests.support import NODEAGENT, PROJECT, QUIET, eventually, fetch, nodeagent, require

GOOD = f"{QUIET}[pbs]\n[attributes]\nRack = 7\n"


def site_probe(public, script, settings=""):
    lay_out(public, {"check": f"#!/bin/sh\ncd {public}\n{script}\n"})
    return f'[site_probe.s]\ncommand = ["{public}/check"]\nprovides = "A"\n{settings}\n'


def test_after_a_typo_and_a_reboot_all_goes_on_with_the_last_good_config(daemon, public):
    daemon.configure(GOOD)
    daemon.start()
    daemon.configure(f"{GOOD}[agnet]")
    assert daemon.command("reload").returncode == 2
    daemon.stop()
    (public / "run/state.json").unlink()
    assert daemon.start().state["advert"]["Rack"] == 7
    status = daemon.command("status")
    assert (status.returncode, "agnet: unknown table" in status.stdout.split("\n")[0]) == (1, True)
    assert "nodeagent_config_ok 0.0" in eventually(lambda: fetch(daemon.url))
    assert json.loads(daemon.command("feed", "pbs").stdout)["rack"] == 7
    assert "agnet" in daemon.command("doctor").stdout
    assert daemon.command("override", "Rack=8", "--for", "1h", "--reason", "x").returncode == 0
    daemon.expect("Rack", 8)
    daemon.stop()
    assert "Rack >= 7" in daemon.command("explain", "Rack").stdout
    assert daemon.command("check-config").returncode == 2


def test_a_user_that_cannot_be_looked_up_may_come_back(tmp_path, config, monkeypatch):
    require(os.geteuid() == 0, "needs root, as only root looks the user up")
    path, places = config('[agent]\nprobe_user = "nobody"'), Places("", str(tmp_path), True)
    path.chmod(0o600)
    good = last_good.load_and_keep(str(path), places)
    assert Path(last_good.path_in(places)).stat().st_mode & 0o077 == 0
    monkeypatch.setattr("pwd.getpwnam", {}.__getitem__)
    with pytest.raises(Problem, match="no user nobody") as raised:
        last_good.load_and_keep(str(path), places)
    assert not isinstance(raised.value, BadInput)  # so the daemon tries again
    assert last_good.recall(str(path), places) == good


def test_reloads_in_a_row_hold_up_neither_a_hang_nor_the_heartbeat(daemon, public):
    probe = site_probe(public, "test -e hang && sleep 99; echo A = true", "timeout = 2")
    daemon.configure(f"[agent]\nexpire_after = 1\n{QUIET}{probe}")
    daemon.start()
    (public / "hang").touch()
    struck = time.monotonic()

    def is_lost():
        daemon.process.send_signal(signal.SIGHUP)
        state = daemon.state
        return "A" not in state["advert"] or vouched.append(state["alive"])

    vouched = []
    eventually(is_lost, pause=0.3)
    assert max(vouched) > struck + 0.6


def test_a_slow_probe_after_a_restart_loses_only_its_own_claims(daemon, public):
    probe = site_probe(public, "test -e slow && sleep 99; echo A = true")
    daemon.configure(f"[agent]\nexpire_after = 6\n{GOOD}{probe}")
    daemon.start().stop()
    (public / "slow").touch()
    advert = daemon.start().state["advert"]
    assert ("A" in advert, "HAS_GCC" in advert) == (False, True)
    assert daemon.command("status").returncode == 0


@pytest.mark.parametrize("leaver", ["setsid", "timeout 999"])
@pytest.mark.parametrize("ending", ["", "sleep 999"])
def test_what_leaves_the_process_group_is_killed_too(public, config, leaver, ending):
    (public / "pids").touch()
    (public / "pids").chmod(0o666)
    script = f"({leaver} sh -c 'echo $$ > pids; exec sleep 999' &); until [ -s pids ]; do :; done"
    nodeagent(
        "probe",
        "site_probe",
        "--config",
        config(site_probe(public, f"{script}\n{ending}", "timeout = 0.7")),
    )
    pid = int((public / "pids").read_text())
    assert eventually(lambda: not os.popen(f"cat /proc/{pid}/cmdline 2>/dev/null").read())


def test_a_probe_that_is_killed_for_memory_is_tried_ever_less_often(daemon, public):
    (public / "times").touch()
    (public / "times").chmod(0o666)
    daemon.configure(
        QUIET + site_probe(public, "date +%s.%N >> times; kill -KILL $$", "interval = 0.1")
    )
    daemon.start()
    times = eventually(lambda: len(found := (public / "times").read_text().split()) >= 5 and found)
    assert float(times[4]) - float(times[3]) >= 0.8


def test_could_not_tell_says_nothing_of_the_gpus():
    target, unsure = gpu.PROBE.target({"entries": {}}, "drivers"), Outcome("failed", unsure=True)
    memo = {"ids": {}, "offline": ["GPU-1"]}
    values = settle(target, unsure, Reading("failed", "", memo=memo, unsure=True)).values
    assert {name: value for name, value in values.items() if value is not None} == {
        "NODE_GPU_OFFLINE": ["GPU-1"]
    }


def test_status_sees_damaged_overrides_which_stay_in_force(daemon, public):
    daemon.configure(GOOD)
    daemon.start().command("override", "Rack=8", "--for", "1h", "--reason", "x")
    daemon.expect("Rack", 8)
    (public / "run/overrides.json").write_text("{damaged")
    daemon.stop()
    assert daemon.start().state["advert"]["Rack"] == 8
    assert daemon.command("status").stdout.startswith("CRITICAL: overrides may not be in force")


def test_status_sees_that_the_metrics_port_is_taken(daemon):
    daemon.configure(QUIET)
    with socket.create_server(("127.0.0.1", daemon.port)):
        daemon.start()
        assert eventually(lambda: daemon.command("status").stdout.startswith("WARNING: metrics: "))


def test_overrides_can_be_cleared_on_a_full_disk(daemon, public, mount):
    mount(public / "run", size="64k")
    daemon.configure(QUIET)
    for name in "AB":
        daemon.command("override", f"{name}=1", "--for", "1h", "--reason", "x")
    with suppress(OSError):
        (public / "run/filler").write_bytes(bytes(128 * 1024))
    assert daemon.command("override", "clear", "A").returncode == 0
    assert list(json.loads(daemon.command("override", "list", "--format", "json").stdout)) == ["B"]
    assert daemon.command("override", "clear").stdout == "nothing is overridden\n"


@pytest.mark.parametrize("closed", [">&-", "<&- >&- 2>&-", "> /dev/full"])
@pytest.mark.parametrize("command", ["probe", "status", "--help"])
def test_a_closed_output_gives_no_traceback(closed, command):
    shell = ["sh", "-c", f'exec "$@" {closed}', "-", *NODEAGENT, command]
    done = subprocess.run(shell, cwd=PROJECT, stderr=subprocess.PIPE, text=True)
    assert "Traceback" not in done.stderr
    assert command != "probe" or done.returncode == ("full" in closed)


@pytest.mark.parametrize("form", ["classad", "config"])
def test_no_format_sends_an_escape_to_a_terminal(config, form):
    path = config('[attributes]\nOdd = "\\u001b[2J"')
    reader, terminal = pty.openpty()
    command = [*NODEAGENT, "probe", "attributes", "--format", form, "--config", path]
    subprocess.run(command, stdout=terminal, cwd=PROJECT, check=True)
    assert b'Odd = "\\x1b[2J"' in os.read(reader, 65536)
