"""What an output declares, and the receipt for a publication."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Generic, NamedTuple, Optional, TypeVar, cast

from nodeagent.model import Attribute, Standing, Values
from nodeagent.settings import Config, Setting, Table, User, boolean, defaults_of, table_in
from nodeagent.system.files import Places

if TYPE_CHECKING:  # reading the config loads this module, and needs no state
    from nodeagent.advert.state import OutputState, State

PUBLISH_TIMEOUT = 90
Settings = TypeVar("Settings", bound=Mapping[str, object])


class Receipt(NamedTuple):
    """What came of one publication."""

    status: Standing
    detail: str
    again: float = 0  # seconds until the next look if the advert stays; 0 for [agent] interval
    reconfigs: int = 0  # and the like, which this publication caused
    updates: int = 0  # changes that it sent with no reconfig
    has_arrived: bool = False  # though it has failed, the agent could get its losses out
    warnings: list[str] = []
    notes: list[str] = []  # worth knowing, and nothing to mend
    daemons: list[int] = []  # the scheduler's processes; the exit of one outdates this receipt
    spread: float = 0  # seconds over which nodes spread their looks after such an exit
    paths: list[str] = []  # files whose change outdates it too
    job_logs: list[str] = []  # for `await_failed_job`
    memo: object = None  # for the next publication

    def summary(self, earlier: Optional["OutputState"]) -> "OutputState":
        return {
            "status": self.status,
            "detail": self.detail,
            "updates": self.reconfigs + (earlier["updates"] if earlier else 0),
            "light_updates": self.updates + (earlier["light_updates"] if earlier else 0),
            "warnings": self.warnings,
            "notes": self.notes,
        }


class Offer(NamedTuple):
    """The advert, and every attribute that could be in it."""

    advert: Values
    declared: dict[str, Attribute]


class Output(Generic[Settings]):
    """One destination of the advert. Either it is published to, or it asks through `feed`."""

    name: str  # as `status` shows it
    table_name: str
    settings: type[Settings]
    is_opt_in = False  # writing its table turns it on
    is_scheduler = True
    formats: tuple[str, ...] = ()  # of `probe --format`
    has_feed = False

    def destination(self, settings: Settings) -> str:
        """Where it publishes, or "" for nowhere. If this changes, the old place is cleared."""
        return ""

    def content(self, state: "State") -> object:
        """The part of the state that it shows. It is published whenever this changes."""
        return state.advert, state.config_digest, state.last_loss

    def prepare(self) -> None:
        """Import what `publish` needs, so that each of the daemon's children need not."""

    def publish(
        self, settings: Settings, places: Places, state: "State", last: Optional[Receipt]
    ) -> Receipt:
        """Runs in a child, as root."""
        raise NotImplementedError

    def withdraw(self, settings: Settings, places: Places) -> Receipt:
        from nodeagent.advert.state import State

        return self.publish(settings, places, State(), None)

    def await_failed_job(self, job_log: str, user: Optional[User]) -> None:
        """Runs in a child, as root. Returns when a job has failed soon after its start."""
        raise NotImplementedError

    def min_gap(self, settings: Settings) -> float:
        """The least time that it wants between changes that can wait."""
        return 0

    def render(self, form: str, settings: Settings, offer: Offer) -> list[str]:
        """The lines of one of its formats."""
        raise NotImplementedError

    def feed(self, settings: Settings, current: Callable[[], Offer]) -> int:
        """Answer the scheduler on standard output, and return the exit code."""
        raise NotImplementedError

    def table(self, config: Config) -> Settings:
        return cast(Settings, table_in(config, self.table_name))

    def restored(self, stored: Table) -> Settings:
        """Its settings from the state file, which an earlier release may have written."""
        return cast(Settings, {**defaults_of(self.settings), **stored})


AnyOutput = Output[Table]


def opt_in(scheduler: str) -> Setting:
    return Setting(False, boolean, f"Whether to serve {scheduler}. Writing the table turns it on.")
