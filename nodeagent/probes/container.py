"""Apptainer or Singularity. Root can use one where a job cannot, so a container is started."""

import os
import re
from contextlib import ExitStack
from functools import partial
from typing import Annotated, Optional, TypedDict

from nodeagent.model import ABSENT, FAILED, OK, Attribute, Found, Reading
from nodeagent.probes import software
from nodeagent.probes.base import Probe, ProbeSettings, Target
from nodeagent.probes.software import versions
from nodeagent.settings import Setting, absolute_path, list_of, or_empty
from nodeagent.system import programs
from nodeagent.system.host import Host

ATTRIBUTES = (
    Attribute(
        "HAS_SINGULARITY",
        "boolean",
        "An ordinary user can start an Apptainer or Singularity container.",
    ),
    Attribute("SINGULARITY_PATH", "string", "The runtime's absolute path."),
    Attribute("SINGULARITY_VERSION", "string", "The runtime's version."),
)
# A 0 in one of these forbids user namespaces. Beside each is a value that allows them.
NAMESPACE_GATES = {
    "/proc/sys/user/max_user_namespaces": 15000,
    "/proc/sys/kernel/unprivileged_userns_clone": 1,
}
APPARMOR_GATE = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
RUNTIMES = ("apptainer", "singularity")
# These errors mean that the site restricts images, and so refuses ours. The runtime may be fine.
IMAGE_POLICY = "configuration disallows|not in an allowed|not owned by"


HAS_RUNTIME, PATH, VERSION = (attribute.name for attribute in ATTRIBUTES)


class Settings(ProbeSettings):
    """The [container] table."""

    image: Annotated[
        str,
        Setting(
            "",
            or_empty(absolute_path),
            "An image to start at each reading. Unset: an empty one, when the runtime changes.",
        ),
    ]
    search_path: Annotated[
        list[str],
        Setting(software.JOB_FOLDERS, list_of(absolute_path), "Folders to search for the runtime."),
    ]


class Proof(TypedDict):
    """A container has started. None is started again until the key changes."""

    key: object  # the sysctls and the runtime's files; only ever compared
    version: versions.Version


class Container(Probe[Settings, Proof]):
    """Whether an ordinary user can start a container."""

    name = "container"
    settings = Settings
    attributes = ATTRIBUTES
    is_light = True  # as long as no container has to be started

    def read(self, host: Host, target: Target[Settings], memo: Optional[Proof]) -> Reading:
        return read_runtime(host, target, memo)

    def paths(self, target: Target[Settings]) -> list[str]:
        return [target.settings["image"]] if target.settings["image"] else []

    def remedy(self, target: Target[Settings], has_hung: bool) -> str:
        return "allow user namespaces (Ubuntu: by an AppArmor profile), or install apptainer-suid"


def find_runtime(host: Host, settings: Settings) -> Optional[str]:
    found = (software.find_command(host, name, settings["search_path"]) for name in RUNTIMES)
    return next(filter(None, found), None)


def read_runtime(host: Host, target: Target[Settings], memo: Optional[Proof]) -> Reading:
    denied = target.false_flags()
    path = find_runtime(host, target.settings)
    if not path:
        return Reading(ABSENT, "neither apptainer nor singularity is installed", denied)
    software.must_answer(host, path)

    prefix = host.resolve(path).rsplit("/", 2)[0]
    starters = host.glob(f"{prefix}/lib*/*/bin/starter-suid")
    configs = [
        f"{etc}/{name}/{name}.conf" for etc in ("/etc", f"{prefix}/etc") for name in RUNTIMES
    ]
    is_setuid = any((found := host.stat(each)) and found.st_mode & 0o4000 for each in starters)
    is_setuid &= not any(
        re.search(r"(?mi)^\s*allow setuid\s*=\s*no", host.text(c)) for c in configs
    )
    gates = {gate: host.text(gate) for gate in (*NAMESPACE_GATES, APPARMOR_GATE)}
    for gate, allowing in NAMESPACE_GATES.items():
        if gates[gate] == "0" and not is_setuid:
            sysctl = gate.removeprefix("/proc/sys/").replace("/", ".")
            remedy = f"sysctl -w {sysctl}={allowing}   # and in /etc/sysctl.d"
            reason = f"only root can use {path}: {sysctl} is 0"
            return Reading(FAILED, reason, denied, remedy=remedy)

    image = target.settings["image"]
    key = [gates, versions.fingerprint(host, path, *starters, *configs, "/etc/apparmor.d")]
    is_proven = not image and memo and memo["key"] == key
    # It ends before the child's own deadline, so that its scratch folder is removed.
    start = partial(start_container, host, path, image, target.settings["timeout"] * 0.8)
    fault = None if is_proven else host.ask("container start", start)
    if fault:
        return Reading(FAILED, f"{path} starts no container for a user: {fault}", denied)
    version = versions.version_of(host, [path, "--version"], memo["version"] if memo else None)
    paths = [path, image] if image else [path]
    values: Found = {HAS_RUNTIME: True, PATH: path, VERSION: version["version"]}
    return Reading(
        OK, f"a user can use {path}", values, memo=Proof(key=key, version=version), paths=paths
    )


def start_container(host: Host, runtime: str, image: str, timeout: float) -> str:
    """What went wrong, or "". With no image, an empty one borrows the node's own /usr."""
    env = {"PATH": programs.SYSTEM_PATH, "HOME": "/"}
    scratch = f"/tmp/nodeagent-{os.urandom(8).hex()}"
    folders = [scratch, *(f"{scratch}/{name}" for name in ("usr", "etc", "tmp", "dev", "proc"))]
    links = (
        [] if image else [name for name in ("bin", "lib", "lib64") if os.path.exists(f"/{name}")]
    )
    options = ["--contain", "--no-home", "--pwd", "/"]
    if image:
        options += ["--bind", f"{scratch}:/srv", image]
    else:
        options += ["--bind", ",".join(f"/{name}" for name in ["usr", *links]), scratch]
    folders += [f"{scratch}/{name}" for name in links]
    with ExitStack() as cleanup:
        for folder in folders:
            os.mkdir(folder, 0o755)
            cleanup.callback(os.rmdir, folder)
        result = programs.run(
            [runtime, "--silent", "exec", *options, "/bin/true"], env, timeout=timeout
        )
    if result.code == 0 or (not image and re.search(IMAGE_POLICY, result.err)):
        return ""
    return host.quote(result.complaint().replace(scratch, "IMAGE"))


PROBE = Container()
