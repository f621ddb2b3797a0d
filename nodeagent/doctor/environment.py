"""Programs that a login shell finds and a job does not."""

import os
from collections.abc import Iterator
from typing import Optional

from nodeagent.doctor import NOTE, Finding, Patient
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
        name = target.name.upper()
        advertised = patient.advert.get(f"{name}_PATH")
        found = next(filter(host.is_program, (f"{folder}/{command}" for folder in path)), None)
        wanted = MPI_MODULES if command == "mpirun" else (command,)
        candidates = (modules.find(host, module_path, each) for each in wanted)
        module = next((each.name for each in candidates if each), None)
        if found:
            text = f"a login shell finds {found}; a job does not"
            fix = (
                []
                if advertised == found
                else [f'under [software.{target.name}], set command = "{found}"']
            )
            yield Finding(NOTE, command, text, fix + hand_over(patient, has_condor, name, found))
        elif module and not advertised:
            text = (
                f"a login shell gets it with `module load {module}`; a job has no `module` command"
            )
            fix = [
                f'under [software.{target.name}], set module = "{module}"',
                f"start the job's script with `#!/bin/bash -l` and `module load {module}`",
            ]
            yield Finding(NOTE, command, text, fix + hand_over(patient, has_condor, name, None))


def hand_over(patient: Patient, has_condor: bool, name: str, program: Optional[str]) -> list[str]:
    """How each scheduler that is in use gives it to jobs."""
    folder = os.path.dirname(program) if program else "the module's bin folder"
    fixes = []
    if has_condor and program:
        fixes.append(
            f"HTCondor: pass $$({name}_PATH) in the job's arguments or, for every job, set "
            f'STARTER_JOB_ENVIRONMENT = "PATH={folder}:{":".join(software.JOB_FOLDERS)}"'
        )
    if pbs.OUTPUT.table(patient.config)["enabled"] or patient.runs("pbs_mom"):
        fixes.append(
            f"PBS: add {folder} to PATH in $PBS_HOME/pbs_environment and restart pbs_mom, or put "
            "`source /etc/profile` in the job's script. `qsub -V` does not help a job from a "
            "portal such as Open OnDemand, whose environment is not a login shell's"
        )
    in_use = {
        "Slurm": slurm.OUTPUT.table(patient.config)["enabled"] or patient.runs("slurmd"),
        "LSF": lsf.OUTPUT.table(patient.config)["enabled"] or patient.runs("sbatchd"),
    }
    for title, is_used in in_use.items():
        if program and is_used:
            fixes.append(
                f"{title}: jobs get the submitter's PATH; start the script with `#!/bin/bash -l`"
            )
    return fixes
