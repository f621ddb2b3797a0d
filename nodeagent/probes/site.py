"""A site's own programs, which print `NAME = value` lines as they would for STARTD_CRON."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Optional

from nodeagent.htcondor import OFFLINE_GPUS, classad
from nodeagent.htcondor.reserved import is_knob, is_reserved
from nodeagent.model import ABSENT, FAILED, OK, REMARK, Attribute, Expression, Found, Reading, Value
from nodeagent.probes import site_program
from nodeagent.probes.base import Probe, Target
from nodeagent.settings import attribute_name, boolean, entry, list_of, matching, or_empty
from nodeagent.system import programs
from nodeagent.system.host import Host
from nodeagent.text import shorten

PROVIDED = Attribute("<NAME>", "any", "Set by a site probe that lists it in `provides`.", REMARK)
MAX_NAMES = 1000
name_or_pattern = matching(
    r"[A-Za-z*][\w*]{0,254}", 'an attribute\'s name, or a pattern such as "CVMFS_*"'
)


class Settings(site_program.ProgramSettings):
    """A [site_probe.NAME] table."""

    provides: Annotated[
        list[str],
        entry(
            None,
            list_of(name_or_pattern, 200),
            "The attributes that it may set, with or without `prefix`. `*` stands for any text.",
        ),
    ]
    prefix: Annotated[str, entry("", or_empty(attribute_name), "Goes before each name it prints.")]
    expressions: Annotated[
        bool, entry(False, boolean, "Whether to pass on expressions that are not constant.")
    ]


class SiteProbe(Probe[Settings, list[str]]):
    """Each entry is a program, which may set only the attributes that it lists.

    The memo holds the names that it made up. While it fails they stay undefined, so that a
    built-in attribute which it had denied does not come back.
    """

    name = "site_probe"
    settings = Settings
    attributes = (PROVIDED,)
    is_private = True

    def config_errors(self, settings: Settings) -> Iterator[tuple[str, str]]:
        for name in settings["entries"]:
            its = self.target(settings, name).settings
            if not (its["command"] and its["provides"]):
                yield name, "expected both command and provides"

    def target_names(self, settings: Settings) -> list[str]:
        return list(settings["entries"])

    def attributes_of(self, target: Target[Settings]) -> dict[str, Attribute]:
        prefix = target.settings["prefix"]
        return {
            name if name.upper().startswith(prefix.upper()) else prefix + name: PROVIDED
            for name in target.settings["provides"] or ()
            if "*" not in name
        }

    def attribute_for(self, target: Target[Settings], name: str) -> Optional[Attribute]:
        prefix, name = target.settings["prefix"].upper(), name.upper()
        fits = name.startswith(prefix) and any(
            fnmatchcase(name, each.upper()) or fnmatchcase(name, prefix + each.upper())
            for each in target.settings["provides"] or ()
            if "*" in each
        )
        return PROVIDED if fits and is_free(name) else None

    def may_discover(self, settings: Settings, name: str) -> bool:
        return any(
            self.attribute_for(target, name)
            and name.upper() not in map(str.upper, target.attributes())
            for target in (self.target(settings, each) for each in settings["entries"])
            if target.settings["enabled"]
        )

    def user_of(self, target: Target[Settings]) -> Optional[str]:
        return target.settings["user"]

    def denial(self, target: Target[Settings], memo: Optional[list[str]]) -> Found:
        return dict.fromkeys(target.attributes(memo or ()))

    def preload(self, target: Target[Settings]) -> None:
        from nodeagent.htcondor import cron_output, evaluation, tools  # noqa: F401

        is_reserved("")  # reads its list

    def read(self, host: Host, target: Target[Settings], memo: Optional[list[str]]) -> Reading:
        nothing = self.denial(target, memo)
        if not host.live:
            return Reading(ABSENT, "no program is run on a captured node", nothing)
        try:
            result = site_program.run(host, target.settings)
        except site_program.NotRun as problem:
            reading = Reading(FAILED, str(problem), nothing)
        else:
            reading = Answer(target, result).reading(nothing)
        listed = target.attributes()
        made_up = [name for name in reading.values if name not in listed]
        return reading._replace(memo=made_up[:MAX_NAMES], paths=target.settings["command"][:1])


@lru_cache(maxsize=8192)
def is_free(name: str) -> bool:
    """Whether a name, in upper case, is one that a script may make up."""
    is_taken = is_reserved(name) or is_knob(name) or name == OFFLINE_GPUS.upper()
    return bool(re.fullmatch(r"[A-Z]\w{0,254}", name, re.ASCII)) and not is_taken


class Answer:
    """What one run of a script has said."""

    def __init__(self, target: Target[Settings], result: programs.Result) -> None:
        from nodeagent.htcondor import cron_output

        self.target, self.result = target, result
        self.program = target.settings["command"][0]
        self.printed = cron_output.split(result.out, target.settings["prefix"])
        self.spelling = {name.upper(): name for name in target.attributes()}
        self.values: Found = {}
        self.ignored = dict.fromkeys(self.printed.for_some_slots, "it is for some slots only")
        for name, text in self.printed.assignments:
            try:
                name = self._provided(name)
                self.values[name] = self._value(text)
            except ValueError as error:
                self.values.pop(name, None)  # an earlier line's value, which this was to replace
                self.ignored[name] = str(error)
        self._check_expressions()

    def reading(self, nothing: Found) -> Reading:
        """`nothing` has the names that are undefined if the script has failed."""
        result, output = self.result, site_program.shown_output(self.result)
        if result.code or result.cut_short:
            # It may still say what is wrong, but it vouches for nothing. A crash has no say.
            has_ended = result.code > 0 and not result.cut_short
            kept: Found = {
                name: value if value is False or (has_ended and isinstance(value, str)) else None
                for name, value in self.values.items()
            }
            reason = f"{self.program} failed: {self._complaint(kept)}"
            return Reading(FAILED, reason, {**nothing, **kept}, output=output)
        notes = {n: f"ignored {shorten(n, 60)}: {why}" for n, why in self.ignored.items()}
        remarks = [f"ignored {shorten(line, 60)}: it sets nothing" for line in self.printed.remarks]
        reason = "; ".join([*notes.values(), *remarks][:3]) or f"from {self.program}"
        values = {**dict.fromkeys(self.spelling.values()), **self.values}
        why = {
            name: f"from {self.program}"
            if name in self.values
            else notes.get(name, f"{self.program} printed no value for it")
            for name in values
        }
        return Reading(FAILED if notes else OK, reason, values, why, output=output)

    def _complaint(self, kept: Found) -> str:
        strings = [value for value in kept.values() if isinstance(value, str)]
        said = "\n".join([*self.printed.remarks, self.result.err]).strip() or "\n".join(strings)
        return self.result._replace(out="", err=said).complaint()

    def _provided(self, name: str) -> str:
        """The name as it is advertised."""
        if name.upper() not in self.spelling:
            if not is_free(name.upper()):
                raise ValueError("it is not a name that a script may set")
            if not self.target.probe.attribute_for(self.target, name):
                raise ValueError("it is not in `provides`")
            if len(self.spelling) >= MAX_NAMES:
                raise ValueError(f"a script may set at most {MAX_NAMES} attributes")
        return self.spelling.setdefault(name.upper(), name)

    def _value(self, text: str) -> Optional[Value]:
        from nodeagent.htcondor import evaluation

        try:
            return classad.parse(text)
        except ValueError:
            pass
        try:
            rule = evaluation.parse(text, is_rule=False)
        except ValueError as error:
            fault = str(error)
        else:
            if not rule.names:
                if (value := rule.evaluate(lambda name: None)) is evaluation.ERROR:
                    raise ValueError("its value is an error")
                return value
            fault = f"it refers to {shorten(rule.names[0], 60)}"
        if not self.target.settings["expressions"]:
            raise ValueError(f"it is no constant, and `expressions` is false ({fault})")
        expression = Expression(expression=text)
        classad.quote(expression)  # raises for what no config file can carry
        return expression

    def _check_expressions(self) -> None:
        from nodeagent.htcondor.tools import Installation

        texts = {n: v["expression"] for n, v in self.values.items() if isinstance(v, dict)}
        condor = Installation()
        if texts and not condor.is_installed:
            faults = dict.fromkeys(texts, "HTCondor is not there to parse it")
        else:
            faults = condor.syntax_faults(texts)
        for name in faults:
            del self.values[name]
        self.ignored.update(faults)


PROBE = SiteProbe()
