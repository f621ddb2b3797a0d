"""The outputs that the advert is pushed to. PBS and LSF fetch theirs."""

from collections.abc import Callable
from typing import NamedTuple, Optional

from nodeagent.advert.state import State
from nodeagent.model import Config
from nodeagent.outputs import Receipt, htcondor, prometheus, slurm
from nodeagent.system.files import Places

TIMEOUT = 90
TEXTFILE = "textfile"


class Publisher(NamedTuple):
    setting: tuple[str, str]  # the table and key that turn it on
    publish: Callable[[Config, Places, State, Optional[Receipt]], Receipt]
    withdraw: Callable[[Config, Places], Receipt]


PUBLISHERS = {
    "htcondor": Publisher(("htcondor", "enabled"), htcondor.publish, htcondor.withdraw),
    "slurm": Publisher(("slurm", "enabled"), slurm.publish, slurm.withdraw),
    TEXTFILE: Publisher(("metrics", "textfile"), prometheus.publish, prometheus.withdraw),
}


def tables(config: Config) -> Config:
    """All of the config that publishers read."""
    return {name: config[name] for name in ("agent", "htcondor", "slurm", "metrics")}


def enabled(config: Config) -> dict[str, Publisher]:
    return {name: each for name, each in PUBLISHERS.items() if _setting(config, each)}


def retired(old: Config, new: Config) -> list[str]:
    """Those that are turned off, or write somewhere else now."""
    return [n for n, each in enabled(old).items() if _setting(old, each) != _setting(new, each)]


def _setting(config: Config, publisher: Publisher) -> object:
    table, key = publisher.setting
    return config and config[table][key]
