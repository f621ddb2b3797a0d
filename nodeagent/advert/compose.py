"""Readings to attributes, and attributes with overrides to the advert."""

from typing import NamedTuple, Optional

from nodeagent.advert import health, identity
from nodeagent.advert.catalog import declarations, fixed_values, gives_way
from nodeagent.advert.overrides import Overrides
from nodeagent.htcondor import classad
from nodeagent.htcondor.reserved import is_knob
from nodeagent.model import DIRECT, Pace, Values
from nodeagent.probes import DERIVED
from nodeagent.survey import Survey


class Facts(NamedTuple):
    """The attributes as the config and the readings give them, before the policy."""

    values: Values
    reasons: dict[str, str]  # also of attributes that are left out
    paces: dict[str, Pace]
    lasting: list[str]  # what stays true while the agent is down
    refused: dict[str, str]  # values that would do harm, and so are left out


def sites_names(survey: Survey) -> set[str]:
    """In upper case. These win over built-in names, so that no release makes a config invalid."""
    config = survey.config
    entries = (
        name
        for key, target in survey.targets.items()
        if target.is_entry
        for name in target.attributes(survey.readings[key].values if key in survey.readings else ())
    )
    return {name.upper() for name in (*entries, *config["attributes"], *config["expressions"])}


def gather(survey: Survey) -> Facts:
    facts = Facts({}, {}, {}, [], {})
    for table, values in fixed_values(survey.config).items():
        for name, value in values.items():
            facts.values[name], facts.paces[name] = value, DIRECT
            facts.reasons[name] = f"set under [{table}]"
            facts.lasting.append(name)
    spelling: dict[str, str] = {}
    sites = sites_names(survey)
    taken = {each.name.upper() for each in declarations(survey.config) if not gives_way(each)}
    for key, target in survey.targets.items():
        if key not in survey.readings:
            continue
        reading = survey.readings[key]
        listed, declared = target.attributes(), target.attributes(reading.values)
        for spelled, found in reading.values.items():
            if spelled not in listed and spelled.upper() in taken:
                continue  # a pattern does not reach what the config sets by name
            if spelled.upper() in sites and not target.is_entry:
                continue
            # a-b.org and a.b.org give the same attribute. It is false if either is.
            name = spelling.setdefault(spelled.upper(), spelled)
            if facts.values.get(name) is False or (found is None and name in facts.reasons):
                continue
            facts.reasons[name] = reading.why.get(spelled, reading.reason)
            facts.paces[name] = declared[spelled].pace
            if found is not None:
                facts.values[name] = found
            if declared[spelled].lasting:
                facts.lasting.append(name)
    facts.refused.update(classad.quote_all(facts.values)[1])
    knobs = (name for name in facts.values if name.upper() in sites and is_knob(name))
    facts.refused.update(dict.fromkeys(knobs, "it is one of HTCondor's config knobs"))
    for name, why in facts.refused.items():
        del facts.values[name]
        facts.reasons[name] = f"not published: {why}"
    return facts


def compose(
    survey: Survey,
    values: Values,
    reasons: dict[str, str],
    overrides: Overrides,
    was_healthy: bool = False,
) -> tuple[Values, dict[str, str]]:
    """The advert, sorted, and a reason for each name."""
    advert, reasons = dict(values), dict(reasons)
    computed = (*(each.attribute for each in DERIVED), *health.ATTRIBUTES)
    known = (*(each.name for each in computed), *reasons, *values)
    spelling = {name.upper(): name for name in known}
    for written, override in overrides.items():
        name = spelling.get(written.upper(), written)
        advert.pop(name, None)
        if override["value"] is not None:
            advert[name] = override["value"]
        reasons[name] = f"overridden: {override['reason']}"
    for each in DERIVED:
        name = each.attribute.name
        is_taken = spelling[name.upper()] in reasons  # by the site, or by an override
        if each.inputs[0] in advert and not is_taken:
            advert[name], reasons[name] = each.compute(advert)
    health.add(survey, advert, reasons, was_healthy)
    own = survey.host.ask(identity.QUESTION, lambda: identity.of(survey.config))
    identity.add(own or {}, overrides, advert, reasons)
    return {name: advert[name] for name in sorted(advert, key=str.lower)}, reasons


def as_found(survey: Survey) -> Facts:
    """The facts with what derives from them, and with no policy or override."""
    facts = gather(survey)
    advert, reasons = compose(survey, facts.values, facts.reasons, {})
    return facts._replace(values=advert, reasons=reasons)


def follow_conditions(survey: Survey, advert: Optional[Values] = None) -> bool:
    """Have those checks read whose `when` is true. Returns whether any has begun or ended."""
    if not survey.conditional:
        return False
    return survey.apply_conditions(health.Judge(advert or as_found(survey).values, {}).holds)
