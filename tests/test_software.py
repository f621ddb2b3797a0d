import os
import subprocess

import pytest

from nodeagent.probes.software.versions import parse_version
from tests.fakes.nodes import lay_out
from tests.support import Probed, eventually
from tests.support import tool as find_tool

PROGRAM = "#!/bin/sh\necho tool 1.2.3\n"
MODULES = "usr/share/modulefiles"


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


def test_the_highest_match_of_the_first_path_that_exists(captured):
    tree = {"opt/x-1.9/": "", "opt/x-1.10/": "", "other/": ""}
    found = captured("software", tree, '[software.x]\npath = ["/none", "/opt/x-*", "/other"]')
    assert found["X_PATH"] == "/opt/x-1.10"


def test_mpirun_is_found_in_the_usual_mpi_folders_and_not_run_under_a_root(captured):
    found = captured(
        "software", {"usr/lib64/openmpi/bin/mpirun": PROGRAM, "usr/bin/gcc": "no program"}
    )
    assert (found["MPIRUN_PATH"], found["HAS_GCC"]) == ("/usr/lib64/openmpi/bin/mpirun", False)
    assert "MPIRUN_VERSION" not in found


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ({}, "app/1.10"),
        ({f"{MODULES}/app/default": "-> 1.9.lua"}, "app/1.9"),
        ({f"{MODULES}/app/.version": '#%Module\nset ModulesVersion "1.9"'}, "app/1.9"),
        ({f"{MODULES}/app/.modulerc.lua": 'module_version("app/1.9", "default")'}, "app/1.9"),
        ({"etc/lmod/.modulespath": "# site\n/sw/*/mod\n", "sw/a/mod/app/0.5.lua": "x"}, "app/0.5"),
        (
            {"etc/environment-modules/initrc": "module use --append {/sw}", "sw/app/3": "#%Module"},
            "app/3",
        ),
    ],
)
def test_modules(captured, extra, expected):
    versions = {
        "1.9.lua": "x",
        "1.10": "#%Module1.0",
        "2.0": "notes",
        ".3.0.lua": "x",
        "4.0~": "#%Module",
    }
    tree = {f"{MODULES}/app/{name}": text for name, text in versions.items()}
    tree |= {"usr/share/lmod/lmod/init/sh": "", **extra}
    found = captured(
        "software", tree, '[software.app]\nmodule = "app"\n[software.no]\nmodule = "app/5"'
    )
    assert (found["APP_MODULE"], found["APP_VERSION"]) == (expected, expected[4:])
    assert (found["HAS_APP"], found["HAS_NO"], found["HAS_MODULES"]) == (True, False, True)
