"""PBS and LSF against their documented formats: neither can be installed."""

import os
import re
import runpy
import subprocess
import sys
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeagent.outputs import lsf, pbs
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


def test_the_pbs_hook_sets_resources_and_unsets_them_when_the_advert_expires(
    feeding, tmp_path, monkeypatch
):
    class Declared(dict):
        def __setitem__(self, name, value):
            self[name]  # PBS raises for a resource that is not declared
            super().__setitem__(name, value)

    resources = Declared(floor=None, up=None, r_path="left by qmgr", admins_own=5)
    event = types.SimpleNamespace(
        vnode_list={"n1": types.SimpleNamespace(resources_available=resources)}, accept=int
    )
    server = types.SimpleNamespace(
        event=lambda: event,
        get_local_nodename=lambda: "n1",
        pbs_conf={"PBS_HOME": str(tmp_path)},
        logmsg=print,
        LOG_DEBUG=0,
        LOG_WARNING=1,
    )
    monkeypatch.setitem(sys.modules, "pbs", server)
    (tmp_path / "mom_priv").mkdir()
    # The hook names the installed program; this one is in the checkout.
    monkeypatch.setattr(
        subprocess, "check_output", lambda argv, **_: feeding.command(*argv[1:]).stdout.encode()
    )
    hook = str(PROJECT / "contrib/pbs/nodeagent_hook.py")
    runpy.run_path(hook)
    assert resources == {"floor": 3, "up": True, "r_path": None, "admins_own": 5}
    feeding.stop()
    feeding.await_expiry()
    runpy.run_path(hook)
    assert resources == {"floor": None, "up": None, "r_path": None, "admins_own": 5}
