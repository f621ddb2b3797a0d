import json
import os
import pty
import subprocess
import tarfile

import pytest

from nodeagent import __version__
from nodeagent.commands.capture import anonymiser
from nodeagent.system.recording import RecordingHost, needed_lines
from tests.fakes.nodes import lay_out
from tests.support import NODEAGENT, PROJECT, Probed, nodeagent

FIXED = '[attributes]\nRack = "B$12\\u001b[2J"\nFloor = 3\nTags = ["a", 1.5]\n'


@pytest.mark.parametrize(
    "node", sorted((PROJECT / "tests/nodes").iterdir()), ids=lambda path: path.name
)
def test_captured_nodes(node):
    assert Probed("--root", node) == json.loads((node / "expected.json").read_text())


def test_version_and_usage():
    assert nodeagent("--version").stdout == f"nodeagent {__version__}\n"
    for args in ([], ["probe", "--format", "x"], ["probe", "--root", "/none"], ["match"]):
        assert nodeagent(*args).returncode == 2
    assert "did you mean cvmfs?" in nodeagent("probe", "cvfms").stderr


def test_formats(config):
    def shown(form):
        return nodeagent("probe", "attributes", "--format", form, "--config", config(FIXED)).stdout

    assert shown("classad") == 'Floor = 3\nRack = "B$12\x1b[2J"\nTags = {"a", 1.5}\n'
    assert shown("config").split("\n")[2:6] == [
        'Rack = "B$(DOLLAR)12\x1b[2J"',
        'Tags = {"a", 1.5}',
        "STARTD_ATTRS = $(STARTD_ATTRS) Floor Rack Tags",
        "SYSTEM_STARTD_ATTRS = $(SYSTEM_STARTD_ATTRS) Floor Rack Tags",
    ]
    assert "\x1b" not in shown("table")


def test_the_table_gives_reasons(tmp_path):
    rows = [
        line.split(None, 2) for line in nodeagent("probe", "--root", tmp_path).stdout.splitlines()
    ]
    assert ["HAS_R", "false", "no program R in /usr/local/bin:/usr/bin:/bin"] in rows
    assert ["MEMLOCK_KB", "undefined"] in [row[:2] for row in rows]
    assert all(len(row) == 3 for row in rows)


def test_a_terminal_gets_colour_and_is_told_what_takes_long(public, config):
    lay_out(public, {"slow": "#!/bin/sh\nsleep 1.5"})
    path = config(f'[software.slow]\ncommand = "{public}/slow"')
    reader, terminal = pty.openpty()
    command = [*NODEAGENT, "probe", "software", "--config", path]
    env = {"PYTHONPATH": str(PROJECT)}
    subprocess.run(command, stdout=terminal, stderr=terminal, env=env, check=True)
    os.close(terminal)
    screen = os.read(reader, 65536).decode()
    assert "for software slow" in screen
    assert "\x1b[32mtrue" in screen


def test_apply_dry_run_and_withdraw(config, tmp_path):
    folder = tmp_path / "run"

    def run(text, *args):
        done = nodeagent(
            *args, "--config", config(text), env={"NODEAGENT_DIR": str(folder)}, umask=0o077
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "+Floor = 3\n" in run(FIXED, "apply", "--dry-run")
    assert not folder.exists()
    assert f"stays in {folder}/startd.conf" in run(FIXED, "apply")
    assert (folder / "startd.conf").stat().st_mode & 0o777 == 0o644
    assert "would not change" in run(FIXED, "apply", "--dry-run")
    assert "-Floor = 3\n+Floor = 4\n" in run(FIXED.replace("= 3", "= 4"), "apply", "--dry-run")
    run("broken since", "withdraw")
    assert not (folder / "startd.conf").exists()


def test_explain_with_no_daemon_probes(config, tmp_path):
    def explain(name):
        return nodeagent(
            "explain", name, "--config", config(FIXED), env={"NODEAGENT_DIR": str(tmp_path)}
        )

    assert explain("floor").stdout.endswith("requirements = Floor >= 3\n")
    assert "did you mean HAS_GCC?" in explain("HAS_GCX").stderr


def test_a_capture_replays_and_holds_no_secret(public, config, tmp_path):
    tree = {
        "real/app-2/tool": "#!/bin/sh\necho tool 4.5 SECRET",
        "broken": "#!/bin/sh\necho SECRET >&2; exit 127",
        "opt": f"-> {public}/real",
    }
    lay_out(public, tree)
    path = config(
        f'[software.t]\ncommand = "{public}/opt/app-*/tool"\n'
        f'[software.v]\ncommand = "{public}/opt/app-2/tool"\nversion = ["--key", "SECRET"]\n'
        f'[software.broken]\ncommand = "{public}/broken"\n'
        '[attributes]\nWho = "SECRET"'
    )
    assert nodeagent("capture", "--config", path, cwd=tmp_path).returncode == 0
    assert nodeagent("capture", "--config", path, cwd=tmp_path).returncode == 2
    subprocess.run(["tar", "xf", "node-capture.tar.gz"], cwd=tmp_path, check=True)
    live = Probed("--config", path)
    del live["Who"]
    assert live["T_VERSION"] == "4.5"
    assert Probed("--root", tmp_path / "node") == live
    assert json.loads((tmp_path / "node/expected.json").read_text()) == live
    with tarfile.open(tmp_path / "node-capture.tar.gz") as archive:
        content = b"".join(archive.extractfile(each).read() for each in archive if each.isfile())
        assert f"node/proc/{os.getpid()}" not in archive.getnames()
    assert b"SECRET" not in content


def test_a_capture_drops_names_addresses_and_serial_numbers(monkeypatch):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("", "wn12.example.org", "", "", "")))
    text = "wn12.example.org wn12 wn123 GPU-a0223334-4445-5667-899a-abbccddeeff0"
    assert anonymiser()(text) == "host host wn123 GPU-00000000-0000"
    assert needed_lines("/proc/cpuinfo", "Features : fp\nSerial : 42\n") == "Features : fp\n"
    assert needed_lines("/etc/cvmfs/default.local", "CVMFS_HTTP_PROXY=http://192.0.2.1\n") == ""
    for line in ("CVMFS_REPOSITORIES=a,b", 'CVMFS_REPOSITORIES="a,\nb"'):
        for rest in ("; P=http://u:SECRET@h", " P=http://u:SECRET@h", " # SECRET"):
            assert needed_lines("/etc/cvmfs/default.local", line + rest) == f"{line}\n"
    mounts = "5 1 0:9 /x /cvmfs/a.org ro - nfs 192.0.2.1:/x ro,addr=192.0.2.1\n"
    mounts += "6 1 0:8 / /home/b rw - xfs d rw"
    assert (
        RecordingHost("/cvmfs").bare_mounts(mounts) == "5 1 0:0 / /cvmfs/a.org rw - nfs none rw\n"
    )
