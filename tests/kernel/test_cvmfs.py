"""The stand-in client under the real autofs, which mounts it on demand."""

import json
import time

import pytest

from nodeagent.daemon.schedule import AUTOFS_RESTARTS_IN
from tests.pool.pool import HAS_OASIS, OASIS
from tests.support import QUIET, eventually

POINT = f"/cvmfs/{OASIS}"
CLIENT = "pgrep -of '^python3 /root/fuse_client'"  # the oldest, since its watchdog is a fork
# `mount -t cvmfs` runs this.
MOUNT_HELPER = """#!/bin/sh
echo $1 >> /run/mounted
python3 /root/fuse_client.py $2 /root/$1.json < /dev/null > /dev/null 2>&1 &
until grep -q " $2 " /proc/mounts; do sleep 0.2; done
"""
CONFIG = f"""
[agent]
interval = "300d"
restore_after = 0
[htcondor]
min_reconfig_gap = 0
[cvmfs]
repos = ["{OASIS}"]
interval = "300d"
[software.tool]
path = "/opt/link/tool"
{QUIET}"""


@pytest.fixture
def autofs(machine):
    machine.tell(watchdog=True)
    machine.write("/sbin/mount.cvmfs", MOUNT_HELPER, "755")
    machine.write("/etc/auto.cvmfs", '#!/bin/sh\necho "-fstype=cvmfs :$1"', "755")
    machine.write("/etc/auto.master.d/cvmfs.autofs", "/cvmfs /etc/auto.cvmfs")
    machine.sh(f"ln -s {POINT} /opt/link; : > /run/mounted; systemctl start autofs")
    yield machine
    machine.sh("systemctl stop nodeagent; systemctl stop autofs; umount -l /cvmfs || true")
    machine.sh("rm /etc/auto.master.d/cvmfs.autofs /sbin/mount.cvmfs")


def test_on_demand_a_clean_unmount_a_restart_and_a_crash(autofs):
    def mounts():
        return int(autofs.sh("wc -l < /run/mounted"))

    def await_advert(*values):
        def history():
            return [change["new"] for change in autofs.state["history"].get(HAS_OASIS, ())]

        eventually(lambda: history() == list(values), within=60, pause=1)

    def await_quiet():
        """Until the client has been seen, and no reading holds its mount."""
        is_seen = f"grep -q watch.:$({CLIENT}), /run/nodeagent/state.json"
        autofs.sh(f"until {is_seen}; do sleep 1; done; sleep 2")

    autofs.start_agent(CONFIG, with_condor=False)
    await_advert(True)
    await_quiet()
    assert (mounts(), autofs.state["advert"]["HAS_TOOL"]) == (1, True)

    autofs.sh(f"umount {POINT}")  # as `cvmfs_config umount` does
    time.sleep(AUTOFS_RESTARTS_IN + 1)
    assert mounts() == 1
    autofs.sh("systemctl restart autofs", timeout=30)
    eventually(lambda: mounts() == 2, pause=1)  # the new autofs is an event
    await_quiet()
    await_advert(True)

    # The watchdog takes the dead mount away, and the agent's next look mounts it again.
    autofs.sh(f"kill -KILL $({CLIENT})")
    await_advert(True, False, True)
    assert "the client is dead" in autofs.state["history"][HAS_OASIS][1]["reason"]
    assert mounts() == 3

    await_quiet()
    autofs.sh("systemctl stop autofs")
    await_advert(True, False, True, False)


def test_all_of_cvmfs_as_one_nfs_mount(machine):
    serve = f"""
        mkdir -p /cvmfs /srv/cvmfs/{OASIS} /srv/cvmfs/empty.org; touch /srv/cvmfs/{OASIS}/file
        systemctl start nfs-server; exportfs -o ro,fsid=0 127.0.0.1:/srv/cvmfs
        mount -t nfs4 127.0.0.1:/ /cvmfs"""
    with machine.fault(serve, "umount /cvmfs; systemctl stop nfs-server"):
        found = json.loads(machine.sh("nodeagent probe cvmfs --format json"))["attributes"]
    assert found == {HAS_OASIS: True, "HAS_oasis_opensciencegrid_org": True}
