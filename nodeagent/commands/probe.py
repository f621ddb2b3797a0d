"""Probe the node, and print what was found."""

import os
from argparse import ArgumentParser
from typing import Optional, Protocol

from nodeagent.advert import health, identity
from nodeagent.advert.catalog import declared, fixed_values
from nodeagent.advert.compose import as_found
from nodeagent.commands import terminal
from nodeagent.commands.arguments import ReportArguments, add_format
from nodeagent.commands.oneshot import survey_aloud, warn_of
from nodeagent.config.load import load
from nodeagent.model import OK, BadInput, Values
from nodeagent.outputs import OUTPUTS
from nodeagent.outputs.base import Offer
from nodeagent.probes import CHECKS, DERIVED, probes_of
from nodeagent.settings import Config, table_in
from nodeagent.survey import Survey
from nodeagent.system.host import Host
from nodeagent.text import label, printable, show, suggestion

FORMATS = {form: output for output in OUTPUTS for form in output.formats}


class ProbeArguments(ReportArguments, Protocol):
    """Of `probe`."""

    probes: list[str]
    root: Optional[str]


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("probes", nargs="*", metavar="PROBE", help="only these probes")
    add_format(parser, *FORMATS)
    parser.add_argument("--root", metavar="DIR", help="probe a captured node; no program is run")


def main(arguments: ProbeArguments) -> int:
    if arguments.root is not None and not os.path.isdir(arguments.root):
        raise BadInput(f"--root: {arguments.root} is not a folder; unpack a capture first")
    host = Host(arguments.root)
    config = load(arguments.config, host)
    if arguments.probes:
        keep_only(config, [name.lower() for name in arguments.probes])
    survey = survey_aloud(config, host)
    facts = as_found(survey)
    advert, reasons = facts.values, facts.reasons
    if arguments.probes:  # these depend on probes that may not have run
        for each in (*(d.attribute for d in DERIVED), *health.ATTRIBUTES, *identity.ATTRIBUTES):
            if each.name not in facts.paces:  # which has what the config or a reading gave
                advert.pop(each.name, None)
                reasons.pop(each.name, None)

    if arguments.format == "table":
        print_table(advert, reasons, survey)
        return 0
    warn_of(facts.refused)
    if arguments.format == "json":
        taken = {key: survey.readings[key] for key in survey.targets}
        terminal.as_json({"attributes": advert, "readings": terminal.readings(taken)})
    else:
        output, offer = FORMATS[arguments.format], Offer(advert, declared(config, survey.readings))
        lines = output.render(arguments.format, output.table(config), offer)
        print(*(map(printable, lines) if os.isatty(1) else lines), sep="\n")
    return 0


def keep_only(config: Config, names: list[str]) -> None:
    known = [*(probe.name for probe in probes_of(config)), *fixed_values(config)]
    for name in names:
        if name in CHECKS and name not in known:
            raise BadInput(f"the config has no [{name}] table")
        if name not in known:
            hint = suggestion(name, known) or f"; known are {', '.join(known)}"
            raise BadInput(f"there is no probe {name}{hint}")
    for probe in probes_of(config):
        if probe.name not in names:
            probe.table(config)["enabled"] = False
        elif probe.is_check:  # its `when` may depend on probes that do not run
            for table in (table_in(config, probe.name), *probe.table(config)["entries"].values()):
                table["when"] = None
    for name, values in fixed_values(config).items():
        if name not in names:
            values.clear()


def print_table(advert: Values, reasons: dict[str, str], survey: Survey) -> None:
    rows = [
        (name, show(advert.get(name)), "" if advert.get(name) else reasons[name])
        for name in sorted(reasons, key=str.lower)
    ]
    given = {reason for _, _, reason in rows}
    for key, reading in survey.readings.items():
        if reading.status != OK and reading.reason not in given:
            rows.append((f"({label(key)})", reading.status, reading.reason))
    terminal.table(rows)
