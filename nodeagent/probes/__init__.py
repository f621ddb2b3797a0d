"""The probes, a module for each subject."""

from importlib import import_module

from nodeagent.probes.base import AnyProbe, AnyTarget
from nodeagent.settings import Config

# Each of these modules has a PROBE. Those that can discover further targets are read early.
MODULES = (
    "cpu",
    "os_release",
    "cvmfs",
    "gpu",
    "software",
    "limits",
    "container",
    "infiniband",
    "site",
)
PROBES: tuple[AnyProbe, ...] = tuple(import_module(f"{__name__}.{each}").PROBE for each in MODULES)
DERIVED = tuple(derived for probe in PROBES for derived in probe.derived)


# The tables of the health checks, each with a module of that name in `checks`.
CHECKS = (
    *("filesystem", "memory", "clock", "uptime", "service", "endpoint"),
    *("lookup", "file", "link", "kernel_log", "check", "jobs"),
)


def load_check(table: str) -> AnyProbe:
    probe: AnyProbe = import_module(f"{__name__}.checks.{table}").PROBE
    return probe


def probes_of(config: Config) -> list[AnyProbe]:
    return [*PROBES, *(load_check(table) for table in CHECKS if table in config)]


def configured_targets(config: Config) -> list[AnyTarget]:
    targets = (
        probe.target(table, name)
        for probe in probes_of(config)
        if (table := probe.table(config))["enabled"]
        for name in probe.target_names(table)
    )
    return [target for target in targets if target.settings["enabled"]]
