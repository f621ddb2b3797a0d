"""Ads of made-up nodes, for a real collector. No startd stands behind them."""

import json
import re

from tests.pool.pool import HAS_OASIS
from tests.support import eventually

PORT = 9700
REVISION = "CVMFS_oasis_opensciencegrid_org_REVISION"
UNLIMITED = 2**53 - 1
AGENT = {
    "NODEAGENT_VERSION": "0.2.0",
    "NODEAGENT_CONFIG": "5d1c07aa",
    "NODE_IS_HEALTHY": True,
    "NODE_STATUS": "OK",
    "OSGVO_CPU_MODEL": "AMD EPYC 7763",
    "CPU_ARCHSPEC": "zen3",
    "CPU_X86_64_LEVEL": 3,
    **{f"{os}_STRING": "RHEL 9" for os in ("OSGVO_OS", "OSG_OS")},
    **{f"{os}_NAME": "RHEL" for os in ("OSGVO_OS", "OSG_OS")},
    **{f"{os}_VERSION": "9" for os in ("OSGVO_OS", "OSG_OS")},
    **{f"{os}_KERNEL": "5.14.0-503.el9.x86_64" for os in ("OSGVO_OS", "OSG_OS")},
    **{f"HAS_{name}": True for name in ("FMA", "F16C", "AES", "CX16", "MODULES", "SINGULARITY")},
    **{f"HAS_{name}": True for name in ("GCC", "PYTHON3")},
    **{f"{name}_PATH": f"/usr/bin/{name.lower()}" for name in ("GCC", "PYTHON3", "SINGULARITY")},
    "GCC_VERSION": "11.4.1",
    "PYTHON3_VERSION": "3.9.18",
    "MEMLOCK_KB": UNLIMITED,
    "HAS_UNLIMITED_MEMLOCK": True,
    "ULIMIT_STACK_SIZE": -1,
    "NODE_GPU_COUNT": 0,
    "SCRATCH_OK": True,
    HAS_OASIS: True,
    "HAS_CVMFS_atlas_cern_ch": True,
    "CVMFS_atlas_cern_ch_REVISION": 140000,
}
NO_AGENT = dict.fromkeys([*AGENT, REVISION])


class Raw(str):
    """An expression."""


def literal(value):
    if isinstance(value, str):
        return value if isinstance(value, Raw) else '"' + value.replace('"', '\\"') + '"'
    return json.dumps(value)


def host(number):
    return f"wn{number:05}.example.org"


def ads_of(number, template, changes=None, slots=1, kind="Partitionable", startd=""):
    """A node's slots. A partitionable node has one such slot, and the rest are dynamic."""
    own = {**AGENT, REVISION: 31337 - number % 3, "ClassAdLifetime": 7200, "Machine": host(number)}
    own |= dict.fromkeys(("Disk", "TotalSlotDisk"), 70_000_000 + number)
    own |= changes or {}
    for at in range(slots):
        is_dynamic = kind == "Partitionable" and at > 0
        name = f"slot1_{at}" if is_dynamic else f"slot{at + 1}"
        slot = {
            "Name": f"{name}@{startd}{host(number)}",
            "SlotID": 1 if is_dynamic else at + 1,
            "SlotType": "Dynamic" if is_dynamic else kind,
            "DynamicSlot": is_dynamic or None,
            "PartitionableSlot": (kind == "Partitionable" and not is_dynamic) or None,
        }
        ad = template | {n: None if v is None else literal(v) for n, v in (own | slot).items()}
        yield "".join(f"{name} = {text}\n" for name, text in ad.items() if text is not None)


class Fleet:
    """A second collector on a test node, so that its negotiator never sees these ads."""

    def __init__(self, node):
        self.node, self.address = node, f"127.0.0.1:{PORT}"
        real = dict(re.findall(r"(?m)^(\w+) = (.*)$", node.sh("condor_status -long -limit 1")))
        ours = {name.lower() for name in (*NO_AGENT, "LastHeardFrom", "Start")}
        ours.update(name.lower() for name in real if name.upper().startswith("NODE"))
        self.template = {n: v for n, v in real.items() if n.lower() not in ours} | {"Start": "true"}

    def __enter__(self):
        settings = "-E _CONDOR_USE_SHARED_PORT=false -E _CONDOR_COLLECTOR_ADDRESS_FILE=/tmp/fleet"
        settings += f" -E _CONDOR_COLLECTOR_HOST={self.address} -p StandardError=null"
        self.node.sh(f"systemd-run -q -u fleet {settings} condor_collector -f -t -p {PORT}")
        eventually(lambda: self.node.run(f"condor_status -pool {self.address}").returncode == 0)
        self.slots = 0
        return self

    def __exit__(self, *_):
        self.node.run("systemctl kill -s KILL fleet; systemctl stop fleet")
        self.node.run("systemctl reset-failed fleet; rm /root/ads")

    def advertise(self, ads):
        with (self.node.root / "root/ads").open("w", encoding="utf-8", newline="") as file:
            for ad in ads:
                file.write(f"{ad}\n")
                self.slots += 1
        send = f"condor_advertise -pool {self.address} -multiple UPDATE_STARTD_AD /root/ads"
        self.node.sh(send, timeout=900)
        count = f"condor_status -pool {self.address} -af SlotID | wc -l"
        eventually(lambda: int(self.node.sh(count)) == self.slots, 300, pause=0.5)
