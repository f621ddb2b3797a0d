"""The outputs that the advert is pushed to. PBS and LSF fetch theirs."""

from collections.abc import Callable
from typing import NamedTuple, Optional

from nodeagent.files import Places
from nodeagent.model import Config
from nodeagent.outputs import Receipt, htcondor, prometheus, slurm
from nodeagent.state import State

TIMEOUT = 90


class Publisher(NamedTuple):
    setting: tuple[str, str]  # the table and key that turn it on
    publish: Callable[[Config, Places, State, Optional[Receipt]], Receipt]
    withdraw: Callable[[Config, Places], Receipt]


PUBLISHERS = {
    "htcondor": Publisher(("htcondor", "enabled"), htcondor.publish, htcondor.withdraw),
    "slurm": Publisher(("slurm", "enabled"), slurm.publish, slurm.withdraw),
    "textfile": Publisher(("metrics", "textfile"), prometheus.publish, prometheus.withdraw),
}


def tables(config: Config) -> Config:
    """All of the config that publishers read."""
    return {name: config[name] for name in ("agent", "htcondor", "slurm", "metrics")}


def enabled(config: Config) -> dict[str, Publisher]:
    return {
        name: each for name, each in PUBLISHERS.items() if config[each.setting[0]][each.setting[1]]
    }
