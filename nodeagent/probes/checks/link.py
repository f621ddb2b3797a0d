"""An Ethernet or RDMA link that has to be up, at its full speed."""

from typing import Annotated, Optional

from nodeagent.model import Metric
from nodeagent.probes.checks.amounts import speed
from nodeagent.probes.checks.base import Check, CheckSettings, Findings, flag
from nodeagent.probes.infiniband import DEVICES, rate_of, state_of
from nodeagent.settings import entry, matching
from nodeagent.system.host import Host

UP = Metric("link_up", ("check",), "1 if the link is up.")
SPEED = Metric("link_speed_bits_per_second", ("check",), "The speed that it has negotiated.")
interface = matching(r"\w[\w.@-]*(:[0-9]+)?", 'an interface such as "eth0", or "mlx5_0:1"')


class Settings(CheckSettings):
    """A [link.NAME] table."""

    interface: Annotated[
        Optional[str],
        entry(None, interface, "An interface, an RDMA device or DEVICE:PORT. Unset: NAME."),
    ]
    min_speed: Annotated[Optional[float], entry(None, speed, 'Such as `"25Gb/s"`.')]


class Link(Check[Settings]):
    """Of an RDMA device's ports the best counts."""

    name = "link"
    settings = Settings
    attributes = flag(name, "The link of `[link.NAME]` is up, at `min_speed` or more.")
    metrics = (UP, SPEED)
    events = ("link change",)
    advice = "check the cable and the switch, with `ethtool` or `ibstat`"
    is_light = True

    def examine(self, host: Host, settings: Settings, findings: Findings) -> None:
        name = settings["interface"] or findings.check
        state, bits = rdma_link(host, name) or network_link(host, name)
        findings.export(UP, state == "up")
        if state != "up":
            return findings.fault(f"{name} is {state}")
        if bits:
            findings.export(SPEED, bits)
        text = f"{name} is up at {f'{bits / 1e9:g} Gb/s' if bits else 'an unknown speed'}"
        if settings["min_speed"] and bits < settings["min_speed"]:
            findings.fault(f"{text}, not {settings['min_speed'] / 1e9:g} Gb/s")
        return findings.note(text)


def rdma_link(host: Host, name: str) -> Optional[tuple[str, float]]:
    device, _, port = name.partition(":")
    ports = host.glob(f"{DEVICES}/{device}/ports/{port or '*'}")
    active = [rate_of(host, each) or 0 for each in ports if state_of(host, each) == "ACTIVE"]
    if active:
        return "up", max(active) * 1e9
    return (state_of(host, ports[0]).lower(), 0) if ports else None


def network_link(host: Host, name: str) -> tuple[str, float]:
    folder = f"/sys/class/net/{name}"
    state, megabits = host.text(f"{folder}/operstate"), host.text(f"{folder}/speed")
    if state == "unknown":  # its driver does not say
        state = "up" if host.text(f"{folder}/carrier") == "1" else "down"
    return state or "missing", int(megabits) * 1e6 if megabits.isdecimal() else 0


PROBE = Link()
