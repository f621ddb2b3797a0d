"""GPUs, node-wide. The bus is one target and the drivers another: a hung driver hides no card."""

from typing import Annotated, Literal, Optional, TypedDict, Union

from nodeagent.htcondor import OFFLINE_GPUS
from nodeagent.model import (
    ABSENT,
    FAILED,
    FAULTS,
    OK,
    Attribute,
    Found,
    Metric,
    Reading,
)
from nodeagent.probes.base import Probe, ProbeSettings, Target
from nodeagent.probes.gpu import amd, ecc, nvidia
from nodeagent.probes.gpu.cards import (
    AMD,
    NVIDIA,
    RESET_OR_REPLACE,
    Card,
    Slot,
    on_the_bus,
    with_silent_cards,
)
from nodeagent.settings import Setting, boolean, count, list_of, matching, period
from nodeagent.system.host import Host

ATTRIBUTES = (
    Attribute("NODE_GPU_COUNT", "integer", "NVIDIA and AMD cards on the PCI bus."),
    Attribute(
        "NODE_GPU_USABLE", "integer", "Cards that answer an ordinary user and have no fault."
    ),
    Attribute(
        "NODE_GPU_HEALTHY",
        "boolean",
        "No card has a fault, and none is missing. Left out where no card is found or expected.",
    ),
    Attribute("NODE_GPU_MODEL", "string", "The usable cards' model; several are joined by commas."),
    Attribute(
        "NODE_GPU_CAPABILITY", "real", "The lowest CUDA compute capability of a usable card."
    ),
    Attribute(
        "NODE_GPU_MEMORY_MB",
        "integer",
        "The least memory of a usable card or MIG instance, in MiB.",
    ),
    Attribute("NODE_GPU_DRIVER_VERSION", "string", "The kernel driver's version."),
    Attribute("NODE_GPU_CUDA_VERSION", "real", "The newest CUDA that the driver supports."),
    Attribute("HAS_CUDA", "boolean", "At least one NVIDIA card is usable."),
    Attribute("HAS_ROCM", "boolean", "At least one AMD card is usable."),
    Attribute(
        OFFLINE_GPUS,
        "list",
        "The cards that `offline_failed` has taken out of service.",
        FAULTS,
        lasting=True,
        steers=True,
    ),
)
METRICS = {
    f"gpu_{name}": Metric(f"gpu_{name}", ("gpu",), meaning)
    for name, meaning in {
        "usable": "1 if the card at this PCI address can serve jobs.",
        "memory_total_bytes": "The card's memory.",
        "memory_used_bytes": "Memory in use or reserved.",
        "temperature_celsius": "The card's temperature.",
        "ecc_corrected_errors_total": "Corrected ECC errors since the driver was loaded.",
        "ecc_uncorrected_errors_total": "Uncorrected ECC errors since the driver was loaded.",
    }.items()
}
COUNT, USABLE, HEALTHY, MODEL, CAPABILITY, MEMORY, DRIVER, CUDA, HAS_CUDA, HAS_ROCM, _ = (
    attribute.name for attribute in ATTRIBUTES
)
NO_GPU: Found = {USABLE: 0, HAS_CUDA: False, HAS_ROCM: False}


class Settings(ProbeSettings):
    """The [gpu] table."""

    timeout: Annotated[
        float, Setting("60s", period, "Without persistence mode, each card takes seconds.")
    ]
    expect: Annotated[int, Setting(0, count, "With fewer usable cards, NODE_GPU_HEALTHY is false.")]
    offline_failed: Annotated[
        bool,
        Setting(
            False,
            boolean,
            "Take a failed NVIDIA card out of service, through OFFLINE_MACHINE_RESOURCE_GPUS.",
        ),
    ]
    ignore: Annotated[
        list[str],
        Setting(
            [],
            list_of(
                matching(
                    r"(?i)[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]",
                    'a PCI address such as "0000:41:00.0"',
                )
            ),
            "PCI addresses of cards that are not for jobs, such as a display card.",
        ),
    ]


class KnownCards(TypedDict):
    """What the drivers have said before. A card that is lost no longer tells its UUID."""

    ids: dict[str, list[str]]  # by PCI address
    offline: list[str]
    ecc: dict[str, ecc.Record]


# The bus remembers only that it has shown a card.
Memo = Union[KnownCards, Literal[True]]


def has_nvidia(host: Host, slots: list[Slot]) -> bool:
    return any(slot.vendor == NVIDIA for slot in slots) or bool(
        host.stat("/proc/driver/nvidia/version")
    )


class Gpu(Probe[Settings, Memo]):
    """The target with no name counts cards on the bus, and adds the target `drivers` if need be."""

    name = "gpu"
    settings = Settings
    attributes = ATTRIBUTES
    metrics = tuple(METRICS.values())
    runs_programs = False

    def prepare(self, host: Host, target: Target[Settings]) -> None:
        if target.name and has_nvidia(host, on_the_bus(host)):
            import pynvml  # noqa: F401

    def shares_a_child(self, target: Target[Settings]) -> bool:
        return not target.name

    def denial(self, target: Target[Settings], memo: Optional[Memo]) -> Found:
        denied: Found = {**NO_GPU, HEALTHY: False}
        if isinstance(memo, dict) and memo["offline"]:
            denied[OFFLINE_GPUS] = memo["offline"]
        return denied

    def remedy(self, target: Target[Settings], has_hung: bool) -> str:
        return RESET_OR_REPLACE

    def read(self, host: Host, target: Target[Settings], memo: Optional[Memo]) -> Reading:
        settings = target.settings
        slots = [slot for slot in on_the_bus(host) if is_wanted(settings, slot.address)]
        if target.name:
            known = memo if isinstance(memo, dict) else KnownCards(ids={}, offline=[], ecc={})
            return read_drivers(host, settings, slots, known)
        total: Found = {COUNT: len(slots)}
        if slots or memo or settings["expect"] or has_nvidia(host, slots) or amd.cards(host):
            return Reading(OK, "counted on the PCI bus", total, memo=True, targets=["drivers"])
        return Reading(ABSENT, "no NVIDIA or AMD card is on the PCI bus", {**total, **NO_GPU})


def is_wanted(settings: Settings, address: str) -> bool:
    return address not in map(str.lower, settings["ignore"])


def read_drivers(host: Host, settings: Settings, slots: list[Slot], memo: KnownCards) -> Reading:
    nvml = nvidia.NO_ANSWER.copy()
    if has_nvidia(host, slots):
        nvml.update(host.ask("nvml", nvidia.ask_driver, anywhere=True) or {})
    answered = [*(Card(**card) for card in nvml["cards"]), *amd.cards(host)]
    failure = Card("", NVIDIA, nvml["fault"], remedy=nvml["remedy"])
    cards = with_silent_cards(answered, slots, memo["ids"], failure)
    cards = [card for card in cards if is_wanted(settings, card.address)]
    cards, records = ecc.with_past_errors(host, cards, memo.get("ecc", {}))
    usable = [card for card in cards if not (card.fault or card.idle)]
    faults = [f"GPU {card.address}: {card.fault}" for card in cards if card.fault]
    if len(usable) < settings["expect"]:
        faults.append(f"{len(usable)} usable, {settings['expect']} expected")

    ids = {card.address: card.ids or memo["ids"].get(card.address, []) for card in cards}
    failed = [uuid for card in cards if card.fault for uuid in ids[card.address]]
    offline = sorted(failed) if settings["offline_failed"] else []
    has_cuda = any(card.vendor == NVIDIA for card in usable)
    amd_driver = host.text("/sys/module/amdgpu/version") if usable else ""
    values: Found = {
        USABLE: len(usable),
        HAS_CUDA: has_cuda,
        HAS_ROCM: any(card.vendor == AMD for card in usable),
    }
    details: Found = {
        HEALTHY: not faults if cards or faults else None,
        MODEL: ", ".join(sorted({c.model for c in usable if c.model})) or None,
        CAPABILITY: min((c.capability for c in usable if c.capability), default=None),
        MEMORY: min((c.memory_mb for c in usable if c.memory_mb), default=None),
        DRIVER: nvml["driver"] or amd_driver or None,
        CUDA: nvml["cuda"] if has_cuda else None,
        OFFLINE_GPUS: offline or None,
    }
    values.update((name, value) for name, value in details.items() if value is not None)
    samples = [
        METRICS[metric].sample(number, card.address)
        for card in cards
        for metric, number in {"gpu_usable": float(card in usable), **card.numbers}.items()
        if isinstance(number, (int, float))
    ]
    notes = faults + [f"GPU {card.address}: {card.idle}" for card in cards if card.idle]
    reason = "; ".join(notes[:4]) or f"{len(usable)} of {len(cards)} cards are usable"
    vendors = ((HAS_CUDA, NVIDIA, "NVIDIA"), (HAS_ROCM, AMD, "AMD"))
    present = {card.vendor for card in cards}
    why = {
        flag: f"there is no {maker} card" for flag, code, maker in vendors if code not in present
    }
    known = {address: uuids for address, uuids in ids.items() if not address.startswith("#")}
    memo = {"ids": known, "offline": offline, "ecc": records}
    remedy = next((card.remedy for card in cards if card.fault), "")
    return Reading(FAILED if faults else OK, reason, values, why, samples, memo, remedy=remedy)


PROBE = Gpu()
