"""Real Slurm, on a node where HTCondor is not installed."""

import json
import subprocess

import pytest

from tests.pool.pool import QUICK, Pool
from tests.support import eventually, tool

SLURM_CONF = """
ClusterName=test
SlurmctldHost=node(127.0.0.1)
SlurmUser=slurm
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
NodeName=other NodeAddr=127.0.0.2 CPUs=1 Features=others_own
NodeName=node NodeAddr=127.0.0.1 CPUs=2 Features=admins_own,python3
PartitionName=all Nodes=node Default=YES State=UP
"""


@pytest.fixture
def slurm(deb):
    node = Pool("trixie")
    try:
        node.boot()
        # Slurm resolves no address on a host that has only 127.0.0.1.
        second_address = [tool("ip"), "address", "add", "127.0.0.2/8", "dev", "lo"]
        subprocess.run(["nsenter", "-n", "-t", str(node.init), *second_address], check=True)
        node.write("/etc/slurm/slurm.conf", SLURM_CONF)
        node.write("/etc/slurm/cgroup.conf", "CgroupPlugin=disabled\n")
        node.sh("dpkg --remove minicondor condor; touch /opt/app")
        node.sh("systemctl start munge slurmctld slurmd")
        eventually(lambda: "idle" in node.run("sinfo").stdout, 60)
        node.install(deb)
        yield node
    finally:
        node.destroy()


@pytest.mark.xdist_group("trixie")
def test_features(slurm):
    def features():
        return set(slurm.run("sinfo -h -o %b").stdout.strip().split(","))

    def submit(constraint):
        return slurm.sh(f"sbatch --parsable --constraint '{constraint}' --wrap true", user="alice")

    def job(number):
        return slurm.sh(f"squeue -h -t all -j {number} -o %T")

    assert features() == {"admins_own", "python3"}  # until the config names Slurm
    slurm.write(
        "/etc/nodeagent/conf.d/a.toml",
        QUICK + '[slurm]\ninterval = 2\n[software.app]\npath = "/opt/app"',
    )
    slurm.sh("systemctl reload nodeagent")
    eventually(lambda: features() >= {"admins_own", "app", "debian13", "modules"})
    first = submit("app&debian13")
    eventually(lambda: job(first) == "COMPLETED", 60)

    waiting = slurm.sh("sbatch --parsable --hold --constraint app --wrap true", user="alice")
    slurm.sh("rm /opt/app")
    eventually(lambda: "app" not in features())
    slurm.sh(f"scontrol release {waiting}")
    later = submit("debian13")
    eventually(lambda: job(later) == "COMPLETED", 60)
    assert job(waiting) == "PENDING"
    slurm.sh("touch /opt/app")
    eventually(lambda: job(waiting) == "COMPLETED", 60)

    before = features()
    slurm.sh("systemctl stop slurmctld; rm /var/lib/slurm/slurmctld/node_state*")
    slurm.sh("systemctl start slurmctld")
    eventually(lambda: features() == before, 90)

    eventually(lambda: slurm.run("nodeagent status").returncode == 0)
    assert "slurmd has a memlock" in slurm.sh("nodeagent explain MEMLOCK_KB")
    findings = json.loads(slurm.sh("nodeagent doctor --format json"))["findings"]
    assert any("PropagateResourceLimitsExcept=MEMLOCK" in str(each["fix"]) for each in findings)

    # With no check due for an hour, only the new slurmd tells of a reconfigure.
    slurm.sh("sed -i 's/^interval = 2/interval = 3600/' /etc/nodeagent/conf.d/a.toml")
    slurm.sh("systemctl reload nodeagent")
    eventually(lambda: slurm.run("nodeagent status").returncode == 0)
    slurm.sh("echo PropagateResourceLimitsExcept=MEMLOCK >> /etc/slurm/slurm.conf")
    for _ in range(2):
        slurmd = slurm.sh("pgrep -x slurmd")
        slurm.sh("scontrol reconfigure")
        eventually(lambda old=slurmd: old not in slurm.sh("pgrep -x slurmd").split())
        eventually(lambda: features() == before)
        eventually(lambda: slurm.run("nodeagent status").returncode == 0)
    submit("app")
    eventually(lambda: "Propagate" not in slurm.run("nodeagent doctor").stdout)

    slurm.write("/etc/nodeagent/conf.d/b.toml", '[slurm]\nnode = "other"')
    slurm.sh("systemctl reload nodeagent")
    eventually(lambda: features() == {"admins_own", "python3"})
    eventually(lambda: "debian13" in slurm.sh("scontrol show node other"))
    slurm.sh("systemctl stop nodeagent; nodeagent withdraw")
    assert "AvailableFeatures=others_own\n" in slurm.sh("scontrol show node other")
    assert features() == {"admins_own", "python3"}
