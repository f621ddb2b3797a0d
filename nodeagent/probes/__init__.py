"""The probes, a module for each subject."""

from nodeagent.model import Config
from nodeagent.probes import (
    container,
    cpu,
    cvmfs,
    gpu,
    infiniband,
    limits,
    os_release,
    site,
    software,
)
from nodeagent.probes.base import Probe, Target

PROBES = (
    cpu.PROBE,
    os_release.PROBE,
    cvmfs.PROBE,
    software.PROBE,
    limits.PROBE,
    gpu.PROBE,
    container.PROBE,
    infiniband.PROBE,
    site.PROBE,
)


def target_of(config: Config, probe: Probe, name: str) -> Target:
    table = config[probe.name]
    return Target(probe, name, {**table, **table["entries"].get(name, {})})


def configured_targets(config: Config) -> list[Target]:
    targets = (
        target_of(config, probe, name)
        for probe in PROBES
        if config[probe.name]["enabled"]
        for name in probe.targets(config[probe.name])
    )
    return [target for target in targets if target.settings["enabled"]]
