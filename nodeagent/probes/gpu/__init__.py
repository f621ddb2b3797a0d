"""GPUs, node-wide. The bus is one target and the drivers another: a hung driver hides no card."""

from typing import Any

from nodeagent.model import (
    ABSENT,
    FAILED,
    FAULTS,
    OFFLINE_GPUS,
    OK,
    Attribute,
    Found,
    Metric,
    Reading,
    Settings,
)
from nodeagent.probes.base import Probe, Target
from nodeagent.probes.gpu import amd, nvidia
from nodeagent.probes.gpu.cards import AMD, NVIDIA, Card, Slot, on_the_bus, with_silent_cards
from nodeagent.settings import Setting, boolean, count, period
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
        OFFLINE_GPUS, "list", "The cards that `offline_failed` has taken out of service.", FAULTS
    ),
)
METRICS = tuple(
    Metric(f"gpu_{name}", ("gpu",), meaning)
    for name, meaning in {
        "usable": "1 if the card at this PCI address can serve jobs.",
        "memory_total_bytes": "The card's memory.",
        "memory_used_bytes": "Memory in use or reserved.",
        "temperature_celsius": "The card's temperature.",
        "ecc_corrected_errors_total": "Corrected ECC errors since the driver was loaded.",
        "ecc_uncorrected_errors_total": "Uncorrected ECC errors since the driver was loaded.",
    }.items()
)
NO_GPU: Found = {"NODE_GPU_USABLE": 0, "HAS_CUDA": False, "HAS_ROCM": False}


def has_nvidia(host: Host, slots: list[Slot]) -> bool:
    return any(slot.vendor == NVIDIA for slot in slots) or bool(
        host.stat("/proc/driver/nvidia/version")
    )


def prepare(host: Host, target: Target) -> None:
    if target.name and has_nvidia(host, on_the_bus(host)):
        import pynvml  # noqa: F401


def denial(target: Target, memo: Any) -> Found:
    offline = memo and target.name and memo["offline"]
    return {**NO_GPU, "NODE_GPU_HEALTHY": False, **({OFFLINE_GPUS: offline} if offline else {})}


def read(host: Host, target: Target, memo: Any) -> Reading:
    slots = on_the_bus(host)
    if target.name:
        return read_drivers(host, target.settings, slots, memo or {"ids": {}, "offline": []})
    total: Found = {"NODE_GPU_COUNT": len(slots)}
    if slots or memo or target.settings["expect"] or has_nvidia(host, slots) or amd.cards(host):
        return Reading(OK, "counted on the PCI bus", total, memo=True, targets=["drivers"])
    return Reading(ABSENT, "no NVIDIA or AMD card is on the PCI bus", {**total, **NO_GPU})


def read_drivers(host: Host, settings: Settings, slots: list[Slot], memo: Settings) -> Reading:
    nvml: Settings = {"fault": "", "cards": []}
    if has_nvidia(host, slots):
        nvml = host.ask("nvml", nvidia.ask_driver, anywhere=True)
    answered = [*(Card(**card) for card in nvml["cards"]), *amd.cards(host)]
    cards = with_silent_cards(answered, slots, memo["ids"], nvml["fault"])
    usable = [card for card in cards if not (card.fault or card.idle)]
    faults = [f"GPU {card.address}: {card.fault}" for card in cards if card.fault]
    if len(usable) < settings["expect"]:
        faults.append(f"{len(usable)} usable, {settings['expect']} expected")

    # A lost card no longer tells its UUID, so those seen before are remembered.
    ids = {card.address: card.ids or memo["ids"].get(card.address, []) for card in cards}
    failed = [uuid for card in cards if card.fault for uuid in ids[card.address]]
    offline = sorted(failed) if settings["offline_failed"] else []
    has_cuda = any(card.vendor == NVIDIA for card in usable)
    amd_driver = host.text("/sys/module/amdgpu/version") if usable else ""
    values: Found = {
        "NODE_GPU_USABLE": len(usable),
        "HAS_CUDA": has_cuda,
        "HAS_ROCM": any(card.vendor == AMD for card in usable),
    }
    details: Found = {
        "NODE_GPU_HEALTHY": not faults if cards or faults else None,
        "NODE_GPU_MODEL": ", ".join(sorted({c.model for c in usable if c.model})) or None,
        "NODE_GPU_CAPABILITY": min((c.capability for c in usable if c.capability), default=None),
        "NODE_GPU_MEMORY_MB": min((c.memory_mb for c in usable if c.memory_mb), default=None),
        "NODE_GPU_DRIVER_VERSION": nvml.get("driver") or amd_driver or None,
        "NODE_GPU_CUDA_VERSION": nvml.get("cuda") if has_cuda else None,
        OFFLINE_GPUS: offline or None,
    }
    values.update((name, value) for name, value in details.items() if value is not None)
    samples = [
        (metric, [card.address], number)
        for card in cards
        for metric, number in {"gpu_usable": float(card in usable), **card.numbers}.items()
    ]
    notes = faults + [f"GPU {card.address}: {card.idle}" for card in cards if card.idle]
    reason = "; ".join(notes[:4]) or f"{len(usable)} of {len(cards)} cards are usable"
    vendors = (("HAS_CUDA", NVIDIA, "NVIDIA"), ("HAS_ROCM", AMD, "AMD"))
    present = {card.vendor for card in cards}
    why = {
        flag: f"there is no {maker} card" for flag, code, maker in vendors if code not in present
    }
    known = {address: uuids for address, uuids in ids.items() if not address.startswith("#")}
    memo = {"ids": known, "offline": offline}
    return Reading(FAILED if faults else OK, reason, values, why, samples, memo)


PROBE = Probe(
    "gpu",
    ATTRIBUTES,
    read,
    {
        "expect": Setting(0, count, "With fewer usable cards, NODE_GPU_HEALTHY is false."),
        "offline_failed": Setting(
            False,
            boolean,
            "Take a failed NVIDIA card out of service, through OFFLINE_MACHINE_RESOURCE_GPUS.",
        ),
        "timeout": Setting("60s", period, "Without persistence mode, each card takes seconds."),
    },
    denial=denial,
    prepare=prepare,
    metrics=METRICS,
)
