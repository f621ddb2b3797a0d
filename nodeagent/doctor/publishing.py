"""Whether the advert can reach the scheduler. Nothing is changed."""

import os
from collections.abc import Iterator

from nodeagent.advert import state
from nodeagent.doctor import ERROR, NOTE, OK, Finding, Patient
from nodeagent.htcondor import fragment, tools
from nodeagent.model import UNCONFIRMED, Problem
from nodeagent.outputs import htcondor as htcondor_output
from nodeagent.outputs import slurm
from nodeagent.outputs.names import own_node
from nodeagent.system import files
from nodeagent.system.programs import run_tool


def daemon(patient: Patient) -> Iterator[Finding]:
    now = state.load(files.places_to_read())
    if not (now and now.is_running):
        fix = ["systemctl enable --now nodeagent"]
        yield Finding(NOTE, "daemon", "it is not running, so nothing keeps the advert true", fix)
        return
    yield Finding(OK, "daemon", f"it runs as process {now.pid}")
    for name, receipt in now.outputs.items():
        if receipt["status"] == UNCONFIRMED:
            fix = ["mend what it names; the daemon tries again by itself"]
            yield Finding(ERROR, name, f"the daemon reports: {receipt['detail']}", fix)


def htcondor(patient: Patient) -> Iterator[Finding]:
    if not (htcondor_output.OUTPUT.table(patient.config)["enabled"] and tools.is_installed()):
        return
    path = files.SYSTEM.fragment
    try:
        macros = tools.macros(
            "LOCAL_CONFIG_DIR", "STARTD_ADDRESS_FILE", fragment.DIGEST, *patient.advert
        )
    except Problem as problem:
        fix = ["mend that file before any reconfig or restart, which would stop the startd"]
        yield Finding(ERROR, "htcondor", str(problem), fix)
        return
    include = (
        fragment.include_path(macros["LOCAL_CONFIG_DIR"][0]) or "/etc/condor/condor_config.local"
    )
    line = fragment.include_line(path).decode().strip()
    is_read = (
        macros[fragment.DIGEST][0] if os.path.exists(path) else line in patient.host.text(include)
    )
    if not is_read:
        fix = [f"echo '{line}' >> {include}", "condor_reconfig -startd"]
        yield Finding(ERROR, "include", "HTCondor's config does not include the fragment", fix)
    else:
        yield Finding(OK, "include", f"HTCondor's config includes {path}")
    for name in patient.advert:
        if (file := macros[name][1]) not in ("", path):
            fix = [f"remove {name} from {file}; to set it by hand, use `nodeagent override`"]
            yield Finding(ERROR, "include", f"{name} is overridden by {file}", fix)

    address = tools.address_in(macros["STARTD_ADDRESS_FILE"][0])
    if not address:
        yield Finding(NOTE, "startd", "it is not running", ["systemctl start condor"])
    elif os.geteuid() != 0:
        yield Finding(
            NOTE, "reconfig", "only root can check that root may", ["sudo nodeagent doctor"]
        )
    elif (ping := run_tool("condor_ping", "-address", address, "-verbose", "ADMINISTRATOR")).code:
        fix = [
            "in config.d, set ALLOW_ADMINISTRATOR = $(ALLOW_ADMINISTRATOR) root@*/$(IP_ADDRESS)",
            "keep FS in SEC_DEFAULT_AUTHENTICATION_METHODS, and root out of DENY_ADMINISTRATOR",
            "systemctl reload condor",
        ]
        yield Finding(
            ERROR, "reconfig", f"root may not reconfigure the startd: {ping.complaint()}", fix
        )
    else:
        yield Finding(OK, "reconfig", "root may reconfigure the startd")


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
