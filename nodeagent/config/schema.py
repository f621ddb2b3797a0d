"""Every table of the config file, with its settings. A probe's own are declared in the probe."""

from typing import Any, NamedTuple

from nodeagent.model import Value
from nodeagent.probes import PROBES
from nodeagent.probes.base import Probe
from nodeagent.settings import (
    Check,
    Setting,
    absolute_path,
    address,
    attribute_name,
    boolean,
    duration,
    list_of,
    matching,
    or_empty,
    period,
)

DEFAULT_USER = "nodeagent"
node_name = matching(r"\w[\w.-]*", "a host name")

# These three are inherited: from [agent] by a probe's table, and from there by its entries.
SCHEDULE = {
    "enabled": Setting(True, boolean, "Whether to probe at all."),
    "interval": Setting(None, period, "Time between readings."),
    "timeout": Setting(None, period, "How long a reading may take."),
}


class Table(NamedTuple):
    settings: dict[str, Setting]
    entry_settings: dict[str, Setting] = {}


def textfile(value: Any) -> str:
    path = absolute_path(value)
    if not path.endswith(".prom"):
        raise ValueError("an absolute path that ends in .prom, as node_exporter requires")
    return path


def fixed_value(value: Any, depth: int = 0) -> Value:
    if isinstance(value, list) and depth < 8:
        return [fixed_value(item, depth + 1) for item in value]
    if not isinstance(value, (bool, int, float, str)):
        raise ValueError("a string, number, boolean or list; a date or a dotted name needs quotes")
    return value


def expression(value: Any) -> Value:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("a ClassAd expression, in quotes")
    return {"expression": " ".join(line.strip() for line in value.strip().split("\n"))}


def _opt_in(scheduler: str) -> Setting:
    return Setting(False, boolean, f"Whether to serve {scheduler}. Writing the table turns it on.")


def _probe_table(probe: Probe) -> Table:
    entry = {**probe.entry_settings, **SCHEDULE} if probe.entry_settings else {}
    return Table({**SCHEDULE, **probe.settings}, entry)


TABLES = {
    "agent": Table(
        {
            "interval": Setting("5m", period, "Time between readings, unless a probe has its own."),
            "timeout": Setting("30s", period, "A reading's deadline, unless a probe has its own."),
            "probe_user": Setting(
                DEFAULT_USER,
                matching(r"\w[\w.@-]*", "a user's name"),
                "Who probes and serves metrics. `nobody` stands in if the default does not exist.",
            ),
            "restore_after": Setting(
                "5m", duration, "How long a lost capability must be back before it is advertised."
            ),
            "expire_after": Setting(
                "5m", period, "How long the agent may be down before its claims are withdrawn."
            ),
        }
    ),
    "htcondor": Table(
        {
            "enabled": Setting(True, boolean, "Whether to publish to HTCondor."),
            "min_reconfig_gap": Setting(
                "2m", duration, "The least time before a gain goes out. A loss does not wait."
            ),
        }
    ),
    "metrics": Table(
        {
            "listen": Setting("127.0.0.1:10618", or_empty(address), 'Where to serve; "" for none.'),
            "textfile": Setting("", or_empty(textfile), "A .prom file for node_exporter."),
        }
    ),
    **{probe.name: _probe_table(probe) for probe in PROBES},
    "health": Table(
        {
            "require": Setting(
                None, list_of(attribute_name), "Attributes that must be true for NODE_IS_HEALTHY."
            )
        }
    ),
    "slurm": Table(
        {
            "enabled": _opt_in("Slurm"),
            "node": Setting(
                None, node_name, "Slurm's name for this node. Unset: the short host name."
            ),
            "interval": Setting("1m", period, "Time between checks that the features still stand."),
        }
    ),
    "pbs": Table(
        {
            "enabled": _opt_in("PBS"),
            "node": Setting(
                None, node_name, "PBS's name for this node. Unset: the short host name."
            ),
        }
    ),
    "lsf": Table({"enabled": _opt_in("LSF")}),
}
OPT_IN = ("slurm", "pbs", "lsf")
# Tables whose keys are attribute names.
NAMED_VALUES: dict[str, Check] = {"attributes": fixed_value, "expressions": expression}
