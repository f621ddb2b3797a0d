"""NODE_IS_HEALTHY, NODE_STATUS and NODE_WARNINGS, which follow from the rules and the checks."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, NamedTuple, Optional, TypedDict, cast

from nodeagent.model import NOTE, REMARK, Attribute, Value, Values
from nodeagent.probes import CHECKS, configured_targets
from nodeagent.probes.conditions import SEVERITY, WHEN, Severity, rule
from nodeagent.settings import Config, Setting, Table, defaults_of, list_of, table_in
from nodeagent.text import one_line, shorten, show

if TYPE_CHECKING:  # a node with no rules loads neither, and checking a config needs no survey
    from nodeagent.htcondor.evaluation import Rule
    from nodeagent.probes.checks.base import CheckSettings
    from nodeagent.survey import Survey

ATTRIBUTES = (
    HEALTHY := Attribute(
        "NODE_IS_HEALTHY", "boolean", "Every critical rule and check that applies is true."
    ),
    STATUS := Attribute("NODE_STATUS", "string", '"OK", or what is not true and why.', REMARK),
    WARNINGS := Attribute(
        "NODE_WARNINGS", "string", "The same for warnings; left out with none.", NOTE
    ),
)


class HealthSettings(TypedDict):
    """The [health] table, and a [health.NAME] under it."""

    require: Annotated[
        Optional[list[str]],
        Setting(
            None, list_of(rule), "Rules that must be true for NODE_IS_HEALTHY.", inherited=True
        ),
    ]
    when: Annotated[Optional[str], WHEN]
    severity: Annotated[Severity, SEVERITY]
    entries: dict[str, Table]  # each [health.NAME]; they take nothing from [health]


def table(config: Config) -> HealthSettings:
    return cast(HealthSettings, table_in(config, "health"))


class Requirement(NamedTuple):
    """One rule of `require`, or one check's flag."""

    text: str
    when: Optional[str]
    severity: Severity
    table: str  # where it is written
    is_check: bool = False

    def names(self) -> list[str]:
        return [name for text in (self.text, self.when) if text for name in parse(text).names]


def parse(text: str) -> "Rule":
    from nodeagent.htcondor import evaluation

    return evaluation.parse(text)


def rules_of(config: Config) -> Iterator[Requirement]:
    tables = {"health": table(config)}
    for name, entry in table(config)["entries"].items():
        tables[f"health.{name}"] = cast(HealthSettings, {**defaults_of(HealthSettings), **entry})
    for key, each in tables.items():
        for text in each["require"] or ():
            yield Requirement(text, each["when"], each["severity"], key)
    if any(name in config for name in CHECKS):
        for target in configured_targets(config):
            if target.probe.is_check:
                (flag,), check = target.attributes(), cast("CheckSettings", target.settings)
                key = target.config_key
                yield Requirement(flag, check["when"], check["severity"], key, is_check=True)


def is_configured(config: Config) -> bool:
    return table(config)["require"] is not None or any(rules_of(config))


class Judge:
    """Evaluates rules against an advert, and says why one is not true."""

    def __init__(self, advert: Values, reasons: dict[str, str]) -> None:
        self.advert, self.reasons = advert, reasons
        self._spelling = {name.upper(): name for name in (*reasons, *advert)}

    def spelled(self, name: str) -> str:
        return self._spelling.get(name.upper(), name)

    def value(self, text: str) -> Optional[Value]:
        return parse(text).evaluate(lambda name: self.advert.get(self.spelled(name)))

    def holds(self, text: str) -> bool:
        return self.value(text) is True

    def fault(self, text: str) -> str:
        names = [self.spelled(name) for name in parse(text).names]
        if text.isidentifier() and names and not isinstance(self.advert.get(names[0]), dict):
            return self._state_of(names[0], with_reason=True)
        values = ", ".join(self._state_of(name, not self.advert.get(name)) for name in names)
        return f"{shorten(text, 120)} is {show(self.value(text))}" + (values and f" ({values})")

    def _state_of(self, name: str, with_reason: bool) -> str:
        reason = f" ({self.reasons[name]})" if with_reason and name in self.reasons else ""
        return f"{name} is {show(self.advert.get(name))}{reason}"


def unmet(
    config: Config, judge: Judge, was_healthy: bool = False
) -> Iterator[tuple[Requirement, str]]:
    for each in rules_of(config):
        if (each.when and not judge.holds(each.when)) or judge.holds(each.text):
            continue
        if not each.is_check or judge.spelled(each.text) in judge.reasons:
            yield each, judge.fault(each.text)
        elif each.severity == "critical" and not was_healthy:  # a new check closes no open node
            yield each, f"{each.text} is undefined (it has not been read yet)"


def add(survey: "Survey", advert: Values, reasons: dict[str, str], was_healthy: bool) -> None:
    """Fill in the attributes, unless an override has set them."""

    def offer(attribute: Attribute, value: Value, reason: str) -> None:
        if value != "" and attribute.name not in reasons:
            advert[attribute.name], reasons[attribute.name] = value, reason

    if not is_configured(survey.config):
        return
    found = list(unmet(survey.config, Judge(advert, reasons), was_healthy))
    faults = "; ".join(dict.fromkeys(why for each, why in found if each.severity == "critical"))
    warnings = [why for each, why in found if each.severity == "warning"]
    for reading in survey.readings.values():
        warnings += [
            f"{name} warns ({reading.warning})" for name in reading.values if reading.warning
        ]
    offer(HEALTHY, not faults, faults or "every critical rule and check is true")
    status = "OK" if advert.get(HEALTHY.name) is True else reasons[HEALTHY.name]
    offer(STATUS, one_line(status), "follows NODE_IS_HEALTHY")
    offer(WARNINGS, one_line("; ".join(warnings)), "follows the rules and checks")
