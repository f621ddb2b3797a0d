"""The checks that need no scheduler. tests/pool has the others."""

import json

import pytest

from nodeagent.advert.compose import gather
from nodeagent.config.load import load
from nodeagent.doctor import Patient, environment, hardware, memlock
from nodeagent.survey import survey_once
from nodeagent.system.host import Host
from tests.fakes.nodes import lay_out, pci, process, rdma_port
from tests.support import QUIET

SYSTEMD = {"run/systemd/system/": ""}


@pytest.fixture
def patient(tmp_path, config):
    def examine(tree, settings=""):
        host, loaded = Host(str(lay_out(tmp_path / "node", tree))), load(config(settings))
        survey = survey_once(loaded, host)
        return Patient(loaded, host, survey.readings, gather(survey).values)

    return examine


@pytest.mark.parametrize(
    ("tree", "level", "remedy"),
    [
        (
            process(9, "condor_startd") | SYSTEMD,
            "note",
            "/etc/systemd/system/condor.service.d/memlock.conf",
        ),
        (
            process(9, "slurmd") | SYSTEMD | rdma_port(),
            "error",
            "LimitMEMLOCK=infinity\\n' > /etc/systemd/system/slurmd.service.d",
        ),
        (
            process(9, "sbatchd")
            | SYSTEMD
            | {"proc/9/cgroup": "0::/system.slice/lsfd-sbatchd.service"},
            "note",
            "restart lsfd-sbatchd.service",
        ),
        (process(9, "pbs_mom"), "note", "`ulimit -l unlimited` near the top of /etc/init.d/pbs"),
        (process(9, "slurmd", memlock="unlimited") | rdma_port(), "ok", ""),
    ],
)
def test_memlock(patient, tree, level, remedy):
    (finding,) = memlock.daemon_limit(patient(tree))
    assert finding.level == level
    assert remedy in "\n".join(finding.fix)


def test_a_drop_in_that_is_not_yet_in_force(patient):
    drop_in = {"etc/systemd/system/condor.service.d/a.conf": "[Service]\nLimitMEMLOCK=infinity\n"}
    (finding,) = memlock.daemon_limit(patient(process(9, "condor_startd") | SYSTEMD | drop_in))
    assert "a.conf lifts it, but is not yet in force" in finding.text
    assert len(finding.fix) == 1


def test_hardware_that_jobs_cannot_use(patient):
    tree = pci(1, "0x1002", driver=None) | {
        "usr/bin/apptainer": "#!",
        "proc/sys/user/max_user_namespaces": "0",
    }
    found = patient(tree | {"usr/bin/cvmfs2": "#!", "proc/cpuinfo": ""})
    fixes = {
        each.subject: each.fix[0]
        for each in (*hardware.faults(found), *hardware.cvmfs_unlisted(found))
    }
    assert fixes.keys() == {"gpu", "container", "cvmfs"}
    assert "modprobe amdgpu" in fixes["gpu"]
    assert "sysctl -w user.max_user_namespaces" in fixes["container"]
    assert "repos = " in fixes["cvmfs"]


@pytest.mark.parametrize(
    ("limits", "said", "first_step"),
    [
        ("M=`ulimit -l`\nulimit -l unlimited\nulimit -S -l 64\n#ulimit -l 9", "sets 64", "change"),
        ("ulimit -l unlimited\r\n", "asks for unlimited", "systemctl"),
        ("ulimit -n 16384", "a.conf lifts it", "add the line"),
    ],
)
def test_pbs_sets_memlock_after_the_unit_does(patient, limits, said, first_step):
    tree = {
        "etc/pbs.conf": "PBS_EXEC=/sw/pbs\n",
        "sw/pbs/lib64/init.d/limits.pbs_mom": limits,
        "etc/systemd/system/pbs.service.d/a.conf": "[Service]\nLimitMEMLOCK=infinity\n",
    }
    (finding,) = memlock.daemon_limit(patient(process(9, "pbs_mom") | SYSTEMD | tree))
    assert said in finding.text
    assert ("lifts it" in finding.text) == (first_step != "change")
    assert finding.fix[0].startswith(first_step)
    assert "/sw/pbs/lib64/init.d/limits.pbs_mom" in finding.text + finding.fix[0]


def test_the_pbs_remedy_for_a_missing_program(patient):
    node = patient(process(9, "pbs_mom"))
    (finding,) = environment.on_login_path(node, False, "mpirun", "/sw/bin/mpirun")
    assert "and so does a PBS script job" in finding.text
    assert "`qsub -- program`, add /sw/bin to PATH in $PBS_HOME/pbs_environment" in finding.fix[1]
    assert "Open OnDemand" in finding.fix[1]
    assert "so can a PBS script job" in environment.in_module(node, "mpirun", "mpirun", "mpi").text


def test_the_pbs_finding_goes_once_its_remedy_is_followed(patient):
    node = patient(process(9, "pbs_mom") | {"var/spool/pbs/pbs_environment": "PATH=/bin:/sw/bin/"})
    node.advert["MPIRUN_PATH"] = "/sw/bin/mpirun"
    assert not list(environment.on_login_path(node, False, "mpirun", "/sw/bin/mpirun"))


def test_it_works_with_no_htcondor(daemon):
    daemon.configure(f"{QUIET}[htcondor]\n[pbs]\n[lsf]")
    done = daemon.start().command("doctor", "--format", "json")
    findings = json.loads(done.stdout)["findings"]
    assert (findings[0]["level"], findings[0]["subject"]) == ("ok", "daemon")
    assert not any("not checked" in finding["text"] for finding in findings)
