"""Memory and swap."""

from typing import Annotated, Optional

from nodeagent.model import Metric
from nodeagent.probes.base import Target
from nodeagent.probes.checks import amounts
from nodeagent.probes.checks.amounts import Amount, shown, size, size_or_share
from nodeagent.probes.checks.base import Check, CheckSettings, Findings, flag
from nodeagent.settings import Setting
from nodeagent.system.host import Host

TOTAL = Metric("memory_total_bytes", (), "Memory that the kernel manages.")
AVAILABLE = Metric("memory_available_bytes", (), "Memory that can be had without swapping.")
SWAP = Metric("memory_swap_used_bytes", (), "Swap in use.")
ERRORS = Metric("memory_uncorrected_errors_total", (), "Uncorrected ECC errors since the boot.")
# The firmware and the kernel keep some for themselves. One module of 24 is more than this.
KEPT_SHARE, KEPT_BYTES = 0.03, 512 << 20


class Settings(CheckSettings):
    """The [memory] table."""

    expect: Annotated[
        float, Setting(0, size, "What is installed; 3% and 512 MB less will do, for the kernel.")
    ]
    min_available: Annotated[Amount, Setting(0, size_or_share, 'Such as `"2GB"` or `"2%"`.')]
    max_swap_used: Annotated[
        Optional[Amount], Setting(None, size_or_share, 'Such as `"4GB"` or `"80%"`.')
    ]


class Memory(Check[Settings]):
    """It has a child of its own, since psutil takes long to load."""

    name = "memory"
    settings = Settings
    attributes = flag(name, "Memory is as `[memory]` wants, with no uncorrected ECC error.", False)
    metrics = (TOTAL, AVAILABLE, SWAP, ERRORS)
    advice = "free -h; ps -e -o rss,user,args --sort -rss; for ECC errors, replace the module"
    rests = 10

    def prepare(self, host: Host, target: Target[Settings]) -> None:
        import psutil  # noqa: F401

    def examine(self, host: Host, settings: Settings, findings: Findings) -> None:
        import psutil

        psutil.PROCFS_PATH = host.locate("/proc")
        memory, swap = psutil.virtual_memory(), psutil.swap_memory()
        counters = host.glob("/sys/devices/system/edac/mc/mc*/ue_count")
        errors = sum(int(host.text(counter) or 0) for counter in counters)
        for metric, figure in zip(
            self.metrics, (memory.total, memory.available, swap.used, errors)
        ):
            findings.export(metric, figure)

        if errors:
            findings.fault(f"{errors} uncorrected ECC errors since the boot")
        if memory.total < settings["expect"] * (1 - KEPT_SHARE) - KEPT_BYTES:
            findings.fault(f"there is {shown(memory.total)}, not {shown(settings['expect'])}")
        least = amounts.of(settings["min_available"], memory.total)
        text = f"{shown(memory.available)} of memory is available"
        findings.at_least(memory.available, least, memory.total, text, shown(least))
        if settings["max_swap_used"]:
            most = amounts.of(settings["max_swap_used"], swap.total)
            findings.at_most(swap.used, most, f"{shown(swap.used)} of swap is used", shown(most))


PROBE = Memory()
