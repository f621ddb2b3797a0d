"""NVIDIA cards through NVML. Each poll is a new process, so no handle blocks a GPU reset."""

import re
from typing import Any, Optional, TypedDict

from nodeagent.probes.gpu.cards import (
    JOIN_GROUPS,
    LOAD_DRIVER,
    NVIDIA,
    RESET_OR_REPLACE,
    Card,
    Numbers,
)

MAX_CARDS = 64
GPU_IS_LOST, RESET_REQUIRED = 15, 16
# For each NVML error, what it means and its remedy.
ERRORS = {
    4: ("an ordinary user may not open it", JOIN_GROUPS),
    9: ("the NVIDIA driver is not loaded", LOAD_DRIVER),
    12: (
        "libnvidia-ml.so.1 is not installed",
        "install NVIDIA's driver with its libraries, and `modprobe nvidia`",
    ),
    GPU_IS_LOST: ("it has fallen off the bus", RESET_OR_REPLACE),
    RESET_REQUIRED: ("it needs a reset", RESET_OR_REPLACE),
    18: (
        "the driver and its library differ in version; reload the driver or reboot",
        "drain the node and reboot it, so that the new driver is loaded",
    ),
}


class Answer(TypedDict, total=False):
    """All that NVML said, as a capture stores it."""

    fault: str
    remedy: str
    driver: Optional[str]
    cuda: Optional[float]
    cards: list[dict[str, Any]]  # the fields of a Card each


NO_ANSWER = Answer(fault="", remedy=RESET_OR_REPLACE, driver=None, cuda=None, cards=[])


def ask_driver() -> Answer:
    import pynvml

    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        fault, remedy = describe(error)
        return {"fault": fault, "remedy": remedy}
    if count > MAX_CARDS:
        return {"fault": f"NVML claims {count} cards"}
    cuda = within(field("SystemGetCudaDriverVersion"), 1000, 99990)
    return {
        "driver": clean(field("SystemGetDriverVersion")),
        "cuda": cuda and float(f"{cuda // 1000}.{cuda % 1000 // 10}"),
        "cards": [read_card(index)._asdict() for index in range(count)],
    }


def describe(error: Any) -> tuple[str, str]:
    return ERRORS.get(error.value, (f"NVML error {error.value}", RESET_OR_REPLACE))


def field(function: str, *args: Any) -> Any:
    """One value, or None if this card or driver lacks it. A lost card raises."""
    import pynvml

    try:
        return getattr(pynvml, f"nvml{function}")(*args)
    except UnicodeDecodeError:
        return None
    except pynvml.NVMLError as error:
        if args and error.value in (GPU_IS_LOST, RESET_REQUIRED):
            raise
        return None


def clean(text: Optional[str]) -> Optional[str]:
    return text if text and text.isprintable() else None


def within(number: Any, lowest: int, highest: int) -> Any:
    """A driver in trouble returns garbage, which must not be advertised."""
    return number if number is not None and lowest <= number <= highest else None


def read_card(index: int) -> Card:
    import pynvml

    card = Card(f"#{index}", NVIDIA)
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        if pci := field("DeviceGetPciInfo", handle):
            card = card._replace(address=f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0")
        card = card._replace(ids=uuid_of(handle), model=clean(field("DeviceGetName", handle)))
        return with_health(with_capacity(card, handle), handle)
    except pynvml.NVMLError as error:
        fault, remedy = describe(error)
        return card._replace(fault=fault, remedy=remedy)


def uuid_of(handle: Any) -> list[str]:
    uuid = field("DeviceGetUUID", handle) or ""
    return [uuid] if re.fullmatch(r"(GPU|MIG)-[0-9A-Za-z/-]{8,90}", uuid) else []


def memory_of(handle: Any) -> tuple[Optional[int], Optional[int]]:
    memory = field("DeviceGetMemoryInfo", handle)
    total = within(memory and memory.total, 1 << 20, 1 << 44)
    return total, total and within(memory.used, 0, total)


def with_capacity(card: Card, handle: Any) -> Card:
    major, minor = field("DeviceGetCudaComputeCapability", handle) or (0, 0)
    capability = float(f"{major}.{minor}") if 0 < major < 100 and 0 <= minor < 100 else None
    total, used = memory_of(handle)
    sizes = [total]
    if (field("DeviceGetMigMode", handle) or [0])[0] == 1:
        slots = range(within(field("DeviceGetMaxMigDeviceCount", handle), 0, 64) or 0)
        instances = [
            m for at in slots if (m := field("DeviceGetMigDeviceHandleByIndex", handle, at))
        ]
        sizes = [memory_of(instance)[0] for instance in instances]
        card = card._replace(
            ids=card.ids + [uuid for instance in instances for uuid in uuid_of(instance)],
            idle="" if instances else "MIG is on, and no instance has been created",
        )
    return card._replace(
        fault="" if capability or total or card.model else "NVML says nothing sensible about it",
        capability=capability,
        memory_mb=min((size >> 20 for size in sizes if size), default=None),
        numbers=Numbers(gpu_memory_total_bytes=total, gpu_memory_used_bytes=used),
    )


def with_health(card: Card, handle: Any) -> Card:
    # The volatile counts, not the lifetime ones: a reset mends the card and clears these.
    corrected, uncorrected = (field("DeviceGetTotalEccErrors", handle, kind, 0) for kind in (0, 1))
    numbers: Numbers = {
        **card.numbers,
        "gpu_temperature_celsius": within(field("DeviceGetTemperature", handle, 0), 0, 200),
        "gpu_ecc_corrected_errors_total": corrected,
        "gpu_ecc_uncorrected_errors_total": uncorrected,
    }
    fault = card.fault
    if (field("DeviceGetRemappedRows", handle) or [0] * 4)[3]:
        fault = "row remapping has failed; replace the card"
    elif uncorrected:
        fault = "it has had uncorrected ECC errors; reset it"
    return card._replace(fault=fault, numbers=numbers)
