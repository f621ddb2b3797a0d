"""NVIDIA cards through NVML. Each poll is a new process, so no handle blocks a GPU reset."""

import re
from typing import Any, Optional, TypedDict

from nodeagent.probes.gpu.cards import (
    ECC_FAULT,
    JOIN_GROUPS,
    LOAD_DRIVER,
    NVIDIA,
    RESET_OR_REPLACE,
    Card,
    Numbers,
)

MAX_CARDS = 64
GPU_IS_LOST, RESET_REQUIRED = 15, 16
TIMEOUT, UNKNOWN = 10, 999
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
CUDA_ERRORS = {802: "the fabric is not ready", 803: "libcuda and the driver differ in version"}
MEND_CUDA = "check that libcuda is installed, nvidia_uvm loads and nvidia-fabricmanager runs"
COMPUTE_PROHIBITED, VGPU_GUEST = 2, 2
RECOVERY_ACTION = 230  # a field of NVML's
# The actions that ask for a reset or a reboot. The others concern only traffic between cards.
NEEDS_RESET = (1, 2, 4, 6, 7)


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
    cuda = within(of_driver("SystemGetCudaDriverVersion"), 1000, 99990)
    cards = [read_card(index) for index in range(count)]
    if any(not (card.fault or card.idle) for card in cards) and (fault := cuda_fault()):
        cards = [
            card if card.fault or card.idle else card._replace(fault=fault, remedy=MEND_CUDA)
            for card in cards
        ]
    return {
        "driver": clean(of_driver("SystemGetDriverVersion")),
        "cuda": cuda and float(f"{cuda // 1000}.{cuda % 1000 // 10}"),
        "cards": [card._asdict() for card in cards],
    }


def cuda_fault() -> str:
    """NVML can answer where no CUDA program starts. With no context this takes no memory."""
    import ctypes

    try:
        error = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except (OSError, AttributeError):
        return "libcuda.so.1 cannot be loaded"
    cause = CUDA_ERRORS.get(error, "")
    return f"CUDA does not start: error {error}{cause and f', {cause}'}" if error else ""


def describe(error: Any) -> tuple[str, str]:
    return ERRORS.get(error.value, (f"NVML error {error.value}", RESET_OR_REPLACE))


def of_driver(function: str) -> Any:
    return Device().ask(function)


class Device:
    """A card or a MIG instance to ask; with no handle, the driver."""

    def __init__(self, *handle: Any) -> None:
        self.handle = handle
        self.unanswered: set[str] = set()  # queries that it knows, and could not answer

    def ask(self, function: str, *args: Any) -> Any:
        """One value, or None if this card or driver lacks it. A lost card raises."""
        import pynvml

        try:
            return getattr(pynvml, f"nvml{function}")(*self.handle, *args)
        except UnicodeDecodeError:
            return None
        except pynvml.NVMLError as error:
            if self.handle and error.value in (GPU_IS_LOST, RESET_REQUIRED):
                raise
            if error.value in (TIMEOUT, UNKNOWN):
                self.unanswered.add(function)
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
        device = Device(pynvml.nvmlDeviceGetHandleByIndex(index))
        if pci := device.ask("DeviceGetPciInfo"):
            card = card._replace(address=f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0")
        card = card._replace(ids=uuid_of(device), model=clean(device.ask("DeviceGetName")))
        card = with_health(with_capacity(card, device), device)
        card = card if card.fault else with_permission(card, device)
        # One broken sensor stops no job.
        if len(device.unanswered) > 1 or "DeviceGetMemoryInfo" in device.unanswered:
            return card._replace(fault=card.fault or "its driver fails to answer queries about it")
        return card
    except pynvml.NVMLError as error:
        fault, remedy = describe(error)
        return card._replace(fault=fault, remedy=remedy)


def uuid_of(device: Device) -> list[str]:
    uuid = device.ask("DeviceGetUUID") or ""
    return [uuid] if re.fullmatch(r"(GPU|MIG)-[0-9A-Za-z/-]{8,90}", uuid) else []


def memory_of(device: Device) -> tuple[Optional[int], Optional[int]]:
    memory = device.ask("DeviceGetMemoryInfo")
    total = within(memory and memory.total, 1 << 20, 1 << 44)
    return total, total and within(memory.used, 0, total)


def with_capacity(card: Card, device: Device) -> Card:
    major, minor = device.ask("DeviceGetCudaComputeCapability") or (0, 0)
    capability = float(f"{major}.{minor}") if 0 < major < 100 and 0 <= minor < 100 else None
    total, used = memory_of(device)
    sizes = [total]
    if (device.ask("DeviceGetMigMode") or [0])[0] == 1:
        slots = range(within(device.ask("DeviceGetMaxMigDeviceCount"), 0, 64) or 0)
        instances = [
            Device(m) for at in slots if (m := device.ask("DeviceGetMigDeviceHandleByIndex", at))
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


def with_permission(card: Card, device: Device) -> Card:
    """States in which a sound card refuses work."""
    recovery = device.ask("DeviceGetFieldValues", [RECOVERY_ACTION])
    if recovery and recovery[0].nvmlReturn == 0 and recovery[0].value.uiVal in NEEDS_RESET:
        return card._replace(fault="it needs a reset")
    if device.ask("DeviceGetComputeMode") == COMPUTE_PROHIBITED:
        remedy = "nvidia-smi --compute-mode=DEFAULT, or list it in `ignore` under [gpu]"
        return card._replace(fault="its compute mode is PROHIBITED", remedy=remedy)
    if device.ask("DeviceGetVirtualizationMode") == VGPU_GUEST:
        licences = device.ask("DeviceGetGridLicensableFeatures")
        if licences and licences.isGridLicenseSupported:
            features = licences.gridLicensableFeatures[: licences.licensableFeaturesCount]
            if not any(feature.featureState for feature in features):
                remedy = "check nvidia-gridd and the licence server"
                return card._replace(fault="the vGPU has no licence", remedy=remedy)
    return card


def with_health(card: Card, device: Device) -> Card:
    # The volatile counts, not the lifetime ones: a reset mends the card and clears these.
    corrected, uncorrected = (device.ask("DeviceGetTotalEccErrors", kind, 0) for kind in (0, 1))
    numbers: Numbers = {
        **card.numbers,
        "gpu_temperature_celsius": within(device.ask("DeviceGetTemperature", 0), 0, 200),
        "gpu_ecc_corrected_errors_total": corrected,
        "gpu_ecc_uncorrected_errors_total": uncorrected,
    }
    fault = card.fault
    if (device.ask("DeviceGetRemappedRows") or [0] * 4)[3]:
        fault = "row remapping has failed; replace the card"
    elif uncorrected:
        fault = ECC_FAULT
    return card._replace(
        fault=fault,
        numbers=numbers,
        lifetime_errors=device.ask("DeviceGetTotalEccErrors", 1, 1),
        is_persistent=bool(device.ask("DeviceGetPersistenceMode")),
    )
