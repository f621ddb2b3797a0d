"""RDMA ports that are up."""

from nodeagent.model import ABSENT, FAILED, OK, Attribute, Found, Metric, Reading
from nodeagent.probes.base import Probe, ProbeSettings, Target
from nodeagent.system.host import Host

DEVICES = "/sys/class/infiniband"
VERBS = "/sys/class/infiniband_verbs"
IWARP = "4"  # a node_type: RDMA over TCP, which is not RoCE

ATTRIBUTES = (
    Attribute("HAS_INFINIBAND", "boolean", "An InfiniBand or Omni-Path port is active."),
    Attribute("HAS_ROCE", "boolean", "An RDMA over Converged Ethernet port is active."),
    Attribute("RDMA_RATE_GBPS", "real", "The rate of the fastest active port, in Gb/s."),
)
ACTIVE = Metric("rdma_port_active", ("device", "port"), "1 if the RDMA port is active.")


HAS_INFINIBAND, HAS_ROCE, RATE = (attribute.name for attribute in ATTRIBUTES)


class Rdma(Probe[ProbeSettings, None]):
    """The ports in sysfs, and whether a job could open their devices."""

    name = "infiniband"
    settings = ProbeSettings
    attributes = ATTRIBUTES
    metrics = (ACTIVE,)
    events = ("link change",)
    is_light = True
    faults_are_common = True  # many cards have a port with no cable

    def read(self, host: Host, target: Target[ProbeSettings], memo: None) -> Reading:
        return read_ports(host, target.false_flags())

    def remedy(self, target: Target[ProbeSettings], has_hung: bool) -> str:
        return "check the cable and the subnet manager with `ibstat`; modprobe ib_uverbs"


def read_ports(host: Host, values: Found) -> Reading:
    ports = sorted(host.glob(f"{DEVICES}/*/ports/*"))
    if not ports:
        return Reading(ABSENT, "there is no RDMA device", values)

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
        elif host.text(f"{DEVICES}/{device}/node_type").partition(":")[0] == IWARP:
            notes.append(f"{device} is iWARP")
        else:
            values[HAS_ROCE if layer == "Ethernet" else HAS_INFINIBAND] = True
            notes.append(f"{device} port {port} is active on {layer}")
            rate = host.text(f"{path}/rate").partition(" ")[0]
            rates += [float(rate)] if rate.replace(".", "", 1).isdecimal() else []
    values[RATE] = max(rates, default=None)
    status = OK if values[HAS_ROCE] or values[HAS_INFINIBAND] else FAILED
    return Reading(status, "; ".join(notes[:4]), values, samples=samples)


PROBE = Rdma()
