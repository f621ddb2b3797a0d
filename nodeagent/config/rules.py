"""Health rules, held against the attributes that the config can give rise to."""

from collections.abc import Iterator
from typing import NamedTuple

from nodeagent.advert import catalog, health
from nodeagent.advert.health import Requirement
from nodeagent.settings import Config
from nodeagent.text import nearest, suggestion

# What a bare name of each type came to under 0.1.0, whose configs have to go on working.
COMPARISONS = {"integer": "!= 0", "real": "!= 0", "string": '!= ""'}
# In `when`, a name that is this like a known one is a typo; any other may be set on other nodes.
TYPO = 0.85
# Discovered names share a long prefix and suffix, so only a letter or two may differ.
SLIP = 0.96


class Use(NamedTuple):
    """One name in one rule."""

    rule: Requirement
    key: str
    name: str


def by_name(config: Config) -> dict[str, catalog.Declaration]:
    return {each.name.upper(): each for each in catalog.declarations(config)}


def uses(config: Config) -> Iterator[Use]:
    for rule in health.rules_of(config):
        for setting, text in (("when", rule.when), ("require", not rule.is_check and rule.text)):
            for name in health.parse(text).names if text else ():
                yield Use(rule, f"{rule.table}.{setting}", name)


def spell_out_bare_names(config: Config) -> None:
    """Only true is true, so a probe's number or string in `[health] require` gets a comparison."""
    required = health.table(config)["require"] or []
    declared = by_name(config) if required else {}
    for at, text in enumerate(required):
        each = declared.get(text.upper())
        if (
            each
            and each.key.partition(".")[0] != "attributes"
            and each.attribute.type in COMPARISONS
        ):
            required[at] = f"{text} {COMPARISONS[each.attribute.type]}"


def errors(config: Config) -> Iterator[tuple[str, str]]:
    found = list(uses(config))
    declared = by_name(config) if found else {}
    names = [each.name for each in declared.values()]

    def is_known(name: str) -> bool:
        return name.upper() in declared or bool(catalog.discoverer(config, name))

    for rule, key, name in found:
        each, is_when = declared.get(name.upper()), key.endswith(".when")
        is_bare = name == (rule.when if is_when else rule.text)
        is_for_others = rule.when and not any(map(is_known, health.parse(rule.when).names))
        if each and (each.key == catalog.HEALTH_KEY or (is_when and each.key == rule.table)):
            yield key, f"{name} cannot depend on itself"
        elif each and is_bare and key != "health.require" and each.attribute.type in COMPARISONS:
            comparison = COMPARISONS[each.attribute.type]
            yield key, f"{name} is never true, only a comparison is: write {name} {comparison}"
        elif not is_known(name) and (nearest(name, names, TYPO) or not (is_when or is_for_others)):
            hint = suggestion(name, names) or "; a rule sees only the agent's attributes"
            yield key, f"nothing sets {name}{hint}"


def beyond_the_agent(config: Config) -> Iterator[tuple[Use, str]]:
    """Rules that lean on an entry of [expressions] which only HTCondor can evaluate."""
    from nodeagent.htcondor import evaluation

    found = list(uses(config))
    declared = by_name(config) if found else {}
    texts = {
        n.upper(): v["expression"] for n, v in config["expressions"].items() if type(v) is dict
    }
    inputs = catalog.inputs(config) if texts else {}
    for use in found:
        for each in sorted(catalog.reached({use.name.upper()}, inputs) & texts.keys()):
            try:
                for other in evaluation.parse(texts[each], is_rule=False).names:
                    if other.upper() not in declared and not catalog.discoverer(config, other):
                        raise ValueError(f"the agent does not set {other}")
            except ValueError as error:
                yield use, f"cannot evaluate {declared[each].name}: {error}"


def set_aside_unevaluable(config: Config) -> None:
    """0.1.0 took any expression for true. After an upgrade such a rule only warns."""
    table = health.table(config)
    unevaluable = {use.rule.text for use, _ in beyond_the_agent(config)}
    if aside := [text for text in table["require"] or () if text in unevaluable]:
        table["require"] = [text for text in table["require"] or () if text not in aside]
        table["entries"]["set aside"] = {"require": aside, "severity": "warning"}


def notes(config: Config) -> Iterator[tuple[str, str]]:
    """Rules that are valid, and still can never be true on a node with this config."""
    found = list(uses(config))
    declared = by_name(config) if found else {}
    for rule, key, name in found:
        each = declared.get(name.upper())
        if each and name == rule.text and each.attribute.type in COMPARISONS:
            yield key, f"{name} is never true, and so closes the node; compare it with a value"
        elif not each and key.endswith(".when") and not catalog.discoverer(config, name):
            yield key, f"nothing sets {name}, so it is undefined here"
