import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nodeagent.probes.software.cache import Cache
from nodeagent.probes.software.modules import loaded_as
from nodeagent.probes.software.versions import parse_version
from nodeagent.system.host import Host
from tests.fakes.nodes import lay_out
from tests.support import PROJECT, QUIET, Probed, eventually, nodeagent, require
from tests.support import tool as find_tool

PROGRAM = "#!/bin/sh\necho tool 1.2.3\n"


@pytest.fixture
def tool(public, config):
    def probe(script, settings=""):
        lay_out(public, {"tool": script})
        text = f'[software.tool]\ncommand = "{public}/tool"\n{settings}'
        return Probed("software", "--config", config(text))

    return probe


@pytest.mark.parametrize(
    ("output", "version"),
    [
        ("gcc (Ubuntu 11.4.0-1ubuntu1~22.04) 11.4.1\nCopyright 2021", "11.4.1"),
        ("x86_64-linux-gnu-g++-12 (GCC) 12.2.0 20221121 (Red Hat 12.2.0-4)", "12.2.0"),
        ('R version 4.3.1 (2023-06-16) -- "Beagle Scouts"', "4.3.1"),
        ("HYDRA build details:\n    Version:    4.0.2", "4.0.2"),
        ("v5.6.9", "5.6.9"),
        ("This is perl 5, version 36, subversion 0 (v5.36.0)", "5.36.0"),
        ("no number", None),
        (":-) SIM - sim, 2031 (-:\nSIM version:  2031\nFFT library: fftw-3.3.10", "2031"),
        ("Some MPI Library, Version 2018 Update 3 Build 20180411", "2018.3"),
        ("5.34/38", "5.34.38"),
        ("Warning: libfoo 1.1 is old\ntool 2.4", "2.4"),
        ("Loaded /opt/1.5/etc\ntool 2.4", "2.4"),
    ],
)
def test_versions(output, version):
    assert parse_version(output) == version


def test_a_command(tool, public):
    found = tool(PROGRAM)
    assert [found[name] for name in ("HAS_TOOL", "TOOL_PATH", "TOOL_VERSION")] == [
        True,
        f"{public}/tool",
        "1.2.3",
    ]


@pytest.mark.parametrize(
    ("setting", "version"), [('["-V"]', "2.0"), ('"-V"', "2.0"), ('"7.1"', "7.1"), ("false", None)]
)
def test_the_version_setting(tool, setting, version):
    assert (
        tool('#!/bin/sh\n[ "$1" = -V ] && echo 2.0', f"version = {setting}").get("TOOL_VERSION")
        == version
    )


@pytest.mark.parametrize(
    ("pattern", "version"), [(r"release (\S+)", "R9b"), (r"R\d", "R9"), ("x", None)]
)
def test_a_version_pattern(tool, pattern, version):
    found = tool("#!/bin/sh\necho tool 1.0 release R9b", f"version_pattern = '{pattern}'")
    assert (found["HAS_TOOL"], found.get("TOOL_VERSION")) == (True, version)


def test_a_program_whose_library_is_too_old_is_false(public, config):
    def build(*args, source):
        command = [find_tool("cc"), "-xc", "-", *args]
        subprocess.run(command, input=source, text=True, cwd=public, check=True)

    def build_library(version):
        (public / "versions").write_text(f"{version} {{ f; }};")
        options = "-shared -fPIC -Wl,--version-script=versions -o libf.so"
        build(*options.split(), source="int f(void) { return 0; }")

    build_library("NEW")
    main = "int f(void); int main(void) { return f(); }"
    build("-L.", "-lf", f"-Wl,-rpath,{public}", "-o", "app", source=main)
    settings = config(f'[software.app]\ncommand = "{public}/app"')
    assert Probed("software", "--config", settings)["HAS_APP"] is True
    build_library("OLD")
    assert Probed("software", "--config", settings)["HAS_APP"] is False


def test_openhpc_has_a_folder_for_each_version(captured):
    tree = {f"opt/ohpc/pub/mpi/mpich-gnu/{each}/bin/mpirun": PROGRAM for each in ("3.9", "3.10")}
    assert captured("software", tree)["MPIRUN_PATH"].endswith("/3.10/bin/mpirun")


def test_it_runs_as_an_ordinary_user_with_nothing_inherited(tool):
    script = (
        "#!/bin/sh\necho $(id -u).$(tr -cd = </proc/$$/environ | wc -c).$(ls /proc/self/fd | wc -l)"
    )
    uid, variables, descriptors = tool(script)["TOOL_VERSION"].split(".")
    assert uid != "0"
    assert (variables, descriptors) == ("0", "4")  # the fourth is the listing's own


@pytest.mark.parametrize(
    "script", ["#!/no/interpreter", "#!/bin/sh\nexit 127", "#!/bin/sh\nkill -ILL $$"]
)
def test_a_program_that_does_not_run_is_false(tool, script):
    found = tool(script)
    assert found["HAS_TOOL"] is False
    assert "TOOL_PATH" not in found


def test_a_program_that_does_not_know_the_option_is_still_there(tool):
    found = tool("#!/bin/sh\necho usage 1.0 >&2; exit 2")
    assert (found["HAS_TOOL"], found.get("TOOL_VERSION")) == (True, None)


def test_a_program_that_needs_a_home_as_open_mpi_does(tool):
    assert tool('#!/bin/sh\ntest "$HOME" && echo 5.0.7')["TOOL_VERSION"] == "5.0.7"


def test_a_program_that_hangs_is_false(tool):
    found = tool("#!/bin/sh\nsleep 100", 'timeout = "2s"')
    assert (found["HAS_TOOL"], found.readings["software:tool"]["status"]) == (False, "timeout")


def test_a_flood_is_cut_off(tool):
    assert tool("#!/bin/sh\nyes tool 1.2.3")["TOOL_VERSION"] == "1.2.3"


def test_what_a_program_forks_neither_delays_nor_outlives_the_probe(tool):
    pid = tool("#!/bin/sh\nsleep 1000 &\necho 1.$!")["TOOL_VERSION"][2:]

    def is_gone():
        return os.popen(f"cat /proc/{pid}/cmdline 2>/dev/null").read() == ""

    assert eventually(is_gone)


@pytest.mark.parametrize(("mode", "is_true"), [(0o000, False), (0o111, True)])
def test_a_folder_counts_if_jobs_can_enter_it(public, config, mode, is_true):
    (public / "x").mkdir(mode=mode)
    found = Probed("software", "--config", config(f'[software.x]\npath = "{public}/x"'))
    (public / "x").rmdir()
    assert found["HAS_X"] is is_true


def test_the_highest_match_of_the_first_path_that_has_content(captured):
    tree = {"opt/x-1.9/f": "", "opt/x-1.10/f": "", "opt/x-2/": "", "other/f": ""}
    found = captured("software", tree, '[software.x]\npath = ["/none", "/opt/x-*", "/other"]')
    assert found["X_PATH"] == "/opt/x-1.10"


def test_mpirun_is_found_in_the_usual_mpi_folders_and_not_run_under_a_root(captured):
    found = captured(
        "software", {"usr/lib64/openmpi/bin/mpirun": PROGRAM, "usr/bin/gcc": "no program"}
    )
    assert (found["MPIRUN_PATH"], found["HAS_GCC"]) == ("/usr/lib64/openmpi/bin/mpirun", False)
    assert "MPIRUN_VERSION" not in found


@pytest.mark.parametrize(
    ("name", "before", "after", "loaded"),
    [
        ("app", "", "dep/1 app/2", "app/2"),
        ("alias", "site", "site dep/1 app/2", "app/2"),
        ("app", "app/2 mpi/1", "app/2 mpi/1", "app/2"),
        ("gcc", "icc/1 mpi/1", "gcc/13 mpi/2", "gcc/13"),
        ("app/stable", "app/2 mpi/1", "app/2 mpi/1", "app/2"),
        ("app", "site", "site", ""),
    ],
)
def test_which_loaded_module_was_asked_for(name, before, after, loaded):
    assert loaded_as(name, before.split(), after.split()) == loaded


def test_a_module_that_no_job_can_load_is_false_even_with_its_command_at_hand(config):
    text = '[software.x]\nmodule = "nodeagent-none"\ncommand = "sh"\n'
    assert Probed("software", "--config", config(text))["HAS_X"] is False


def start(daemon, entry, restore_after=0):
    holds = f"[agent]\nrestore_after = {restore_after}\n[htcondor]\nmin_reconfig_gap = 0\n"
    daemon.configure(f"{holds}{QUIET}[software.app]\n{entry}")
    return daemon.start()


def test_a_folder_is_lost_with_its_mount_or_its_content(daemon, public, mount):
    lay_out(mount(public / "app"), {"file": ""})
    start(daemon, f'path = "{public}/app"').expect("HAS_APP", True)
    subprocess.run(["umount", "--lazy", public / "app"], check=True)
    daemon.expect("HAS_APP", False)
    assert "is an empty folder" in daemon.log
    lay_out(public, {"app/file": ""})
    assert daemon.command("reload").returncode == 0
    daemon.expect("HAS_APP", True)
    (public / "app/file").unlink()
    daemon.expect("HAS_APP", False)


@pytest.mark.parametrize("cause", ["reload", "mount", pytest.param("age", marks=pytest.mark.slow)])
def test_a_launcher_whose_target_is_gone(daemon, public, mount, cause):
    lay_out(public, {"bin/app": f"#!/bin/sh\nexec {public}/real", "real": PROGRAM})
    start(daemon, f'command = "{public}/bin/app"\ninterval = {0.2 if cause == "age" else 3600}')
    daemon.expect("APP_VERSION", "1.2.3")
    (public / "real").unlink()
    if cause == "reload":
        assert daemon.command("reload").returncode == 0
    elif cause == "mount":  # an event that leaves the launcher itself as it is
        subprocess.run(["mount", "--bind", public / "bin", public / "bin"], check=True)
    try:
        daemon.expect("HAS_APP", False)
    finally:
        subprocess.run(["umount", "--lazy", "--quiet", public / "bin"], check=False)


@pytest.mark.parametrize(
    ("age", "cpu_seconds", "is_prompted", "answer", "is_asked"),
    [
        (1700, 0.01, False, "", False),
        (1801, 9, False, "", True),
        (0, 0.01, True, "", True),
        (0, 0.01, False, "a fault", True),
        (100, 0.2, True, "a fault", False),
        (201, 0.2, True, "", True),
    ],
)
def test_when_a_kept_answer_is_renewed(age, cpu_seconds, is_prompted, answer, is_asked):
    first = Cache(Host(), None, 300, False)
    first.ask("q", lambda: answer, lambda _: [], bool)
    first.kept["q"].update(time=time.monotonic() - age, cpu_seconds=cpu_seconds)
    second = Cache(Host(), first.kept, 300, is_prompted)
    assert second.ask("q", lambda: "new", lambda _: [], bool) == ("new" if is_asked else answer)


class Server:
    """A file server at `point` that can hang or die, with a program called tool."""

    def __init__(self, folder):
        self.point, self.control = folder / "sw-2", folder / "control"
        self.point.mkdir()
        client = PROJECT / "tests/fakes/fuse_client.py"
        self.process = subprocess.Popen([sys.executable, client, self.point, self.control])
        eventually((self.point / "tool").exists)

    def hang(self, is_hung=True):
        self.control.write_text(json.dumps({"hang": is_hung}))

    def die(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def server(public):
    require(os.geteuid() == 0 and os.path.exists("/dev/fuse"), "needs root and FUSE")
    lay_out(public, {"sw-1/tool": PROGRAM})
    server = Server(public)
    yield server
    server.die()
    subprocess.run(["umount", "--lazy", server.point], check=True)


@pytest.mark.parametrize(
    "entry",
    [
        '[software.app]\npath = ["{0}/sw-2/tool", "{0}/sw-1/tool"]',
        '[software.app]\ncommand = "{0}/sw-*/tool"',
        '[software]\nsearch_path = ["{0}/sw-2", "{0}/sw-1"]\n[software.app]\ncommand = "tool"',
    ],
)
def test_a_dead_first_path_hides_no_second_live_or_captured(
    server, public, config, tmp_path, entry
):
    settings = config(QUIET + entry.format(public))
    assert Probed("--config", settings)["APP_PATH"] == f"{public}/sw-2/tool"
    server.die()
    live = Probed("software", "--config", settings)
    assert live["APP_PATH"] == f"{public}/sw-1/tool"
    assert nodeagent("capture", "--config", settings, cwd=tmp_path).returncode == 0
    subprocess.run(["tar", "xf", "node-capture.tar.gz"], cwd=tmp_path, check=True)
    assert Probed("software", "--root", tmp_path / "node") == live


def test_a_first_program_that_does_not_run_hides_no_second(public, config):
    lay_out(public, {"2/tool": "#!/no/interpreter", "1/tool": PROGRAM})
    found = Probed("software", "--config", config(f'[software.x]\ncommand = "{public}/*/tool"'))
    assert (found["X_PATH"], found["X_VERSION"]) == (f"{public}/1/tool", "1.2.3")


def hung_children():
    """The processes that wait on a mount for the software probe."""

    def is_hung(pid):
        return "(nodeag:software) D" in Host().text(f"/proc/{pid}/stat")

    return set(filter(is_hung, filter(str.isdecimal, os.listdir("/proc"))))


@pytest.mark.slow
def test_a_hung_first_path_hides_no_second_and_strands_one_process(daemon, server, public):
    others = hung_children()
    start(daemon, f'path = ["{public}/sw-2", "{public}/sw-1"]\ninterval = 0.2\ntimeout = 6')
    daemon.expect("APP_PATH", f"{public}/sw-2")
    server.hang()
    daemon.expect("APP_PATH", f"{public}/sw-1")
    daemon.await_readings("software:app", 20)
    assert daemon.command("reload").returncode == 0
    daemon.await_readings("software:app", 5)
    assert len(hung_children() - others) == 1
    assert [change["new"] for change in daemon.state["history"]["HAS_APP"]] == [True]
    server.hang(False)
    daemon.expect("APP_PATH", f"{public}/sw-2")


@pytest.mark.slow
def test_a_flapping_first_path_waits_until_it_is_steady_or_is_needed(daemon, public):
    lay_out(public, {"a/file": "", "b/file": ""})
    start(daemon, f'path = ["{public}/a", "{public}/b"]\ninterval = 0.1', restore_after=5)

    def move(old, new):
        (public / old).rename(public / new)
        daemon.await_readings("software:app", 2)

    for _ in range(4):
        move("a", "away")
        move("away", "a")
    daemon.expect("APP_PATH", f"{public}/a")
    move("a", "away")
    move("away", "a")
    (public / "b").rename(public / "away")
    eventually(lambda: daemon.state["advert"]["APP_PATH"] == f"{public}/a", within=3)
    changes = [Path(change["new"]).name for change in daemon.state["history"]["APP_PATH"]]
    assert (changes, daemon.log.count("APP_PATH: ")) == (["a", "b", "a", "b", "a"], 5)


def test_osgs_names_for_programs(public, config):
    settings = config(f'[software]\nsearch_path = "{public}"')
    found = Probed("software", "--config", settings)
    assert (found["HAS_PYTHON"], found["HAS_TIMEOUT"]) == (False, False)
    assert found["HAS_unsquashfs"] is os.path.exists("/usr/sbin/unsquashfs")
    tree = {
        "python": "#!/bin/sh\necho Python 2.7.18 >&2",
        "timeout": f"-> {find_tool('timeout')}",
        "unsquashfs": "#!/bin/sh\necho SYNTAX >&2; exit 1",
    }
    lay_out(public, tree)
    found = Probed("software", "--config", settings)
    assert (found["HAS_PYTHON"], found["PYTHON_VERSION"]) == (True, "2.7.18")
    assert (found["HAS_TIMEOUT"], found["HAS_unsquashfs"]) == (True, True)
    assert found.keys().isdisjoint(("TIMEOUT_PATH", "UNSQUASHFS_VERSION", "HAS_NUMPY"))


def test_numpy_counts_with_scipy_in_either_python(public, config):
    python = f'#!/bin/sh\nPYTHONPATH={public}/lib exec /usr/bin/python3 -SB "$@"'
    lay_out(public, {"python": "#!/bin/sh\nexit 1", "python3": python, "lib/numpy.py": ""})
    settings = config(f'[software]\nsearch_path = "{public}"\ncheck_numpy = true')
    assert Probed("software", "--config", settings)["HAS_NUMPY"] is False
    lay_out(public, {"lib/scipy/__init__.py": "", "lib/scipy/stats.py": ""})
    assert Probed("software", "--config", settings)["HAS_NUMPY"] is True
