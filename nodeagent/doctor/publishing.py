"""Whether the advert can reach the scheduler. Nothing is changed."""

import os
import shlex
from collections.abc import Iterator
from typing import Optional

from nodeagent.advert import state
from nodeagent.doctor import ERROR, NOTE, OK, Finding, Patient
from nodeagent.htcondor import fragment, hook
from nodeagent.htcondor.site_config import SiteConfig
from nodeagent.htcondor.startd import Startd, find_startds
from nodeagent.htcondor.tools import Installation
from nodeagent.model import UNCONFIRMED, Problem
from nodeagent.outputs import htcondor as htcondor_output
from nodeagent.outputs import slurm
from nodeagent.outputs.names import own_node
from nodeagent.runtime.child import drop_root
from nodeagent.system import files, programs


def daemon(patient: Patient) -> Iterator[Finding]:
    now = state.load(files.places_to_read())
    if not (now and now.is_running):
        fix = ["systemctl enable --now nodeagent"]
        yield Finding(NOTE, "daemon", "it is not running, so nothing keeps the advert true", fix)
        return
    yield Finding(OK, "daemon", f"it runs as process {now.pid}")
    if now.config_error:
        text = f"the last good config is in force: {now.config_error}"
        yield Finding(ERROR, "config", text, ["mend it, then: systemctl reload nodeagent"])
    for name, output in now.outputs.items():
        fix = ["mend what it names; the daemon tries again by itself"]
        if output["status"] == UNCONFIRMED:
            yield Finding(ERROR, name, f"the daemon reports: {output['detail']}", fix)
        for warning in output["warnings"]:
            yield Finding(ERROR, name, f"the daemon reports: {warning}", fix)


def installation(patient: Patient) -> Optional[Installation]:
    """That of the main startd, if it runs. None where the agent has no HTCondor to tell."""
    if not htcondor_output.OUTPUT.table(patient.config)["enabled"]:
        return None
    condor = next(iter(find_startds()), Installation())
    return condor if condor.is_installed else None


def htcondor(patient: Patient) -> Iterator[Finding]:
    if not (condor := installation(patient)):
        return
    path, names = (
        files.SYSTEM.fragment,
        ("LOCAL_CONFIG_DIR", "STARTD_ADDRESS_FILE", fragment.DIGEST),
    )
    try:
        folders, address_file, digest = condor.macros(*names).values()
    except Problem as problem:
        fix = ["mend that file before any reconfig or restart, which would stop the startd"]
        yield Finding(ERROR, "htcondor", str(problem), fix)
        return
    include = fragment.include_path(folders.text) or "/etc/condor/condor_config.local"
    line = fragment.include_line(path).decode().strip()
    if digest.text if os.path.exists(path) else line in patient.host.text(include):
        yield Finding(OK, "include", f"HTCondor's config includes {path}")
    else:
        fix = [f"echo '{line}' >> {include}", "condor_reconfig -startd"]
        yield Finding(ERROR, "include", "HTCondor's config does not include the fragment", fix)
    for name, note in (
        SiteConfig(condor.dump(fragment.SITE_ONLY)).agree(patient.advert).notes.items()
    ):
        fix = [f"if that is not meant, remove {name} there; `nodeagent override` sets one by hand"]
        yield Finding(NOTE, "include", f"{name}: {note}", fix)

    if not (isinstance(condor, Startd) and condor.locate(address_file.text)):
        yield Finding(NOTE, "startd", "it is not running", ["systemctl start condor"])
    elif os.geteuid() != 0:
        yield Finding(
            NOTE, "reconfig", "only root can check that root may", ["sudo nodeagent doctor"]
        )
    else:
        yield from permissions(condor)


def permissions(startd: Startd) -> Iterator[Finding]:
    for level, action, otherwise in (
        ("WRITE", "update", "each change takes a reconfig"),
        ("ADMINISTRATOR", "reconfigure", "the agent sends SIGHUP"),
    ):
        ping = startd.run("condor_ping", "-address", startd.address, "-verbose", level)
        if not ping.code:
            yield Finding(OK, action, f"root may {action} the startd")
            continue
        fix = [  # root authenticates as the user condor
            f"in config.d, set ALLOW_{level} = $(ALLOW_{level}) condor@*/$(IP_ADDRESS)",
            f"keep FS in SEC_DEFAULT_AUTHENTICATION_METHODS, and condor out of DENY_{level}",
            "systemctl reload condor",
        ]
        text = f"root may not {action} the startd, so {otherwise}: {ping.complaint()}"
        yield Finding(ERROR if level == "WRITE" else NOTE, action, text, fix)


def claims(patient: Patient) -> Iterator[Finding]:
    if not (condor := installation(patient)):
        return
    digest, worklife = condor.macros(fragment.SETUP, fragment.WORKLIFE).values()
    if fragment.LAST_LOSS in worklife.text:
        yield Finding(OK, "claims", "a loss ends the claims that were made before it")
    elif digest.text:
        text = (
            f"{worklife.file} sets {fragment.WORKLIFE}, so a claimed slot takes jobs after a loss"
        )
        fix = [f"move it to a file that is read before {fragment.INCLUDE_FILE}; it still applies"]
        yield Finding(ERROR, "claims", text, fix)


def gate(patient: Patient) -> Iterator[Finding]:
    if not (patient.config["gate"]["enabled"] and (condor := installation(patient))):
        return
    forced, default = condor.macros(hook.FORCED_KEYWORD, hook.DEFAULT_KEYWORD).values()
    keyword = forced if forced.text else default
    command = hook.command(files.SYSTEM.gate)
    if keyword.text and keyword.text.upper() != hook.KEYWORD:
        knob = f"{keyword.text}_HOOK_PREPARE_JOB"
        own, arguments, early = condor.macros(
            knob, f"{knob}_ARGS", f"{knob}_BEFORE_TRANSFER"
        ).values()
        if hook.PROGRAM not in arguments.text + patient.host.text(own.text):
            fix = [f"set {knob} = $({hook.HOOK})", f"and {knob}_ARGS = $({hook.HOOK}_ARGS)"]
            if own.text or early.text:
                fix = [
                    f"in the script {knob}, pass the job's ad to this, and print its output:",
                    shlex.join(command),
                ]
            text = f"{keyword.file} has the hook keyword {keyword.text}, so the gate is not asked"
            yield Finding(ERROR, "gate", text, fix)
            return
    drop_root(patient.config["loaded"]["user"])
    if programs.run(command[command.index("gate") + 1 :], {}, timeout=20).code:
        fix = [
            "check that the daemon runs, and that every user can run its Python and read its files"
        ]
        yield Finding(ERROR, "gate", "its hook gets no answer, so jobs start unchecked", fix)
    else:
        yield Finding(OK, "gate", "jobs are checked as they start")


def slurm_node(patient: Patient) -> Iterator[Finding]:
    settings = slurm.OUTPUT.table(patient.config)
    if settings["enabled"]:
        node = own_node(settings["node"])
        try:
            slurm.read_lists(node)
        except Problem as problem:
            fix = [
                "check that slurmctld runs, and set `node` under [slurm] to this node's NodeName"
            ]
            yield Finding(ERROR, "slurm", str(problem), fix)
        else:
            yield Finding(OK, "slurm", f"slurmctld knows the node {node}")
