"""RDMA ports that are up."""

from typing import Any

from nodeagent.model import ABSENT, FAILED, OK, Attribute, Found, Metric, Reading
from nodeagent.probes.base import Probe, Target, deny_flags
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


def read(host: Host, target: Target, memo: Any) -> Reading:
    ports = sorted(host.glob(f"{DEVICES}/*/ports/*"))
    values: Found = deny_flags(target, memo)
    if not ports:
        return Reading(ABSENT, "there is no RDMA device", values)

    verbs = {host.text(f"{VERBS}/{name}/ibdev"): name for name in host.entries(VERBS)}
    rates, notes, samples = [], [], []
    for path in ports:
        device, _, port = path.split("/")[-3:]
        state = host.text(f"{path}/state").rpartition(" ")[2] or "unreadable"
        samples.append((ACTIVE.name, [device, port], float(state == "ACTIVE")))
        layer = host.text(f"{path}/link_layer") or "InfiniBand"
        if state != "ACTIVE":
            hint = " (no subnet manager?)" if state == "INIT" else ""
            notes.append(f"{device} port {port} is {state}{hint}")
        elif not host.may_use(f"/dev/infiniband/{verbs.get(device, 'uverbs')}"):
            notes.append(f"jobs cannot open {device} in /dev/infiniband; is ib_uverbs loaded?")
        elif host.text(f"{DEVICES}/{device}/node_type").partition(":")[0] == IWARP:
            notes.append(f"{device} is iWARP")
        else:
            values["HAS_ROCE" if layer == "Ethernet" else "HAS_INFINIBAND"] = True
            notes.append(f"{device} port {port} is active on {layer}")
            rate = host.text(f"{path}/rate").partition(" ")[0]
            rates += [float(rate)] if rate.replace(".", "", 1).isdecimal() else []
    values["RDMA_RATE_GBPS"] = max(rates, default=None)
    status = OK if values["HAS_ROCE"] or values["HAS_INFINIBAND"] else FAILED
    return Reading(status, "; ".join(notes[:4]), values, samples=samples)


PROBE = Probe("infiniband", ATTRIBUTES, read, denial=deny_flags, metrics=(ACTIVE,), is_light=True)
