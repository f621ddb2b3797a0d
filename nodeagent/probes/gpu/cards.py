"""GPUs as the PCI bus shows them, and what a driver says of one."""

from typing import NamedTuple, Optional, TypedDict

from nodeagent.system.host import Host

PCI = "/sys/bus/pci/devices"
NVIDIA, AMD = "0x10de", "0x1002"
# Display controllers, co-processors and accelerators; not a card's audio function or NVSwitch.
CLASSES = ("0x03", "0x0b40", "0x12")
SERVER_CONSOLE_CHIPS = ("0x515e", "0x4752")  # ATI ES1000 and Rage XL


RESET_OR_REPLACE = "look for Xid errors in `dmesg`; drain the node and reset or replace the card"
LOAD_DRIVER = "install the vendor's driver and load it: `modprobe nvidia` or `modprobe amdgpu`"
ECC_FAULT = "it has had uncorrected ECC errors; reset it"
JOIN_GROUPS = "usermod -aG video,render nodeagent   # or whichever groups jobs have"


class Numbers(TypedDict, total=False):
    """A card's metrics, under their names."""

    gpu_memory_total_bytes: Optional[float]
    gpu_memory_used_bytes: Optional[float]
    gpu_temperature_celsius: Optional[float]
    gpu_ecc_corrected_errors_total: Optional[float]
    gpu_ecc_uncorrected_errors_total: Optional[float]


class Slot(NamedTuple):
    """A card as the PCI bus shows it."""

    address: str
    vendor: str
    driver: str


class Card(NamedTuple):
    """A card as its driver describes it."""

    address: str
    vendor: str
    fault: str = ""
    idle: str = ""  # why a sound card is of no use to jobs
    ids: list[str] = []  # its UUID, and those of its MIG instances
    model: Optional[str] = None
    capability: Optional[float] = None
    memory_mb: Optional[int] = None  # what one job can get
    numbers: Numbers = {}
    remedy: str = RESET_OR_REPLACE  # for its fault
    lifetime_errors: Optional[int] = None  # uncorrected, as the card itself stores them
    is_persistent: bool = False  # the driver keeps its counts while no program uses it


def on_the_bus(host: Host) -> list[Slot]:
    slots = []
    for address in sorted(host.entries(PCI)):
        path = f"{PCI}/{address}"
        vendor = host.text(f"{path}/vendor")
        if vendor not in (NVIDIA, AMD) or not host.text(f"{path}/class").startswith(CLASSES):
            continue
        if host.stat(f"{path}/physfn"):  # a virtual function of another card
            continue
        if vendor == NVIDIA or host.text(f"{path}/device") not in SERVER_CONSOLE_CHIPS:
            host.stat(f"{path}/driver")
            driver = host.resolve(f"{path}/driver").rpartition("/")[2]
            slots.append(Slot(address, vendor, "" if driver == "driver" else driver))
    return slots


def with_silent_cards(
    answered: list[Card], slots: list[Slot], known: dict[str, list[str]], failure: Card
) -> list[Card]:
    """Add the cards that are on the bus, or were, and that no driver speaks for.

    `failure` has the fault of NVML as a whole, if there is one, which is that of every NVIDIA card.
    """
    cards = {card.address: card for card in answered if not card.address.startswith("#")}
    # NVML gives no address for a card that it cannot open. It is paired with a silent slot.
    unplaced = [card for card in answered if card.address not in cards]
    for slot in slots:
        address, vendor, driver = slot.address, slot.vendor, slot.driver
        if address in cards:
            continue
        if "vfio" in driver or driver == "pci-stub":
            cards[address] = Card(address, vendor, idle="it is passed through to a virtual machine")
        elif vendor == NVIDIA and unplaced:
            cards[address] = unplaced.pop(0)._replace(address=address)
        elif vendor == NVIDIA and failure.fault and driver in ("", "nvidia"):
            cards[address] = failure._replace(address=address)
        else:
            fault = f"its driver, {driver}, does not offer it" if driver else "it has no driver"
            cards[address] = Card(address, vendor, fault, remedy=LOAD_DRIVER)
    for address in known.keys() - cards.keys():
        cards[address] = Card(address, "", "it has fallen off the bus")
    return [*sorted(cards.values(), key=lambda card: card.address), *unplaced]
