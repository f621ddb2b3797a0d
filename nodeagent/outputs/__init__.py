"""Where the advert goes, a module for each destination."""

from importlib import import_module
from typing import NamedTuple

from nodeagent.advert.state import State
from nodeagent.outputs.base import AnyOutput
from nodeagent.settings import Config, Table

# Each of these modules has an OUTPUT.
MODULES = (
    "htcondor",
    "prometheus",
    "slurm",
    "pbs",
    "lsf",
)
OUTPUTS: tuple[AnyOutput, ...] = tuple(
    import_module(f"{__name__}.{each}").OUTPUT for each in MODULES
)


class Destination(NamedTuple):
    """An output that is published to, with its settings."""

    output: AnyOutput
    settings: Table

    @property
    def address(self) -> tuple[str, str]:
        return self.output.name, self.output.destination(self.settings)


def publishing(config: Config) -> dict[str, Table]:
    """The settings of the outputs that the config turns on, as the state keeps them."""
    tables = ((output, output.table(config)) for output in OUTPUTS)
    return {output.name: table for output, table in tables if output.destination(table)}


def destinations(tables: dict[str, Table]) -> list[Destination]:
    """Schedulers come first, since the other outputs show how they stand."""
    ordered = sorted(OUTPUTS, key=lambda output: not output.is_scheduler)
    return [Destination(o, o.restored(tables[o.name])) for o in ordered if o.name in tables]


def retired(state: State, config: Config) -> list[Destination]:
    """Those that the state was published to, and that the config no longer names."""
    current = [each.address for each in destinations(publishing(config))]
    return [each for each in destinations(state.publishing) if each.address not in current]


def min_gap(config: Config) -> float:
    return max(output.min_gap(output.table(config)) for output in OUTPUTS)
