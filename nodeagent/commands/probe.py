import os
from argparse import Namespace

from nodeagent.advert.catalog import FIXED_TABLES, declared
from nodeagent.advert.compose import as_found
from nodeagent.commands import terminal as report
from nodeagent.commands.shared import survey_aloud, warn_of
from nodeagent.config.load import load
from nodeagent.htcondor import classad
from nodeagent.model import OK, BadInput, Config, Values
from nodeagent.probes import PROBES
from nodeagent.survey import Survey
from nodeagent.system.host import Host
from nodeagent.text import label, show, suggestion


def main(arguments: Namespace) -> int:
    if arguments.root is not None and not os.path.isdir(arguments.root):
        raise BadInput(f"--root: {arguments.root} is not a folder; unpack a capture first")
    host = Host(arguments.root)
    config = load(arguments.config, host)
    if arguments.probes:
        keep_only(config, [name.lower() for name in arguments.probes])
    survey = survey_aloud(config, host)
    facts = as_found(survey)
    advert, reasons = facts.values, facts.reasons
    if arguments.probes:  # it depends on probes that may not have run
        advert.pop("MPI_READY", None)
        reasons.pop("MPI_READY", None)

    if arguments.format == "table":
        print_table(advert, reasons, survey)
        return 0
    warn_of(facts.refused)
    if arguments.format == "json":
        taken = {key: survey.readings[key]._asdict() for key in survey.targets}
        report.as_json({"attributes": advert, "readings": report.readings(taken)})
    else:
        print(*for_scheduler(arguments.format, advert, survey), sep="\n")
    return 0


def keep_only(config: Config, names: list[str]) -> None:
    known = [*(probe.name for probe in PROBES), *FIXED_TABLES]
    for name in names:
        if name not in known:
            hint = suggestion(name, known) or f"; known are {', '.join(known)}"
            raise BadInput(f"there is no probe {name}{hint}")
    for name in set(known).difference(names):
        config[name] = {} if name in FIXED_TABLES else {**config[name], "enabled": False}
    config["health"]["require"] = None


def print_table(advert: Values, reasons: dict[str, str], survey: Survey) -> None:
    rows = [
        (name, show(advert.get(name)), "" if advert.get(name) else reasons[name])
        for name in sorted(reasons, key=str.lower)
    ]
    given = {reason for _, _, reason in rows}
    for key, reading in survey.readings.items():
        if reading.status != OK and reading.reason not in given:
            rows.append((f"({label(key)})", reading.status, reading.reason))
    report.table(rows)


def for_scheduler(form: str, advert: Values, survey: Survey) -> list[str]:
    if form == "classad":
        return [f"{name} = {value}" for name, value in classad.quote_all(advert)[0].items()]
    if form == "config":
        from nodeagent.htcondor import fragment

        return [fragment.render(advert).text.removesuffix("\n")]
    from nodeagent.outputs import lsf, pbs, slurm
    from nodeagent.outputs import names as resources

    known = declared(survey.config, survey.targets)
    if form == "slurm":
        return [",".join(slurm.features(advert))]
    if form == "pbs":
        return pbs.qmgr_commands(advert, known, resources.node_name(survey.config["pbs"]))
    return [lsf.elim_line(advert, known)] if form == "lsf" else lsf.shared_section(advert, known)
