"""Programs that a login shell finds and a job does not."""

import os
from collections.abc import Iterator
from typing import Optional

from nodeagent.doctor import NOTE, Finding, Patient
from nodeagent.htcondor import tools as condor
from nodeagent.probes import configured_targets, software
from nodeagent.probes.software import modules
from nodeagent.runtime.child import drop_root
from nodeagent.system import programs

# Profiles may print anything, so the answer is marked.
LOGIN_SHELL = ["/bin/bash", "-lc", 'printf "\\0%s\\0%s\\0" "$PATH" "$MODULEPATH"']
MPI_MODULES = ("mpi", "openmpi", "mpich", "mvapich2", "impi", "intel-mpi", "OpenMPI")


def login_only_programs(patient: Patient) -> Iterator[Finding]:
    host, has_condor = patient.host, condor.is_installed()
    drop_root(patient.config["loaded"]["user"])
    answer = programs.run(LOGIN_SHELL, {"HOME": "/"}, timeout=20).out.split("\0")
    path, module_path = (
        [folder for folder in text.split(":") if folder.startswith("/")]
        for text in (answer[1:3] if len(answer) >= 4 else ["", ""])
    )
    module_path += modules.folders(host, patient.config["software"]["module_path"])
    for target in configured_targets(patient.config):
        command = software.command_of(target) if target.probe is software.PROBE else None
        if not command or "/" in command:
            continue
        if any(host.is_program(f"{folder}/{command}") for folder in software.JOB_FOLDERS):
            continue
        name = target.name.upper()
        advertised = patient.advert.get(f"{name}_PATH")
        found = next(filter(host.is_program, (f"{folder}/{command}" for folder in path)), None)
        wanted = MPI_MODULES if command == "mpirun" else (command,)
        module = next(
            filter(None, (modules.find(host, module_path, each) for each in wanted)), None
        )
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
    if patient.uses("pbs", "pbs_mom"):
        fixes.append(
            f"PBS: add {folder} to PATH in $PBS_HOME/pbs_environment and restart pbs_mom, or put "
            "`source /etc/profile` in the job's script. `qsub -V` does not help a job from a "
            "portal such as Open OnDemand, whose environment is not a login shell's"
        )
    for scheduler, daemon, title in (("slurm", "slurmd", "Slurm"), ("lsf", "sbatchd", "LSF")):
        if program and patient.uses(scheduler, daemon):
            fixes.append(
                f"{title}: jobs get the submitter's PATH; start the script with `#!/bin/bash -l`"
            )
    return fixes
