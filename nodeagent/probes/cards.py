"""GPUs as the PCI bus shows them, and what a driver says of one."""

from typing import NamedTuple, Optional

from nodeagent.host import Host

PCI = "/sys/bus/pci/devices"
NVIDIA, AMD = "0x10de", "0x1002"
# Display controllers, co-processors and accelerators; not a card's audio function or NVSwitch.
CLASSES = ("0x03", "0x0b40", "0x12")
SERVER_CONSOLE_CHIPS = ("0x515e", "0x4752")  # ATI ES1000 and Rage XL


class Slot(NamedTuple):
    address: str
    vendor: str
    driver: str


class Card(NamedTuple):
    address: str
    vendor: str
    fault: str = ""
    idle: str = ""  # why a sound card is of no use to jobs
    ids: list[str] = []  # its UUID, and those of its MIG instances
    model: Optional[str] = None
    capability: Optional[float] = None
    memory_mb: Optional[int] = None  # what one job can get
    numbers: dict[str, float] = {}  # by metric


def on_the_bus(host: Host) -> list[Slot]:
    slots = []
    for address in sorted(host.entries(PCI)):
        path = f"{PCI}/{address}"
        vendor = host.text(f"{path}/vendor")
        if vendor not in (NVIDIA, AMD) or not host.text(f"{path}/class").startswith(CLASSES):
            continue
        if vendor == NVIDIA or host.text(f"{path}/device") not in SERVER_CONSOLE_CHIPS:
            host.stat(f"{path}/driver")
            driver = host.resolve(f"{path}/driver").rpartition("/")[2]
            slots.append(Slot(address, vendor, "" if driver == "driver" else driver))
    return slots
