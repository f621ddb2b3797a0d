"""The settings that health rules and checks share."""

from typing import Any, Literal

from nodeagent.settings import Setting, matching


def rule(value: Any) -> str:
    from nodeagent.htcondor import evaluation

    expected = 'a rule in quotes, such as "HAS_CUDA" or "MEMLOCK_KB >= 1048576"'
    if not isinstance(value, str):
        raise ValueError(expected)
    try:
        evaluation.parse(value)
    except ValueError as error:
        raise ValueError(f"a rule ({error})") from None
    return value.strip()


def severity(value: Any) -> str:
    return str(matching("(?i)critical|warning", '"critical" or "warning"')(value)).lower()


Severity = Literal["critical", "warning"]
WHEN = Setting(None, rule, "It applies only where this rule is true.", inherited=True)
SEVERITY = Setting(
    "critical", severity, '`"warning"` goes to NODE_WARNINGS, and closes nothing.', inherited=True
)
