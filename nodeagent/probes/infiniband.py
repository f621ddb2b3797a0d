"""RDMA ports that are up."""

from typing import Optional

from nodeagent.model import ABSENT, FAILED, OK, Attribute, Found, Metric, Reading
from nodeagent.probes.base import Probe, ProbeSettings, Target
from nodeagent.probes.gpu.cards import PCI
from nodeagent.system.host import Host

DEVICES = "/sys/class/infiniband"
VERBS = "/sys/class/infiniband_verbs"
FILES = "/dev/infiniband"
CARD_CLASSES = ("0x0207", "0x0208", "0x0c06")  # on the PCI bus: InfiniBand and Omni-Path
IWARP = "4"  # a node_type: RDMA over TCP, which is not RoCE

ATTRIBUTES = (
    Attribute("HAS_INFINIBAND", "boolean", "An InfiniBand or Omni-Path port is active."),
    Attribute("HAS_ROCE", "boolean", "An RDMA over Converged Ethernet port is active."),
    Attribute(
        "HAS_RDMA",
        "boolean",
        "An RDMA port of any kind, EFA and iWARP too, is active. Left out with no RDMA card.",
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
    runs_programs = False
    faults_are_common = True  # many cards have a port with no cable

    def read(self, host: Host, target: Target[ProbeSettings], memo: Optional[bool]) -> Reading:
        ports = sorted(host.glob(f"{DEVICES}/*/ports/*"))
        verbs = {host.text(f"{VERBS}/{name}/ibdev"): name for name in host.entries(VERBS)}
        flags = target.false_flags()
        if ports:
            reading = read_ports(host, ports, verbs, flags)._replace(memo=True)
        elif memo:
            reading = Reading(FAILED, "the RDMA devices have gone", flags, memo=True)
        elif card := unused_card(host):
            reason = f"the card at {card} has no RDMA device"
            reading = Reading(FAILED, reason, flags, remedy="load its driver, such as mlx5_ib")
        else:
            del flags[HAS_RDMA]
            reading = Reading(ABSENT, "there is no RDMA device", flags)
        # A device that comes or goes need not change a network link, but it changes its file.
        files = sorted(verbs.values()) or ["uverbs0"]
        return reading._replace(paths=[f"{FILES}/{name}" for name in files])

    def remedy(self, target: Target[ProbeSettings], has_hung: bool) -> str:
        return "check the cable and the subnet manager with `ibstat`; modprobe ib_uverbs"


def unused_card(host: Host) -> str:
    """Without this, a node whose driver fails to load would pass for one that needs no fabric."""
    for address in sorted(host.entries(PCI)):
        if host.text(f"{PCI}/{address}/class").startswith(CARD_CLASSES):
            driver = host.resolve(f"{PCI}/{address}/driver").rpartition("/")[2]
            if "vfio" not in driver and driver != "pci-stub":  # else it is a virtual machine's
                return address
    return ""


def state_of(host: Host, port: str) -> str:
    return host.text(f"{port}/state").rpartition(" ")[2] or "unreadable"


def rate_of(host: Host, port: str) -> Optional[float]:
    """In Gb/s."""
    rate = host.text(f"{port}/rate").partition(" ")[0]
    return float(rate) if rate.replace(".", "", 1).isdecimal() else None


def read_ports(host: Host, ports: list[str], verbs: dict[str, str], values: Found) -> Reading:
    rates, notes, samples = [], [], []
    for path in ports:
        device, _, port = path.split("/")[-3:]
        state = state_of(host, path)
        samples.append(ACTIVE.sample(state == "ACTIVE", device, port))
        layer = host.text(f"{path}/link_layer") or "InfiniBand"
        if state != "ACTIVE":
            hint = " (no subnet manager?)" if state == "INIT" else ""
            notes.append(f"{device} port {port} is {state}{hint}")
        elif not host.may_use(f"{FILES}/{verbs.get(device, 'uverbs')}"):
            notes.append(f"jobs cannot open {device} in {FILES}; is ib_uverbs loaded?")
        else:
            if host.text(f"{DEVICES}/{device}/node_type").partition(":")[0] == IWARP:
                layer = "iWARP"
            values[HAS_RDMA] = True
            if layer in FLAGS:  # EFA's is "Unknown"
                values[FLAGS[layer]] = True
            notes.append(f"{device} port {port} is active on {layer}")
            rates += [rate] if (rate := rate_of(host, path)) is not None else []
    values[RATE] = max(rates, default=None)
    status = OK if values[HAS_RDMA] else FAILED
    return Reading(status, "; ".join(notes[:4]), values, samples=samples)


PROBE = Rdma()
