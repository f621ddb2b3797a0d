"""Run each check, and print the findings."""

from argparse import ArgumentParser
from collections.abc import Callable, Iterator

from nodeagent import doctor
from nodeagent.advert.compose import as_found
from nodeagent.commands import terminal
from nodeagent.commands.arguments import ReportArguments, add_format
from nodeagent.commands.oneshot import call_aloud, survey_aloud
from nodeagent.config.last_good import load_or_recall
from nodeagent.doctor import Finding, Patient, environment, hardware, health, memlock, publishing
from nodeagent.model import Problem
from nodeagent.system.host import Host

Check = Callable[[Patient], Iterator[Finding]]
CHECKS: dict[str, Check] = {
    "daemon": publishing.daemon,
    "health": health.rules,
    "htcondor": publishing.htcondor,
    "claims": publishing.claims,
    "gate": publishing.gate,
    "slurm": publishing.slurm_node,
    "memlock": memlock.daemon_limit,
    "Slurm's limits": memlock.slurm_propagation,
    "a login shell": environment.login_only_programs,
    "probes": hardware.faults,
    "cvmfs": hardware.cvmfs_unlisted,
}


def add_options(parser: ArgumentParser) -> None:
    add_format(parser)


def main(arguments: ReportArguments) -> int:
    config, host = load_or_recall(arguments.config), Host()
    survey = survey_aloud(config, host)
    facts = as_found(survey)
    patient = Patient(config, host, survey.readings, facts.values, facts.reasons)
    findings = [each for name, check in CHECKS.items() for each in examine(name, check, patient)]
    findings.sort(key=lambda finding: doctor.LEVELS.index(finding.level))
    if arguments.format == "json":
        terminal.as_json({"findings": [finding._asdict() for finding in findings]})
    else:
        terminal.table(row for finding in findings for row in rows(finding))
    return int(any(finding.level == doctor.ERROR for finding in findings))


def rows(finding: Finding) -> Iterator[tuple[str, str, str]]:
    yield finding.level, finding.subject, finding.text
    for at, fix in enumerate(finding.fix):
        yield "", "" if at else "fix", fix


def examine(name: str, check: Check, patient: Patient) -> list[Finding]:
    try:
        found = call_aloud(name, lambda: [each._asdict() for each in check(patient)], 45)
        return [Finding(**each) for each in found]
    except Problem as problem:
        return [Finding(doctor.NOTE, name, f"not checked: {problem}")]
