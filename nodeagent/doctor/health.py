"""The rules and checks as they are now, and the health that the daemon advertises."""

from collections.abc import Iterator

from nodeagent.advert import health, state
from nodeagent.doctor import ERROR, NOTE, OK, Finding, Patient
from nodeagent.system import files
from nodeagent.text import label, span


def rules(patient: Patient) -> Iterator[Finding]:
    remedies = {name: each.remedy for each in patient.readings.values() for name in each.values}
    unmet = list(health.unmet(patient.config, health.Judge(patient.advert, patient.reasons)))
    for rule, why in unmet:
        fixes = [remedies[name] for name in health.parse(rule.text).names if remedies.get(name)]
        level = ERROR if rule.severity == "critical" else NOTE
        yield Finding(level, "health", why, list(dict.fromkeys(fixes)))
    for key, reading in patient.readings.items():
        if reading.warning:
            yield Finding(NOTE, "health", f"{label(key)}: {reading.warning}")
    if any(rule.severity == "critical" for rule, _ in unmet):
        return

    name, now = health.HEALTHY.name, state.load(files.places_to_read()) or state.State()
    if now.advert.get(name) is False:
        why = now.reasons.get(name, "")
        if name in now.held:
            why = f"it has recovered, and is held for {span(now.held_for(name))} more; {why}"
        yield Finding(ERROR, "health", f"the node is closed: {why}", [f"nodeagent explain {name}"])
    elif patient.advert.get(name) is False:  # by a site probe
        yield Finding(ERROR, "health", f"{name} is false: {patient.reasons[name]}")
    elif health.is_configured(patient.config):
        yield Finding(OK, "health", "every critical rule and check is true")
