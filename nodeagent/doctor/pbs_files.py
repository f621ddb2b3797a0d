"""What PBS's own files give a job."""

import re

from nodeagent.system.host import Host


def assignments(host: Host, path: str) -> dict[str, str]:
    return dict(re.findall(r"(?m)^\s*(\w+)=[\"']?([^\s\"']+)", host.text(path)))


def conf(host: Host) -> dict[str, str]:
    usual = {"PBS_EXEC": "/opt/pbs", "PBS_HOME": "/var/spool/pbs"}
    return {**usual, **assignments(host, "/etc/pbs.conf")}


def base_path(host: Host) -> list[str]:
    """The PATH of a job that runs in no login shell."""
    settings = conf(host)
    file = settings.get("PBS_ENVIRONMENT", f"{settings['PBS_HOME']}/pbs_environment")
    return [folder.rstrip("/") for folder in assignments(host, file).get("PATH", "").split(":")]


def memlock_setting(host: Host) -> tuple[str, str]:
    """The file that the start script reads just before pbs_mom, and the last limit that it sets."""
    usual, other = (f"{conf(host)['PBS_EXEC']}/{each}" for each in ("lib", "lib64"))
    folder = other if host.is_folder(other) and not host.is_folder(usual) else usual
    file = f"{folder}/init.d/limits.pbs_mom"
    pattern = r"(?m)^[^#\n]*\bulimit(?:[ \t]+-[SH]+)*[ \t]+-[SH]*l[ \t]+[\"']?([\w${}]+)"
    return file, ["", *re.findall(pattern, host.text(file))][-1]
