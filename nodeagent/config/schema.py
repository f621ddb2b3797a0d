"""Every table of the config file. Probes and outputs declare their own."""

from functools import cache
from typing import Any, NamedTuple

from nodeagent.advert.health import HealthSettings
from nodeagent.model import Value
from nodeagent.outputs import OUTPUTS
from nodeagent.probes import PROBES, load_check
from nodeagent.probes.base import ProbeSettings
from nodeagent.settings import (
    AgentSettings,
    Check,
    GateSettings,
    Setting,
    settings_of,
)

# What every probe's table and each of its entries takes.
SCHEDULE = settings_of(ProbeSettings)


class Schema(NamedTuple):
    """What may be written in one table."""

    record: type  # its TypedDict
    settings: dict[str, Setting]
    entry_settings: dict[str, Setting]  # of a [table.NAME] under it
    is_opt_in: bool


def schema_of(record: type, is_opt_in: bool = False) -> Schema:
    own = {key: each for key, each in settings_of(record).items() if not each.per_entry}
    entry = {k: each for k, each in settings_of(record).items() if each.per_entry or each.inherited}
    if "enabled" not in own:  # it is no probe's table
        return Schema(record, own, entry, is_opt_in)
    is_named = any(each.per_entry for each in entry.values())
    return Schema(record, own, {**entry, **SCHEDULE} if is_named else {}, is_opt_in)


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


TABLES = {
    "agent": schema_of(AgentSettings),
    **{probe.name: schema_of(probe.settings) for probe in PROBES},
    "health": schema_of(HealthSettings),
    "gate": schema_of(GateSettings, is_opt_in=True),
    **{output.table_name: schema_of(output.settings, output.is_opt_in) for output in OUTPUTS},
}
# Tables whose keys are attribute names.
NAMED_VALUES: dict[str, Check] = {"attributes": fixed_value, "expressions": expression}


@cache
def schema_for(name: str) -> Schema:
    return TABLES.get(name) or schema_of(load_check(name).settings)
