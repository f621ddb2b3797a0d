"""What a probe declares."""

from collections.abc import Callable
from typing import Any, NamedTuple, Optional

from nodeagent.model import Attribute, Found, Metric, Reading, Settings
from nodeagent.settings import Setting
from nodeagent.system.host import Host


class Target(NamedTuple):
    """One thing to look at, in a child of its own: a repository, a program."""

    probe: "Probe"
    name: str
    settings: Settings

    @property
    def key(self) -> str:
        return f"{self.probe.name}:{self.name}"

    def attributes(self) -> dict[str, Attribute]:
        """Every attribute that a reading of this target may set."""
        if self.probe.expand:
            return self.probe.expand(self)
        return {attribute.name: attribute for attribute in self.probe.attributes}


class Probe(NamedTuple):
    name: str
    attributes: tuple[Attribute, ...]
    read: Callable[[Host, Target, Any], Reading]  # in a child; gets the last reading's memo
    settings: dict[str, Setting] = {}
    entry_settings: dict[str, Setting] = {}  # of its [probe.NAME] tables, a target each
    check_entry: Callable[[str, Settings], None] = lambda name, entry: None
    targets: Callable[[Settings], list[str]] = lambda settings: [""]
    expand: Optional[Callable[[Target], dict[str, Attribute]]] = None  # where names vary
    denial: Callable[[Target, Any], Found] = lambda target, memo: {}  # if it hangs or crashes
    prepare: Callable[[Host, Target], object] = lambda host, target: None  # before root is dropped
    metrics: tuple[Metric, ...] = ()
    is_light: bool = False  # needs no `prepare`, and may take turns with others in one child
    lasting: bool = False  # stays true while the agent is down
    once: bool = False  # cannot change before a reboot


def filled(templates: tuple[Attribute, ...], blank: str, word: str) -> dict[str, Attribute]:
    return {template.name.replace(blank, word): template for template in templates}


def deny_flags(target: Target, memo: Any) -> Found:
    return {name: False for name, each in target.attributes().items() if each.type == "boolean"}
