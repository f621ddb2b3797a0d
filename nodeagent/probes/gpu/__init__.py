"""GPUs, node-wide. The bus is one target and the drivers another: a hung driver hides no card."""

from typing import TYPE_CHECKING, Annotated, Literal, Optional, Union

from nodeagent.htcondor import OFFLINE_GPUS
from nodeagent.model import (
    ABSENT,
    FAULTS,
    OK,
    Attribute,
    Found,
    Metric,
    Reading,
)
from nodeagent.probes.base import Probe, ProbeSettings, Target
from nodeagent.probes.gpu import amd
from nodeagent.probes.gpu.cards import (
    NVIDIA,
    RESET_OR_REPLACE,
    Slot,
    on_the_bus,
)
from nodeagent.settings import Setting, boolean, count, list_of, matching, period
from nodeagent.system.host import Host

if TYPE_CHECKING:
    from nodeagent.probes.gpu.drivers import KnownCards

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


# The bus remembers only that it has shown a card.
Memo = Union["KnownCards", Literal[True]]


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

    def preload(self, target: Target[Settings]) -> None:
        if target.name:
            from nodeagent.probes.gpu import drivers  # noqa: F401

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
            from nodeagent.probes.gpu import drivers

            return drivers.read(host, settings, slots, memo if isinstance(memo, dict) else None)
        total: Found = {COUNT: len(slots)}
        if slots or memo or settings["expect"] or has_nvidia(host, slots) or amd.cards(host):
            return Reading(OK, "counted on the PCI bus", total, memo=True, targets=["drivers"])
        return Reading(ABSENT, "no NVIDIA or AMD card is on the PCI bus", {**total, **NO_GPU})


def is_wanted(settings: Settings, address: str) -> bool:
    return address not in map(str.lower, settings["ignore"])


PROBE = Gpu()
