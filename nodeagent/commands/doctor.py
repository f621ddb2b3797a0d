from argparse import Namespace
from collections.abc import Callable, Iterator

from nodeagent import doctor
from nodeagent.advert.compose import as_found
from nodeagent.commands import terminal as report
from nodeagent.commands.shared import call_aloud, survey_aloud
from nodeagent.config.load import load
from nodeagent.doctor import Finding, Patient, environment, hardware, memlock, publishing
from nodeagent.model import Problem
from nodeagent.system.host import Host

Check = Callable[[Patient], Iterator[Finding]]
CHECKS: dict[str, Check] = {
    "daemon": publishing.daemon,
    "htcondor": publishing.htcondor,
    "slurm": publishing.slurm_node,
    "memlock": memlock.daemon_limit,
    "Slurm's limits": memlock.slurm_propagation,
    "a login shell": environment.login_only_programs,
    "probes": hardware.faults,
    "cvmfs": hardware.cvmfs_unlisted,
}
LEVELS = (doctor.OK, doctor.NOTE, doctor.ERROR)


def main(arguments: Namespace) -> int:
    config, host = load(arguments.config), Host()
    survey = survey_aloud(config, host)
    patient = Patient(config, host, survey.readings, as_found(survey).values)
    findings = [each for name, check in CHECKS.items() for each in examine(name, check, patient)]
    findings.sort(key=lambda finding: LEVELS.index(finding.level))
    if arguments.format == "json":
        report.as_json({"findings": [finding._asdict() for finding in findings]})
    else:
        report.table(
            row
            for level, subject, text, fixes in findings
            for row in [
                (level, subject, text),
                *(("", "fix" * (fix is fixes[0]), fix) for fix in fixes),
            ]
        )
    return int(any(finding.level == doctor.ERROR for finding in findings))


def examine(name: str, check: Check, patient: Patient) -> list[Finding]:
    try:
        return [Finding(*each) for each in call_aloud(name, lambda: list(check(patient)), 45)]
    except Problem as problem:
        return [Finding(doctor.NOTE, name, f"not checked: {problem}")]
