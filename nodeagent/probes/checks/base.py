"""What all checks share: one flag, thresholds with hysteresis, and `fail_after`."""

import time
from collections.abc import Iterator
from typing import Annotated, Optional, TypedDict, TypeVar, cast

from nodeagent.model import FAILED, OK, Attribute, Metric, Reading, Sample
from nodeagent.probes.base import Probe, ProbeSettings, Target
from nodeagent.probes.conditions import SEVERITY, WHEN, Severity
from nodeagent.settings import Setting, period, positive
from nodeagent.system.host import Host

# A figure that has crossed its threshold has to come back by this share of it.
MARGIN = 0.1
FAIL_AFTER = Setting(1, positive, "Bad readings in a row that make it false.", inherited=True)


class CheckSettings(ProbeSettings):
    """What every check's table has."""

    when: Annotated[Optional[str], WHEN]
    severity: Annotated[Severity, SEVERITY]
    fail_after: Annotated[int, FAIL_AFTER]


class RemoteSettings(CheckSettings):
    """Of a check of a shared service, where one lost packet must not close a whole pool."""

    timeout: Annotated[float, Setting("10s", period, "How long an answer may take.")]
    fail_after: Annotated[int, FAIL_AFTER._replace(default=2)]


Settings = TypeVar("Settings", bound=CheckSettings)


class Memo(TypedDict):
    """A check's last findings."""

    at: float  # by the monotonic clock
    repeats: int  # how often they were given again in place of a new look
    is_known: bool
    crossed: list[str]
    notes: list[str]
    faults: list[str]
    samples: list[Sample]


class Findings:
    """What one reading of a check finds."""

    def __init__(self, check: str, crossed_before: list[str]) -> None:
        self.check, self._crossed_before = check, crossed_before
        self.memo = Memo(
            at=time.monotonic(),
            repeats=0,
            is_known=True,
            crossed=[],
            notes=[],
            faults=[],
            samples=[],
        )
        self.extras = Reading(OK, "")  # for what it wants watched, its output or its warning

    def note(self, text: str) -> None:
        self.memo["notes"].append(text)

    def fault(self, text: str) -> None:
        self.memo["faults"].append(text)

    def cannot_tell(self, why: str) -> None:
        self.memo["is_known"] = False
        self.fault(why)

    def export(self, metric: Metric, figure: float, *labels: str) -> None:
        named = (self.check, *labels) if metric.labels else ()
        self.memo["samples"].append(metric.sample(figure, *named))

    def at_least(self, figure: float, least: float, total: float, text: str, limit: str) -> None:
        """`text` gives the figure, and `limit` the setting as people read it."""
        margin = MARGIN * min(least, max(total - least, 0))
        self._judge(least - figure, margin, text, f"under {limit}")

    def at_most(self, figure: float, most: float, text: str, limit: str) -> None:
        self._judge(figure - most, MARGIN * most, text, f"over {limit}")

    def _judge(self, excess: float, margin: float, text: str, limit: str) -> None:
        if excess > 0:
            self.fault(f"{text}, {limit}")
        elif excess > -margin and limit in self._crossed_before:
            self.fault(f"{text}, and was {limit}; it is not yet {MARGIN:.0%} clear of that")
        else:
            self.note(text)
            return
        self.memo["crossed"].append(limit)


def repeats_in(reading: Reading) -> int:
    return cast(Memo, reading.memo)["repeats"] if reading.memo else 0


def flag(table: str, meaning: str, is_named: bool = True) -> tuple[Attribute]:
    return (Attribute(f"{'<NAME>' if is_named else table.upper()}_OK", "boolean", meaning),)


class Check(Probe[Settings, Memo]):
    """A probe with one flag for each target. A subclass implements `examine`."""

    is_check = is_private = True
    runs_programs = False
    advice = ""  # what to do about a fault
    rests = 0.0  # so many seconds after a reading, an event gets the same answer

    def examine(self, host: Host, settings: Settings, findings: Findings) -> None:
        """Runs in a child. An OSError is a fault."""
        raise NotImplementedError

    def mistake(self, settings: Settings) -> str:
        """What is missing from one target's settings, or does not fit."""
        return ""

    def config_errors(self, settings: Settings) -> Iterator[tuple[str, str]]:
        for name in self.target_names(settings):
            target = self.target(settings, name)
            if target.settings["enabled"] and (mistake := self.mistake(target.settings)):
                yield name, mistake

    def target_names(self, settings: Settings) -> list[str]:
        return list(settings["entries"]) if "<NAME>" in self.attributes[0].name else [""]

    def attributes_of(self, target: Target[Settings]) -> dict[str, Attribute]:
        return {self.attributes[0].name.replace("<NAME>", target.name.upper()): self.attributes[0]}

    def condition(self, target: Target[Settings]) -> Optional[str]:
        return target.settings["when"]

    def remedy(self, target: Target[Settings], has_hung: bool) -> str:
        return self.advice or super().remedy(target, has_hung)

    def read(self, host: Host, target: Target[Settings], memo: Optional[Memo]) -> Reading:
        findings = Findings(target.name, memo["crossed"] if memo else [])
        if memo and target.is_prompted and time.monotonic() - memo["at"] < self.rests:
            findings.memo = {**memo, "repeats": memo["repeats"] + 1}
        else:
            try:
                self.examine(host, target.settings, findings)
            except OSError as error:
                subject = f"{error.filename}: " if error.filename else ""
                findings.fault(f"{subject}{error.strerror or error}")
        faults, notes = findings.memo["faults"], findings.memo["notes"]
        return findings.extras._replace(
            status=FAILED if faults else OK,
            reason="; ".join(faults or notes),
            values=dict.fromkeys(
                target.attributes(), not faults if findings.memo["is_known"] else None
            ),
            samples=findings.memo["samples"],
            memo=findings.memo,
        )

    def confirm(self, target: Target[Settings], new: Reading, last: Reading) -> Reading:
        """A flag that is true outlasts fewer than `fail_after` bad readings."""
        (name,) = target.attributes()
        was, now = last.values.get(name), new.values.get(name)
        if new.warning and last.warning:  # its figures would change the advert at each reading
            new = new._replace(warning=last.warning)
        if new.has_hung:  # so that the findings from before it are not given again
            new = new._replace(memo=None)
        if now or not was:
            return new._replace(values={name: was if now is None and not was else now})
        strikes = last.strikes + (repeats_in(new) <= repeats_in(last))
        allowed = target.settings["fail_after"] + (now is None)
        if strikes >= allowed:
            return new
        reason = f"{new.reason} (bad reading {strikes} of {allowed})"
        return new._replace(values={name: True}, reason=reason, strikes=strikes)
