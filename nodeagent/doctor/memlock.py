"""Jobs inherit the batch daemon's memlock limit, which limits.conf does not reach."""

import re
from collections.abc import Iterator

from nodeagent.doctor import ERROR, NOTE, OK, Finding, Level, Patient, pbs_files
from nodeagent.outputs import slurm
from nodeagent.probes import limits
from nodeagent.probes.software.mpi import has_rdma
from nodeagent.system.host import Host
from nodeagent.system.programs import run_tool

SERVICES = {"condor_startd": "condor", "slurmd": "slurmd", "pbs_mom": "pbs", "sbatchd": "lsfd"}
UNIT_FOLDERS = ("/usr/lib/systemd/system", "/run/systemd/system", "/etc/systemd/system")


def severity(patient: Patient) -> Level:
    return ERROR if has_rdma(patient.advert) else NOTE


def daemon_limit(patient: Patient) -> Iterator[Finding]:
    daemon, pid, host = patient.batch_daemon["daemon"], patient.batch_daemon["pid"], patient.host
    reading = patient.reading_of(limits.PROBE.name)
    if not (daemon and reading):
        return
    text = reading.reason
    if patient.advert.get(limits.IS_UNLIMITED):
        yield Finding(OK, "memlock", text)
        return
    level = severity(patient)
    text += "; RDMA jobs fail under it" if level == ERROR else "; it matters only with RDMA"
    fix, is_overridden = [], False
    if daemon == "pbs_mom":
        file, value = pbs_files.memlock_setting(host)
        is_overridden = value not in ("", "unlimited")
        if is_overridden:
            text += f"; {file} sets {value}, whatever the service has"
            fix = [f"change `ulimit -l {value}` to `ulimit -l unlimited` in {file}"]
        elif value:
            text += f"; {file} asks for unlimited, which was refused or is not yet in force"
        else:
            fix = [f"add the line `ulimit -l unlimited` to {file}"]
    lifted_in, steps = service_remedy(host, SERVICES[daemon], pid)
    if lifted_in and not is_overridden:
        text += f"; {lifted_in} lifts it, but is not yet in force"
    yield Finding(level, "memlock", text, fix + steps)


def service_remedy(host: Host, service: str, pid: int) -> tuple[str, list[str]]:
    """The drop-in that lifts the service's limit, if there is one, and the steps that remain."""
    drain = "   # once the node is drained: a restart can end its jobs"
    if not host.stat("/run/systemd/system"):
        edit = f"add the line `ulimit -l unlimited` near the top of /etc/init.d/{service}"
        return "", [edit, f"service {service} restart{drain}"]

    units = re.findall(r"/system\.slice/([\w@.-]+\.service)", host.text(f"/proc/{pid}/cgroup"))
    unit = units[0] if units else f"{service}.service"
    restart = f"systemctl daemon-reload && systemctl restart {unit}{drain}"
    file, value = last_setting(host, unit)
    if value == "infinity":
        return file, [restart]
    if file.startswith("/etc/"):
        return "", [f"set LimitMEMLOCK=infinity in {file}", restart]
    folder = f"/etc/systemd/system/{unit}.d"
    write = f"printf '[Service]\\nLimitMEMLOCK=infinity\\n' > {folder}/memlock.conf"
    return "", [f"mkdir -p {folder}", write, restart]


def last_setting(host: Host, unit: str) -> tuple[str, str]:
    """The drop-in whose LimitMEMLOCK wins, and its value."""
    paths = (path for folder in UNIT_FOLDERS for path in host.glob(f"{folder}/{unit}.d/*.conf"))
    by_name = {path.rpartition("/")[2]: path for path in paths}
    settings = [
        (path, value)
        for _, path in sorted(by_name.items())
        for value in re.findall(r"(?m)^\s*LimitMEMLOCK\s*=\s*([^\s:]+)", host.text(path))
    ]
    return settings[-1] if settings else ("", "")


def slurm_propagation(patient: Patient) -> Iterator[Finding]:
    if not (slurm.OUTPUT.table(patient.config)["enabled"] or patient.runs("slurmd")):
        return
    shown = run_tool("scontrol", "show", "config").output("cannot read Slurm's config")
    settings = dict(re.findall(r"(?m)^(PropagateResourceLimits\w*)\s*= *(\S*)", shown))
    listed, excepted = (
        set(settings.get(f"PropagateResourceLimits{suffix}", "").upper().split(","))
        - {"", "(NULL)"}
        for suffix in ("", "Except")
    )
    covers = {"ALL", "MEMLOCK"}
    if not excepted & covers if excepted else listed & covers or not listed:
        text = "Slurm gives a job the memlock limit of the shell that submitted it, not slurmd's"
        fix = ["set PropagateResourceLimitsExcept=MEMLOCK in slurm.conf", "scontrol reconfigure"]
        yield Finding(severity(patient), "memlock", text, fix)
