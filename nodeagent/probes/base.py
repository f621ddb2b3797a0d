"""What a probe declares, and the targets that it reads."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Generic, Literal, Optional, TypedDict, TypeVar, cast

from nodeagent.model import Attribute, Derived, Found, Metric, Reading
from nodeagent.settings import AgentSettings, Config, Setting, Table, boolean, period, table_in
from nodeagent.system.host import Host

# What can outdate a reading, besides a change of its paths and the exit of a process it names.
Event = Literal["new batch daemon", "link change"]
HUNG_MOUNT = "free the hung mount with `umount -f`; `umount -l` leaves its callers hanging"


class ProbeSettings(TypedDict):
    """What every probe's table has. An entry inherits from its table, and that from [agent]."""

    enabled: Annotated[bool, Setting(True, boolean, "Whether to probe at all.")]
    interval: Annotated[float, Setting(None, period, "Time between readings.")]
    timeout: Annotated[float, Setting(None, period, "How long a reading may take.")]
    entries: dict[str, Table]  # each [probe.NAME], with only the keys that it sets


Settings = TypeVar("Settings", bound=ProbeSettings)
Memo = TypeVar("Memo")


class Target(Generic[Settings]):
    """One thing to look at, with a deadline of its own: a repository, a program."""

    def __init__(self, probe: "Probe[Settings, Any]", name: str, settings: Settings) -> None:
        self.probe, self.name, self.settings = probe, name, settings
        self.key = f"{probe.name}:{name}"
        self.is_prompted = False  # set in the child: an event, not the interval, caused the reading

    @property
    def is_entry(self) -> bool:
        """Whether the site has written a [probe.NAME] table for it."""
        return self.name in self.settings["entries"]

    @property
    def config_key(self) -> str:
        """Its table, as messages name it."""
        return f"{self.probe.name}.{self.name}" if self.is_entry else self.probe.name

    def attributes(self, found: Iterable[str] = ()) -> dict[str, Attribute]:
        """What it declares, and those of the names `found` by a reading that it may set too."""
        declared = self.probe.attributes_of(self)
        others = ((n, self.probe.attribute_for(self, n)) for n in found if n not in declared)
        return {**declared, **{name: attribute for name, attribute in others if attribute}}

    def false_flags(self) -> Found:
        return {name: False for name, each in self.attributes().items() if each.type == "boolean"}


class Probe(Generic[Settings, Memo]):
    """One subject. A subclass sets what applies to it, and implements `read`."""

    name: str  # of its table in the config
    settings: type[Settings]
    attributes: tuple[Attribute, ...]
    derived: tuple[Derived, ...] = ()
    metrics: tuple[Metric, ...] = ()
    events: tuple[Event, ...] = ()
    is_light = False  # needs no `prepare`, and may take turns with others in one child
    runs_programs = True  # false saves a little time in each child
    is_read_once = False  # cannot change before a reboot
    is_private = False  # may print anything, so it is kept out of captures
    memo_is_a_cache = False  # a reload or a restart drops it
    is_check = False  # its flags count toward the node's health
    faults_are_common = False  # `doctor` calls them notes, not errors

    def read(self, host: Host, target: Target[Settings], memo: Optional[Memo]) -> Reading:
        """Runs in a child, as the probe user. `memo` is that of the target's last reading."""
        raise NotImplementedError

    def prepare(self, host: Host, target: Target[Settings]) -> None:
        """Runs in the child before root is dropped, to import libraries."""

    def preload(self, target: Target[Settings]) -> None:
        """Runs in the parent before a reading, to load once what each child would have to."""

    def shares_a_child(self, target: Target[Settings]) -> bool:
        """For a probe of which only some targets are light."""
        return self.is_light

    def denial(self, target: Target[Settings], memo: Optional[Memo]) -> Found:
        """What to advertise if a reading hangs or crashes. By default every flag is false."""
        return target.false_flags()

    def confirm(self, target: Target[Settings], new: Reading, last: Reading) -> Reading:
        """In the parent: what stands after a reading or its timeout, given the one before."""
        return new

    def condition(self, target: Target[Settings]) -> Optional[str]:
        """A rule over the advert. While it is not true, the target is not read."""
        return None

    def share(self, target: Target[Settings], reading: Reading) -> list[str]:
        """Runs in the daemon, whose later children see what it keeps. Names targets to reread."""
        return []

    def remedy(self, target: Target[Settings], has_hung: bool) -> str:
        """Advice for a fault whose reading brings none."""
        return f"mend it, then check with `nodeagent probe {self.name}`"

    def target_names(self, settings: Settings) -> list[str]:
        return [""]

    def attributes_of(self, target: Target[Settings]) -> dict[str, Attribute]:
        """Every name that a reading of this target may set."""
        return {attribute.name: attribute for attribute in self.attributes}

    def attribute_for(self, target: Target[Settings], name: str) -> Optional[Attribute]:
        """For a name that a reading made up: its declaration, if the target may set it."""
        return None

    def user_of(self, target: Target[Settings]) -> Optional[str]:
        """Who reads this target in place of the probe user. It must not share a child."""
        return None

    def may_discover(self, settings: Settings, name: str) -> bool:
        """Whether this attribute could belong to a target that is only found on the node."""
        return False

    def paths(self, target: Target[Settings]) -> list[str]:
        """Globs for where the target lies. It is read again when a mount there changes."""
        return []

    def interval(self, target: Target[Settings], agent: AgentSettings) -> float:
        return target.settings["interval"]

    def config_errors(self, settings: Settings) -> Iterator[tuple[str, str]]:
        """Each key or entry of the table that does not fit with the others, and why."""
        return iter(())

    def table(self, config: Config) -> Settings:
        return cast(Settings, table_in(config, self.name))

    def target(self, table: Settings, name: str) -> Target[Settings]:
        return Target(self, name, cast(Settings, {**table, **table["entries"].get(name, {})}))


AnyProbe = Probe[ProbeSettings, object]
AnyTarget = Target[ProbeSettings]


def filled(templates: tuple[Attribute, ...], blank: str, word: str) -> dict[str, Attribute]:
    """Attributes such as HAS_<NAME>, by the names that they have with the blank filled in."""
    return {template.name.replace(blank, word): template for template in templates}
