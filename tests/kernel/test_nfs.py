"""Software on a hard NFS mount whose server stops answering."""

import pytest

from tests.pool.pool import QUICK
from tests.support import eventually

SERVE = """
mkdir -p /srv/apps /opt/apps /opt/local; touch /opt/local/file
printf '#!/bin/sh\\necho tool 1.2.3\\n' > /srv/apps/tool; chmod 755 /srv/apps/tool
systemctl start nfs-server; exportfs -o ro,fsid=0 127.0.0.1:/srv/apps
mount -t nfs4 -o hard,actimeo=1 127.0.0.1:/ /opt/apps
"""
# The rule for local addresses comes first, so it has to make room.
LOSE_PACKETS = """
ip rule add pref 2 table local; ip rule del pref 0
ip rule add pref 1 ipproto tcp dport 2049 blackhole
"""
PASS_PACKETS = "ip rule add pref 0 table local; ip rule del pref 1; ip rule del pref 2"
SOFTWARE = """
[software.tool]
command = "/opt/apps/tool"
interval = 2
timeout = 6
[software.tree]
path = "/opt/apps/t*"
interval = 2
timeout = 6
[software.local]
path = "/opt/local"
"""


@pytest.fixture
def nfs(machine):
    machine.sh(SERVE)
    yield machine
    machine.sh("umount -l /opt/apps; systemctl stop nfs-server")


def test_a_server_that_stops_answering(nfs):
    nfs.start_agent(QUICK.replace('interval = "1s"\n', "") + SOFTWARE)
    nfs.expect('HAS_TOOL && TOOL_VERSION == "1.2.3" && HAS_TREE && HAS_LOCAL')
    pid = nfs.state["pid"]

    with nfs.fault(LOSE_PACKETS, PASS_PACKETS):
        nfs.expect("!HAS_TOOL && !HAS_TREE && HAS_LOCAL", within=60)
        # One process for each target, however often it is read.
        readings = set()

        def has_been_read_often():
            assert nfs.hung_probes() <= 2
            reading = nfs.state["readings"]["software:tool"]
            assert reading["status"] in ("timeout", "stuck")
            readings.add(reading["seconds"])
            return len(readings) > 2

        eventually(has_been_read_often, within=90, pause=2)

        nfs.sh("rm -r /opt/local")
        nfs.expect("HAS_LOCAL", "false")
        assert 'nodeagent_attribute{name="HAS_TOOL"} 0.0' in nfs.scrape()
        assert nfs.state["pid"] == pid

        nfs.sh("systemctl stop nodeagent")
        # Past TimeoutStopSec it would be "timeout".
        assert nfs.sh("systemctl show -P Result nodeagent") == "success"
        assert nfs.hung_probes() == 0
        nfs.sh("systemctl start nodeagent")
        assert nfs.state["advert"]["HAS_TOOL"] is False

    nfs.expect("HAS_TOOL && HAS_TREE", within=60)
