"""What Slurm, PBS and LSF are given. test_pbs_hook.py has the hook."""

import os
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeagent.advert.health import STATUS, WARNINGS
from nodeagent.advert.state import State
from nodeagent.outputs import lsf, pbs, slurm
from nodeagent.probes.site import PROVIDED
from nodeagent.system.files import Places
from nodeagent.system.programs import Result
from tests.support import NODEAGENT, PROJECT, QUIET, nodeagent

NODE = PROJECT / "tests/nodes/el9-mpi"
LEGAL_IN_LSF = r"(?!inf|nan)[a-z][a-z0-9_]{0,38}"


def shown(form, *args):
    return nodeagent("probe", "--root", NODE, "--format", form, *args).stdout


def test_slurm_features():
    features = shown("slurm").strip().split(",")
    assert {
        "avx2",
        "x86_64_v3",
        "x86_64_v4",
        "rhel9",
        "zen4",
        "mpi_ready",
        "cvmfs_oasis_opensciencegrid_org",
    } <= {*features}
    assert {*features}.isdisjoint(("cuda", "cvmfs_cms_cern_ch"))
    assert all(re.fullmatch(r"[a-z]\w*", feature) for feature in features)


def test_slurm_nodes_take_turns_by_the_clusters_size_which_is_asked_once(monkeypatch, tmp_path):
    asked = []

    def scontrol(*argv):
        asked.append(argv)
        return Result(0, "TotalNodes=2000\nTotalNodes=1000" if "partition" in argv else "", "")

    monkeypatch.setattr(slurm, "run_tool", scontrol)
    monkeypatch.setattr(slurm, "find_batch_daemon", lambda *_: (7, "slurmd"))
    places = Places(**{**dict.fromkeys(Places._fields, str(tmp_path)), "private": False})
    receipt = None
    for _ in range(2):
        receipt = slurm.OUTPUT.publish({"node": "n1", "interval": 60}, places, State(), receipt)
        assert (receipt.daemons, receipt.spread) == ([7], 30)
    assert sum("partition" in argv for argv in asked) == 1


def test_qmgr_commands(config):
    settings = config('[pbs]\nnode = "n1"\n[attributes]\nncpus = 2\nOdd = "a\\";delete node n1"')
    lines = shown("pbs", "--config", settings).splitlines()
    assert {
        "create resource has_avx2 type=boolean,flag=h",
        "create resource memlock_kb type=long,flag=h",
        "set node n1 resources_available.has_avx2 = True",
        'set node n1 resources_available.osg_os_string = "RHEL 9"',
        "unset node n1 resources_available.gcc_path",
        "unset node n1 resources_available.odd",
    } <= {*lines}
    grammar = r"create resource \w+ type=\w+,flag=h"
    grammar += r'|(un)?set node n1 resources_available\.\w+( = ([\w.-]+|"[^"]+"))?'
    assert all(re.fullmatch(grammar, line) for line in lines)
    assert not any(".ncpus " in line for line in lines)


@pytest.mark.parametrize(
    "value", ["a&b", 'a"b', "@n2", "a;b", " a", "", "é", "a\nb", "x" * 1025, 1e300, float("nan")]
)
def test_values_that_pbs_rejects_or_alters_are_left_out(value):
    assert pbs.resources({"A": value}, {"A": PROVIDED}) == {}


def test_other_punctuation_passes():
    text = "a!$%()*+,-./:<=>?@[]^_`{|}~ z"
    assert pbs.resources({"A": text}, {}) == {"a": text}


@pytest.mark.parametrize("prose", [STATUS, WARNINGS])
def test_text_for_people_is_made_plain_and_not_left_out(prose):
    advert = {prose.name: 'A && B == "é" is false; see #2' + " and more" * 200}
    (text,) = pbs.resources(advert, {prose.name: prose}).values()
    assert text.startswith("A and B == `?` is false, see 2 and more")
    assert pbs.resources({"A": text}, {}) == {"a": text}


@pytest.mark.parametrize(
    ("rename", "name"),
    [(lsf.index_name, each) for each in ("dchost", "JobVM", "define_ncpus_cores", "mem")]
    + [(pbs.resource_name, each) for each in ("Partition", "hbmem", "pstate")],
)
def test_reserved_names_are_avoided(rename, name):
    assert rename(name).startswith(f"x_{name.lower()}__")


def test_the_elim_line_agrees_with_the_shared_section():
    count, *fields = shown("lsf").split()
    values = dict(zip(fields[::2], map(float, fields[1::2])))
    assert int(count) == len(values) == len(fields) / 2
    assert [values[name] for name in ("has_avx2", "has_cuda", "os_rhel", "os_debian")] == [
        1,
        0,
        9,
        0,
    ]
    assert values["memlock_kb"] == 0x7FFFFFFF  # unlimited, within LSF's range
    first, head, *rows, last = shown("lsf-shared").splitlines()
    assert (first, head.split()[:4], last) == (
        "Begin Resource",
        ["RESOURCENAME", "TYPE", "INTERVAL", "INCREASING"],
        "End Resource",
    )
    assert [row.split()[0] for row in rows] == list(values)


def test_hashed_names_never_change():
    assert (
        lsf.index_name("CVMFS_oasis_opensciencegrid_org_REVISION")
        == "cvmfs_oasis_opensciencegrid_o__0d203b46"
    )
    assert lsf.index_name("Infiniband") == "x_infiniband__dccfea52"


@given(st.lists(st.from_regex(r"(inf|nan|mem|x_|a{36})[ab_]{0,6}", fullmatch=True), unique=True))
def test_names_are_legal_and_never_collide(names):
    names = {*names, *map(lsf.index_name, names)}
    assert all(re.fullmatch(LEGAL_IN_LSF, lsf.index_name(name)) for name in names)
    assert len({*map(lsf.index_name, names)}) == len({*map(pbs.resource_name, names)}) == len(names)


@pytest.fixture
def feeding(daemon):
    daemon.configure(
        f"[agent]\nexpire_after = 2\n{QUIET}[pbs]\n[lsf]\n[attributes]\nFloor = 3\nUp = true"
    )
    return daemon.start()


def elim(daemon, resources):
    env = {**os.environ, **daemon.env, "LSF_RESOURCES": resources, "ELIM_ABORT_VALUE": "97"}
    command = [*NODEAGENT, "feed", "lsf", "--config", daemon.config]
    with subprocess.Popen(
        command, env=env, cwd=PROJECT, stdout=subprocess.PIPE, text=True
    ) as process:
        line = process.stdout.readline()
        if line:
            process.terminate()
        return line, process.wait(20)


def test_the_elim_protocol(feeding):
    assert elim(feeding, "scratch up floor") == ("2 floor 3 up 1\n", 143)
    assert elim(feeding, "scratch") == ("", 97)
    feeding.stop()
    feeding.await_expiry()
    assert elim(feeding, "up")[0] == "1 up 0\n"


def test_nothing_is_served_to_a_scheduler_that_the_config_does_not_name(daemon):
    daemon.configure(QUIET)
    daemon.start()
    assert elim(daemon, "has_gcc") == ("", 97)
    assert daemon.command("feed", "pbs").returncode == 1
    assert "slurm" not in daemon.state["outputs"]
