"""Things that are on the node and that jobs cannot use."""

from collections.abc import Iterator

from nodeagent.doctor import ERROR, NOTE, Finding, Patient
from nodeagent.model import ABSENT, OK, STUCK, TIMEOUT

CVMFS_CLIENTS = ("/usr/bin/cvmfs2", "/etc/cvmfs/default.conf")
# The first whose words are in a reading's reason applies.
REMEDIES = {
    "gpu": {
        "differ in version": "drain the node and reboot it, so that the new driver is loaded",
        "driver": "install the vendor's driver and load it: `modprobe nvidia` or `modprobe amdgpu`",
        "not installed": "install NVIDIA's driver with its libraries, and `modprobe nvidia`",
        "may not open": "usermod -aG video,render nodeagent   # or whichever groups jobs have",
        "": "look for Xid errors in `dmesg`; drain the node and reset or replace the card",
    },
    "container": {
        "max_user_namespaces": "sysctl -w user.max_user_namespaces=15000   # and in /etc/sysctl.d",
        "userns_clone": "sysctl -w kernel.unprivileged_userns_clone=1   # and in /etc/sysctl.d",
        "": "allow user namespaces (Ubuntu: by an AppArmor profile), or install apptainer-suid",
    },
    "cvmfs": {"": "cvmfs_config probe {target}; cvmfs_config chksetup"},
    "infiniband": {"": "check the cable and the subnet manager with `ibstat`; modprobe ib_uverbs"},
}


def faults(patient: Patient) -> Iterator[Finding]:
    for key, reading in patient.readings.items():
        probe, _, target = key.partition(":")
        if reading.status == OK or (reading.status == ABSENT and not (probe == "cvmfs" and target)):
            continue
        remedies = REMEDIES.get(probe, {"": "mend it, then check with `nodeagent probe {probe}`"})
        fix = next(fix for words, fix in remedies.items() if words in reading.reason)
        if reading.status in (TIMEOUT, STUCK) and probe in ("cvmfs", "software"):
            fix = "free the hung mount with `umount -f`; `umount -l` leaves its callers hanging"
        text = f"{target}: {reading.reason}" if target and probe != "gpu" else reading.reason
        level = NOTE if probe == "infiniband" else ERROR  # an uncabled port is common
        yield Finding(level, probe, text, [fix.format(probe=probe, target=target)])


def cvmfs_unlisted(patient: Patient) -> Iterator[Finding]:
    has_repository = any(key.startswith("cvmfs:") and key != "cvmfs:" for key in patient.readings)
    is_installed = any(map(patient.host.stat, CVMFS_CLIENTS))
    if patient.config["cvmfs"]["enabled"] and is_installed and not has_repository:
        text = "the client is installed and no repository is listed, so none is advertised"
        fix = ['under [cvmfs], set repos = ["oasis.opensciencegrid.org", ...]']
        yield Finding(
            ERROR, "cvmfs", text, [*fix, "or set CVMFS_REPOSITORIES in /etc/cvmfs/default.local"]
        )
