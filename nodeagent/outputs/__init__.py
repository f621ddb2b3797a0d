"""Where the advert goes, a module for each destination."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, Optional

from nodeagent.outputs.base import AnyOutput, Receipt
from nodeagent.settings import Config, Table
from nodeagent.system.files import Places

if TYPE_CHECKING:  # reading the config loads this module, and needs no state
    from nodeagent.advert.state import Retired, State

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
    """An output with its settings: one to publish to or, if it is retired, to withdraw from."""

    output: AnyOutput
    settings: Table
    is_retired: bool = False

    @property
    def title(self) -> str:
        return f"{self.output.name} (withdrawing)" if self.is_retired else self.output.name

    @property
    def place(self) -> tuple[str, str]:
        return self.output.name, self.output.destination(self.settings)

    @property
    def key(self) -> str:
        return f"{self.title} to {self.output.destination(self.settings)}"

    def send(self, places: Places, state: "State", last: Optional[Receipt]) -> Receipt:
        """In a child."""
        if self.is_retired:
            return self.output.withdraw(self.settings, places)
        return self.output.publish(self.settings, places, state, last)


def destinations(state: "State") -> list[Destination]:
    """The retired ones first, and last those that show how the schedulers stand."""
    found = [
        Destination(output, output.restored(each["settings"]), is_retired=True)
        for each in state.retired
        for output in OUTPUTS
        if output.name == each["output"]
    ]
    for output in sorted(OUTPUTS, key=lambda output: not output.is_scheduler):
        if output.name in state.publishing:
            found.append(Destination(output, output.restored(state.publishing[output.name])))
    return found


def still_retired(remaining: list[Destination]) -> list["Retired"]:
    return [{"output": d.output.name, "settings": d.settings} for d in remaining if d.is_retired]


def with_destinations(state: "State", config: Optional[Config]) -> "State":
    """The state for the outputs that the config turns on. Any other that it had is retired."""
    tables = [(output, output.table(config)) for output in OUTPUTS] if config else []
    current = [Destination(output, table) for output, table in tables if output.destination(table)]
    kept = {each.place for each in current}
    dropped = {
        d.place: d._replace(is_retired=True) for d in destinations(state) if d.place not in kept
    }
    return state._replace(
        publishing={each.output.name: each.settings for each in current},
        retired=still_retired(list(dropped.values())),
    )


def min_gap(config: Config) -> float:
    return max(output.min_gap(output.table(config)) for output in OUTPUTS)
