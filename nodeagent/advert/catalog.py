"""Every attribute that a config can give rise to, and the rules for their names."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodeagent.advert import health
from nodeagent.htcondor.reserved import is_reserved
from nodeagent.model import DIRECT, Attribute, Values, type_of
from nodeagent.probes import PROBES, configured_targets
from nodeagent.settings import Config
from nodeagent.text import suggestion

MAX_ATTRIBUTES = 6000
HEALTH_KEY = "health.require"


class Declaration(NamedTuple):
    """One name that the config can put in the advert."""

    name: str
    attribute: Attribute
    key: str  # of the config, for messages
    is_sites: bool = False  # the site chose the name


def fixed_values(config: Config) -> dict[str, Values]:
    return {"attributes": config["attributes"], "expressions": config["expressions"]}


def declarations(config: Config) -> Iterator[Declaration]:
    """The built-in names first, then the site's."""
    if config["health"]["require"] is not None:
        yield from (Declaration(each.name, each, HEALTH_KEY) for each in health.ATTRIBUTES)
    for target in sorted(configured_targets(config), key=lambda target: target.is_entry):
        key = f"{target.probe.name}.{target.name}" if target.is_entry else target.probe.name
        attributes = target.attributes()
        for each in target.probe.derived:
            if each.inputs[0] in attributes:
                yield Declaration(each.attribute.name, each.attribute, key)
        for name, attribute in attributes.items():
            yield Declaration(name, attribute, key, target.is_entry)
    for table, values in fixed_values(config).items():
        for name, value in values.items():
            meaning = f"Set under [{table}] in the config."
            fixed = Attribute(name, type_of(value), meaning, DIRECT, lasting=True)
            yield Declaration(name, fixed, f"{table}.{name}", is_sites=True)


def declared(config: Config, target_keys: Iterable[str]) -> dict[str, Attribute]:
    """What the config declares, and what those of these targets do that were discovered."""
    found = {each.name: each.attribute for each in declarations(config)}
    probes = {probe.name: probe for probe in PROBES}
    for probe_name, _, target_name in (key.partition(":") for key in target_keys):
        if probe := probes.get(probe_name):
            table = probe.table(config)
            attributes = probe.target(table, target_name).attributes()
            found.update((n, a) for n, a in attributes.items() if probe.may_discover(table, n))
    return found


def discoverer(config: Config, name: str) -> str:
    """The probe that may find this name on the node, though the config lacks it; or ""."""
    for probe in PROBES:
        if (table := probe.table(config))["enabled"] and probe.may_discover(table, name):
            return probe.name
    return ""


def steers_the_scheduler(name: str) -> bool:
    steering = (each.name for probe in PROBES for each in probe.attributes if each.steers)
    return is_reserved(name) or name.upper() in map(str.upper, steering)


def conflicts(config: Config) -> Iterator[tuple[str, str]]:
    """Config keys that cannot stand, each with the reason."""
    owners: dict[str, str] = {}
    names = []
    for each in declarations(config):
        name, key = each.name, each.key
        if each.is_sites and is_reserved(name):
            yield key, f"{name} is HTCondor's own name, and setting it could stop the node"
        if owner := owners.get(name.upper()) or (each.is_sites and discoverer(config, name)):
            yield key, f"{name} is already set by {owner}; rename this, or turn that off"
        owners[name.upper()] = key
        names.append(name)
        if len(names) > MAX_ATTRIBUTES:
            yield key, f"more than the limit of {MAX_ATTRIBUTES} attributes"
    for name in config["health"]["require"] or ():
        if owners.get(name.upper()) == HEALTH_KEY:
            yield HEALTH_KEY, f"{name} cannot depend on itself"
        if name.upper() not in owners and not discoverer(config, name):
            yield HEALTH_KEY, f"nothing sets {name}{suggestion(name, names)}"
