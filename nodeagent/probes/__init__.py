"""The probes, a module for each subject."""

from importlib import import_module

from nodeagent.probes.base import AnyProbe, AnyTarget
from nodeagent.settings import Config

# Each of these modules has a PROBE.
MODULES = (
    "cpu",
    "os_release",
    "cvmfs",
    "software",
    "limits",
    "gpu",
    "container",
    "infiniband",
    "site",
)
PROBES: tuple[AnyProbe, ...] = tuple(import_module(f"{__name__}.{each}").PROBE for each in MODULES)
DERIVED = tuple(derived for probe in PROBES for derived in probe.derived)


def configured_targets(config: Config) -> list[AnyTarget]:
    targets = (
        probe.target(table, name)
        for probe in PROBES
        if (table := probe.table(config))["enabled"]
        for name in probe.target_names(table)
    )
    return [target for target in targets if target.settings["enabled"]]
