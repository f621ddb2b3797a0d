import os
import shutil

import pytest

from tests.fakes.cron_scripts import HABITS
from tests.fakes.nodes import lay_out
from tests.support import QUIET, Probed, nodeagent, require


@pytest.fixture
def site(public, config):
    def probe(body=None, command=None, provides=("HAS_A", "Size", "NODE_STATUS"), more=""):
        if body:
            lay_out(public, {"bin/check": f"#!/bin/sh\n{body}"})
        command = command or [f"{public}/bin/check"]
        text = f"[site_probe.s]\ncommand = {command}\nprovides = {list(provides)}\n{more}"
        return Probed("site_probe", "--config", config(text + "\ntimeout = 3"))

    return probe


def test_a_startd_cron_script_works_unchanged(site):
    lines = r"# note\r\nhas_a=TRUE\r\n\n Size = 1.5e3\n"
    lines += r'NODE_STATUS = "a \\"b\\" $(LOG)"\n- update:true\n'
    found = site(f"printf '{lines}'")
    assert found == {"HAS_A": True, "Size": 1500.0, "NODE_STATUS": 'a "b" $(LOG)'}
    assert found.readings["site_probe:s"]["status"] == "ok"


@pytest.mark.parametrize(
    "line",
    [
        "START = False",
        "Size = Memory * 2",
        'Size = "a" + "b"',
        "Size = $(LOG)",
        "Size = time()",
        "include : /x",
    ],
)
def test_undeclared_names_and_expressions_are_ignored_and_reported(site, line):
    found = site(f"echo HAS_A = true; echo '{line}'")
    assert found == {"HAS_A": True}
    assert found.reason("site_probe:s").startswith(f"ignored {line.split()[0]}")


@pytest.mark.parametrize("ending", ["exit 1", "sleep 100", "yes", "kill -SEGV $$"])
def test_a_script_that_fails_vouches_for_nothing(site, ending):
    assert site(f"echo HAS_A = true; {ending}") == {}


@pytest.mark.parametrize("path", ["bin/check", "bin"])
def test_a_program_that_others_can_change_is_refused(site, public, path):
    assert site("echo HAS_A = true")
    (public / path).chmod(0o775)
    (public / "link").symlink_to("bin/check")
    for command in ([f"{public}/link"], ["/bin/sh", f"{public}/bin/check"]):
        found = site(command=command)
        assert found == {}
        assert f"{public / path} is writable" in found.reason("site_probe:s")


def test_a_program_of_another_user_is_refused(site, public):
    require(os.geteuid() == 0, "needs root")
    assert site("echo Size = $(id -u)")["Size"] != 0
    os.chown(public / "bin/check", 1234, 0)
    assert "belongs to user 1234" in site().reason("site_probe:s")


def test_each_habit_of_sites_scripts(public, config):
    lay_out(public, {f"bin/{name}": f"#!/bin/sh\n{each.script}" for name, each in HABITS.items()})
    habits = {name: each for name, each in HABITS.items() if not each.expressions}
    tables = (each.table(name, public / "bin" / name) for name, each in habits.items())
    found = Probed("site_probe", "--config", config("".join(tables)))
    assert found == {name: value for each in habits.values() for name, value in each.ad.items()}
    assert [key for key, each in found.readings.items() if each["status"] != "ok"] == [
        "site_probe:reason"
    ]


def test_carriage_returns_end_lines_but_stay_in_strings(site):
    assert site("printf 'Size = 3'") == {"Size": 3}
    found = site(r"""printf 'HAS_A = true # "\rSize = 3\rNODE_STATUS = "1.2\r"\r'""")
    assert found == {"HAS_A": True, "Size": 3, "NODE_STATUS": "1.2\r"}


def test_a_record_for_one_slot_is_not_claimed_for_all(site):
    found = site(r"printf 'SlotID = 1\nHAS_A = true\n- one\nSize = 2\n'")
    assert found == {"Size": 2}
    assert "HAS_A: it is for some slots only" in found.reason("site_probe:s")


def test_a_failing_script_keeps_its_reason_and_its_strings(site):
    body = """echo 'NODE_STATUS = "disk full"'; echo 'HAS_A = true && 1 > 2'; echo Size = 9"""
    found = site(f"{body}; exit 1")
    assert found == {"HAS_A": False, "NODE_STATUS": "disk full"}
    assert found.reason("site_probe:s").endswith("failed: disk full")
    assert site("echo no swap; exit 2").reason("site_probe:s").endswith("failed: no swap")
    assert site(f"{body}; kill -SEGV $$") == {"HAS_A": False}


def test_a_pattern_gives_no_knob_and_nothing_of_the_agents(site):
    names = "START Log Cpus ALLOW_WRITE STARTD.X NODEAGENT_LAST_LOSS NODE_GPU_OFFLINE if a-b Mine"
    found = site(f"for name in {names}; do echo $name = 1; done", provides=["*"])
    assert found == {"Mine": 1}
    assert site("echo ATTRS = 1", provides=["*"], more="prefix = 'STARTD_'") == {}


def test_a_script_can_make_up_only_so_many_names(site):
    found = site("seq -f 'N%g = 1' 1500", provides=["N*"])
    assert len(found) == 1000
    assert "at most 1000" in found.reason("site_probe:s")


@pytest.mark.skipif(bool(shutil.which("condor_status")), reason="HTCondor is installed")
def test_an_expression_needs_htcondor_to_parse_it(site):
    found = site("echo 'Size = Memory * 2'", more="expressions = true")
    assert found == {}
    assert "HTCondor is not there to parse it" in found.reason("site_probe:s")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("provides = ['ATTRS']\nprefix = 'STARTD_'", "STARTD_ATTRS is HTCondor's own name"),
        ("provides = ['A?']", "or a pattern"),
        ("provides = ['A']\nenv = ['A=1']", "a table of strings"),
        ("provides = ['A']\nenv = {'A=B' = 'c'}", "a table of strings"),
        ("provides = ['A']\nuser = 0", "a user's name"),
    ],
)
def test_bad_settings(config, line, words):
    text = f"[site_probe.s]\ncommand = ['/bin/true']\n{line}"
    done = nodeagent("check-config", "--config", config(text))
    assert done.returncode == 2
    assert words in done.stderr


@pytest.mark.slow
def test_made_up_names_go_and_a_denied_built_in_stays_away(daemon, public):
    def script(body):
        lay_out(public, {"bin/new": f"#!/bin/sh\n{body}"})
        (public / "bin/new").rename(public / "bin/check")

    script("echo OSG_OS_NAME = false; echo OSG_MINE = true; echo oops >&2")
    daemon.configure(
        QUIET.replace("[os]\nenabled = false\n", "")
        + f"[site_probe.s]\ncommand = ['{public}/bin/check']\nprovides = ['OSG_*']\n"
        + "interval = 0.3\ntimeout = 2\n[htcondor]\nmin_reconfig_gap = 0\n"
        + "[health]\nrequire = ['OSG_MINE']"
    )
    state = daemon.start().state
    assert (state["advert"]["OSG_OS_NAME"], state["advert"]["NODE_IS_HEALTHY"]) == (False, True)
    output = state["readings"]["site_probe:s"]["output"]
    assert output == "OSG_OS_NAME = false\nOSG_MINE = true\non stderr:\noops"
    script("sleep 100")
    daemon.expect("OSG_MINE", None)
    daemon.expect("OSG_OS_NAME", None)
    assert daemon.state["advert"]["NODE_IS_HEALTHY"] is False


@pytest.mark.parametrize("user", ["daemon", "root"])
def test_a_script_runs_as_the_user_that_the_config_names(site, public, user):
    require(os.geteuid() == 0, "needs root")
    site('echo "NODE_STATUS = \\"$(id -un) $WHERE\\""')
    shutil.chown(public / "bin/check", user)
    (public / "bin/check").chmod(0o700)
    assert site() == {}
    assert site(more=f"user = '{user}'\nenv.WHERE = 'x'") == {"NODE_STATUS": f"{user} x"}


def test_a_user_that_does_not_exist_is_a_fault_of_that_probe(site):
    found = site("echo HAS_A = true", more="user = 'no-such-user'")
    assert found == {}
    assert "no user no-such-user" in found.reason("site_probe:s")


@pytest.mark.parametrize(
    ("command", "env", "culprit"),
    [
        ("@/bin/theirs", "", "bin/theirs belongs to user 1"),
        ("/usr/bin/timeout 9 sh @/bin/theirs", "", "bin/theirs belongs"),
        ("/bin/sh .@/bin/theirs", "", "bin/theirs belongs"),
        ("@/bin/indirect", "PATH = '@/bin'", "bin/theirs belongs"),
        ("/bin/sh @/open/not-yet", "", "open is writable"),
        ("/bin/sh @/open/check", "", "open is writable"),
        ("@/bin/check", "PATH = '/usr/bin:@/open'", "open is writable"),
        ("@/bin/check", "PYTHONPATH = '@/open/lib'", "open is writable"),
        ("@/bin/check", "BASH_ENV = '@/bin/theirs'", "bin/theirs belongs"),
    ],
)
def test_root_runs_nothing_that_another_user_could_change(site, public, command, env, culprit):
    require(os.geteuid() == 0, "needs root")
    script = "#!/bin/sh\necho HAS_A = true"
    files = dict.fromkeys(("bin/check", "bin/theirs", "open/check"), script)
    lay_out(public, {**files, "bin/indirect": "#!/usr/bin/env theirs\n"})
    os.chown(public / "bin/theirs", 1, 0)
    (public / "open").chmod(0o1777)
    more = f"user = 'root'\nenv = {{ {env} }}".replace("@", str(public))
    found = site(command=command.replace("@", str(public)).split(), more=more)
    assert found == {}
    assert f"{public}/{culprit}" in found.reason("site_probe:s")


def test_a_pattern_does_not_reach_what_the_config_sets_by_name(site, public, config):
    site("echo NODE_IS_HEALTHY = true; echo rack = 2; echo Mine = 3")
    text = f"{QUIET}[site_probe.s]\ncommand = ['{public}/bin/check']\nprovides = ['*']\n"
    path = config(text + "[attributes]\nRack = 1\n[health]\nrequire = ['Mine > 5']")
    found = Probed("--config", path)
    assert (found["NODE_IS_HEALTHY"], found["Rack"], "rack" in found) == (False, 1, False)
    done = nodeagent("explain", "mine", "--config", path, env={"NODEAGENT_DIR": str(public)})
    assert "Set by a site probe" in done.stdout
