"""Every attribute that a config can give rise to, and the rules for their names."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, Optional

from nodeagent.advert import health, identity
from nodeagent.htcondor.reserved import is_knob, is_reserved
from nodeagent.model import DIRECT, Attribute, Reading, Values, type_of
from nodeagent.probes import DERIVED, PROBES, configured_targets
from nodeagent.probes.base import Probe
from nodeagent.settings import Config

MAX_ATTRIBUTES = 6000
HEALTH_KEY = "health"
DISCOVERING = [probe for probe in PROBES if type(probe).may_discover is not Probe.may_discover]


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
    yield from (Declaration(each.name, each, "agent") for each in identity.ATTRIBUTES)
    if health.is_configured(config):
        yield from (Declaration(each.name, each, HEALTH_KEY) for each in health.ATTRIBUTES)
    for target in sorted(configured_targets(config), key=lambda target: target.is_entry):
        key, attributes = target.config_key, target.attributes()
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


def declared(config: Config, readings: Mapping[str, Reading]) -> dict[str, Attribute]:
    """What the config declares, and what these readings have discovered."""
    found = {each.name: each.attribute for each in declarations(config)}
    probes = {probe.name: probe for probe in PROBES}
    for key, reading in readings.items():
        probe_name, _, target_name = key.partition(":")
        if probe := probes.get(probe_name):
            table = probe.table(config)
            attributes = probe.target(table, target_name).attributes(reading.values)
            for name, attribute in attributes.items():
                if probe.may_discover(table, name):
                    found.setdefault(name, attribute)
    return found


def discoverer(config: Config, name: str) -> str:
    """The probe that may find this name on the node, though the config lacks it; or ""."""
    for probe in DISCOVERING:
        if (table := probe.table(config))["enabled"] and probe.may_discover(table, name):
            return probe.name
    return ""


def inputs(config: Config) -> dict[str, set[str]]:
    """For each attribute that follows from others, those others. All are in upper case."""
    from nodeagent.htcondor import clauses  # its patterns take long to compile

    found: dict[str, Iterable[str]] = {each.attribute.name: each.inputs for each in DERIVED}
    critical = (each for each in health.rules_of(config) if each.severity == "critical")
    found[health.HEALTHY.name] = [name for each in critical for name in each.names()]
    for name, value in config["expressions"].items():
        references = clauses.references(value["expression"]) if isinstance(value, dict) else []
        found[name] = [each.rpartition(".")[2] for each in references]
    return {name.upper(): set(map(str.upper, names)) for name, names in found.items()}


def reached(
    names: set[str], inputs: dict[str, set[str]], through: Optional[Collection[str]] = None
) -> set[str]:
    """These names and all that they follow from; with `through`, only by way of those."""
    found, newest = set(names), names
    while newest:
        opened = (name for name in newest & inputs.keys() if through is None or name in through)
        newest = {each for name in opened for each in inputs[name]} - found
        found |= newest
    return found


def steers_the_scheduler(name: str) -> bool:
    steering = (each.name for probe in PROBES for each in probe.attributes if each.steers)
    return is_reserved(name) or is_knob(name) or name.upper() in map(str.upper, steering)


def gives_way(declaration: Declaration) -> bool:
    """Whether it is a built-in name that a site can take over."""
    is_asked_for = declaration.is_sites or declaration.attribute in (health.HEALTHY, health.STATUS)
    return not (is_asked_for or declaration.attribute.steers)


def conflicts(config: Config) -> Iterator[tuple[str, str]]:
    """Config keys that cannot stand, each with the reason."""
    owners: dict[str, Declaration] = {}
    for count, each in enumerate(declarations(config)):
        name, key = each.name, each.key
        if each.is_sites and is_reserved(name):
            yield key, f"{name} is HTCondor's own name, and setting it could stop the node"
        earlier = owners.get(name.upper())
        pairs = ((earlier, each), (each, earlier)) if earlier else ()
        if earlier and not any(one.is_sites and gives_way(other) for one, other in pairs):
            yield key, f"{name} is already set by {earlier.key}; rename this, or turn that off"
        owners[name.upper()] = each
        if count == MAX_ATTRIBUTES:
            yield key, f"more than the limit of {MAX_ATTRIBUTES} attributes"
