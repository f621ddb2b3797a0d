"""RDMA ports that are up."""

from typing import Optional

from nodeagent.model import ABSENT, FAILED, OK, Attribute, Found, Metric, Reading
from nodeagent.probes.base import Probe, ProbeSettings, Target
from nodeagent.system.host import Host

DEVICES = "/sys/class/infiniband"
VERBS = "/sys/class/infiniband_verbs"
IWARP = "4"  # a node_type: RDMA over TCP, which is not RoCE

ATTRIBUTES = (
    Attribute("HAS_INFINIBAND", "boolean", "An InfiniBand or Omni-Path port is active."),
    Attribute("HAS_ROCE", "boolean", "An RDMA over Converged Ethernet port is active."),
    Attribute(
        "HAS_RDMA",
        "boolean",
        "An RDMA port of any kind, EFA and iWARP too, is active. Left out with no device.",
    ),
    Attribute("RDMA_RATE_GBPS", "real", "The rate of the fastest active port, in Gb/s."),
)
ACTIVE = Metric("rdma_port_active", ("device", "port"), "1 if the RDMA port is active.")


HAS_INFINIBAND, HAS_ROCE, HAS_RDMA, RATE = (attribute.name for attribute in ATTRIBUTES)
FLAGS = {"InfiniBand": HAS_INFINIBAND, "Ethernet": HAS_ROCE}


class Rdma(Probe[ProbeSettings, bool]):
    """The ports in sysfs, and whether a job could open them. The memo: there has been one."""

    name = "infiniband"
    settings = ProbeSettings
    attributes = ATTRIBUTES
    metrics = (ACTIVE,)
    events = ("link change",)
    is_light = True
    faults_are_common = True  # many cards have a port with no cable

    def read(self, host: Host, target: Target[ProbeSettings], memo: Optional[bool]) -> Reading:
        ports = sorted(host.glob(f"{DEVICES}/*/ports/*"))
        if ports:
            return read_ports(host, ports, target.false_flags())._replace(memo=True)
        if memo:
            return Reading(FAILED, "the RDMA devices have gone", target.false_flags(), memo=True)
        return Reading(ABSENT, "there is no RDMA device", {HAS_INFINIBAND: False, HAS_ROCE: False})

    def remedy(self, target: Target[ProbeSettings], has_hung: bool) -> str:
        return "check the cable and the subnet manager with `ibstat`; modprobe ib_uverbs"


def read_ports(host: Host, ports: list[str], values: Found) -> Reading:
    verbs = {host.text(f"{VERBS}/{name}/ibdev"): name for name in host.entries(VERBS)}
    rates, notes, samples = [], [], []
    for path in ports:
        device, _, port = path.split("/")[-3:]
        state = host.text(f"{path}/state").rpartition(" ")[2] or "unreadable"
        samples.append(ACTIVE.sample(state == "ACTIVE", device, port))
        layer = host.text(f"{path}/link_layer") or "InfiniBand"
        if state != "ACTIVE":
            hint = " (no subnet manager?)" if state == "INIT" else ""
            notes.append(f"{device} port {port} is {state}{hint}")
        elif not host.may_use(f"/dev/infiniband/{verbs.get(device, 'uverbs')}"):
            notes.append(f"jobs cannot open {device} in /dev/infiniband; is ib_uverbs loaded?")
        else:
            if host.text(f"{DEVICES}/{device}/node_type").partition(":")[0] == IWARP:
                layer = "iWARP"
            values[HAS_RDMA] = True
            if layer in FLAGS:  # EFA's is "Unknown"
                values[FLAGS[layer]] = True
            notes.append(f"{device} port {port} is active on {layer}")
            rate = host.text(f"{path}/rate").partition(" ")[0]
            rates += [float(rate)] if rate.replace(".", "", 1).isdecimal() else []
    values[RATE] = max(rates, default=None)
    status = OK if values[HAS_RDMA] else FAILED
    return Reading(status, "; ".join(notes[:4]), values, samples=samples)


PROBE = Rdma()
