"""Programs that a login shell finds and a job does not."""

import os
from collections.abc import Iterator

from nodeagent.doctor import NOTE, Finding, Patient, pbs_files
from nodeagent.htcondor import tools
from nodeagent.outputs import lsf, pbs, slurm
from nodeagent.probes import software
from nodeagent.probes.software import modules
from nodeagent.runtime.child import drop_root
from nodeagent.system import programs

# Profiles may print anything, so the answer is marked.
LOGIN_SHELL = ["/bin/bash", "-lc", 'printf "\\0%s\\0%s\\0" "$PATH" "$MODULEPATH"']
MPI_MODULES = ("mpi", "openmpi", "mpich", "mvapich2", "impi", "intel-mpi", "OpenMPI")


def login_only_programs(patient: Patient) -> Iterator[Finding]:
    host, has_condor = patient.host, tools.Installation().is_installed
    drop_root(patient.config["loaded"]["user"])
    answer = programs.run(LOGIN_SHELL, {"HOME": "/"}, timeout=20).out.split("\0")
    path, module_path = (
        [folder for folder in text.split(":") if folder.startswith("/")]
        for text in (answer[1:3] if len(answer) >= 4 else ["", ""])
    )
    settings = software.PROBE.table(patient.config)
    module_path += modules.folders(host, settings["module_path"])
    for target_name in software.PROBE.target_names(settings):
        target = software.PROBE.target(settings, target_name)
        is_probed = settings["enabled"] and target.settings["enabled"]
        command = software.command_of(target) if is_probed else None
        if not command or "/" in command:
            continue
        if any(host.is_program(f"{folder}/{command}") for folder in software.JOB_FOLDERS):
            continue
        found = next(filter(host.is_program, (f"{folder}/{command}" for folder in path)), None)
        wanted = MPI_MODULES if command == "mpirun" else (command,)
        # A load takes a quarter of a second, so only names that a tree has are tried.
        likely = (n for n in wanted if any(host.glob(f"{tree}/{n}*") for tree in module_path))
        candidates = (modules.find(host, module_path, each) for each in likely)
        module = next((each.name for each in candidates if each), None)
        if found:
            yield from on_login_path(patient, has_condor, target.name, found)
        elif module and not patient.advert.get(f"{target.name.upper()}_PATH"):
            yield in_module(patient, target.name, command, module)


def uses_pbs(patient: Patient) -> bool:
    return pbs.OUTPUT.table(patient.config)["enabled"] or patient.runs("pbs_mom")


def on_login_path(patient: Patient, has_condor: bool, entry: str, found: str) -> Iterator[Finding]:
    """PBS alone runs a job's script in a login shell."""
    name, text = entry.upper(), f"a login shell finds {found}"
    fix = hand_over(patient, has_condor, name, found)
    if not uses_pbs(patient):
        text += "; a job does not"
    elif fix:
        text += ", and so does a PBS script job; other jobs do not"
    else:
        text += ", and so does every PBS job; the advert does not have it"
    if patient.advert.get(f"{name}_PATH") != found:
        fix.insert(0, f'under [software.{entry}], set command = "{found}"')
    if fix or not uses_pbs(patient):
        yield Finding(NOTE, os.path.basename(found), text, fix)


def in_module(patient: Patient, entry: str, command: str, module: str) -> Finding:
    text, load = f"a login shell gets it with `module load {module}`", f"`module load {module}`"
    if uses_pbs(patient):
        text += ", and so can a PBS script job; other jobs have no `module` command"
        step = f"put {load} in the job's script, which outside PBS must start with `#!/bin/bash -l`"
    else:
        text += "; a job has no `module` command"
        step = f"start the job's script with `#!/bin/bash -l` and {load}"
    fix = [f'under [software.{entry}], set module = "{module}"', step]
    return Finding(NOTE, command, text, fix)


def hand_over(patient: Patient, has_condor: bool, name: str, program: str) -> list[str]:
    """How each scheduler that is in use gives it to jobs."""
    folder = os.path.dirname(program)
    fixes = []
    if has_condor:
        fixes.append(
            f"HTCondor: pass $$({name}_PATH) in the job's arguments or, for every job, set "
            f'STARTER_JOB_ENVIRONMENT = "PATH={folder}:{":".join(software.JOB_FOLDERS)}"'
        )
    if uses_pbs(patient) and folder not in pbs_files.base_path(patient.host):
        fixes.append(
            f"PBS: for `qsub -- program`, add {folder} to PATH in $PBS_HOME/pbs_environment and "
            "restart pbs_mom. `qsub -V` does not help a job from a portal such as Open OnDemand, "
            "whose environment is not a login shell's"
        )
    in_use = {
        "Slurm": slurm.OUTPUT.table(patient.config)["enabled"] or patient.runs("slurmd"),
        "LSF": lsf.OUTPUT.table(patient.config)["enabled"] or patient.runs("sbatchd"),
    }
    for title, is_used in in_use.items():
        if is_used:
            fixes.append(
                f"{title}: jobs get the submitter's PATH; start the script with `#!/bin/bash -l`"
            )
    return fixes
