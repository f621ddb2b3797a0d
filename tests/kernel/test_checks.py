"""The health checks that need a kernel of their own, under the unit's hardening."""

from tests.support import eventually

CONFIG = """
[agent]
restore_after = 0
[htcondor]
min_reconfig_gap = 0
[software]
enabled = false
[clock]
interval = 3
[kernel_log]
interval = 3
[link.wire]
min_speed = "10Gb/s"
[memory]
expect = "3GB"
[filesystem.shared]
path = "/opt/shared"
type = "nfs"
writable = true
"""
SET_UP = """
ip link add wire type veth peer name far; ip link set wire up; ip link set far up
mkdir -p /opt/shared /srv/shared; chmod 777 /srv/shared
systemctl start nfs-server; exportfs -o rw,fsid=0 127.0.0.1:/srv/shared
mount -t nfs4 127.0.0.1:/ /opt/shared
"""
TEAR_DOWN = "ip link del wire; umount -l /opt/shared; systemctl stop nfs-server"
# As chrony does it: the modes for the error bound and the estimated error, then those two.
TELL_THE_KERNEL = """python3 -c 'import ctypes, struct
ctypes.CDLL(None).adjtimex(struct.pack("Illll", 12, 0, 0, {0}, {0}) + bytes(200))'"""
CORRUPT = "echo on purpose > /sys/fs/ext4/vda/trigger_fs_error"


def test_faults_of_the_clock_a_link_and_a_disk(machine):
    def await_status(words):
        try:
            eventually(lambda: words in machine.state["advert"]["NODE_STATUS"], 90, pause=1)
        except AssertionError as error:
            raise AssertionError(machine.state["advert"]["NODE_STATUS"]) from error

    with machine.fault(SET_UP, TEAR_DOWN):
        machine.start_agent(CONFIG, with_condor=False)
        await_status("CLOCK_OK is false (the clock is not synchronised)")
        machine.sh(TELL_THE_KERNEL.format(1000))
        eventually(lambda: machine.state["advert"]["NODE_IS_HEALTHY"], 90, pause=1)
        assert machine.sh("ls -A /srv/shared") == ""

        machine.sh(f"{TELL_THE_KERNEL.format(2_500_000)}; ip link set far down; {CORRUPT}")
        await_status("the clock is 2.500s off, over 1s")
        await_status("WIRE_OK is false (wire is lowerlayerdown)")
        await_status("EXT4-fs error (device vda)")
