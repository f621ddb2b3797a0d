"""Apptainer or Singularity. Root can use one where a job cannot, so a container is started."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Annotated, Optional

from nodeagent.model import ABSENT, FAILED, OK, Attribute, Found, Reading
from nodeagent.probes.base import Probe, ProbeSettings, Target
from nodeagent.probes.software import places, versions
from nodeagent.probes.software.cache import Cache, Kept
from nodeagent.settings import Setting, absolute_path, boolean, list_of, or_empty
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
    Attribute(
        "SINGULARITY_CAN_USE_SIF",
        "boolean",
        "It runs a SIF image without unpacking it first. Needs `check_sif`.",
    ),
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
ENVIRONMENT = {"PATH": programs.SYSTEM_PATH, "HOME": "/"}

HAS_RUNTIME, PATH, VERSION, CAN_USE_SIF = (attribute.name for attribute in ATTRIBUTES)


class Settings(ProbeSettings):
    """The [container] table."""

    image: Annotated[
        str,
        Setting(
            "",
            or_empty(absolute_path),
            "An image to start at each reading. Unset: an empty one, less often.",
        ),
    ]
    search_path: Annotated[
        list[str],
        Setting(places.JOB_FOLDERS, list_of(absolute_path), "Folders to search for the runtime."),
    ]
    check_sif: Annotated[
        bool,
        Setting(
            False, boolean, "Whether to publish `SINGULARITY_CAN_USE_SIF`, which takes a second."
        ),
    ]


class Container(Probe[Settings, dict[str, Kept]]):
    """Whether an ordinary user can start a container."""

    name = "container"
    settings = Settings
    attributes = ATTRIBUTES
    is_light = True  # as long as no container has to be started
    memo_is_a_cache = True

    def attributes_of(self, target: Target[Settings]) -> dict[str, Attribute]:
        wanted = ATTRIBUTES if target.settings["check_sif"] else ATTRIBUTES[:3]
        return {attribute.name: attribute for attribute in wanted}

    def read(
        self, host: Host, target: Target[Settings], memo: Optional[dict[str, Kept]]
    ) -> Reading:
        cache = Cache(host, memo, target.settings["interval"], target.is_prompted)
        return read_runtime(host, target, cache)._replace(memo=cache.kept)

    def paths(self, target: Target[Settings]) -> list[str]:
        return [target.settings["image"]] if target.settings["image"] else []

    def remedy(self, target: Target[Settings], has_hung: bool) -> str:
        return "allow user namespaces (Ubuntu: by an AppArmor profile), or install apptainer-suid"


def find_runtime(host: Host, settings: Settings) -> Optional[str]:
    found = (places.find_command(host, name, settings["search_path"]) for name in RUNTIMES)
    return next(filter(None, found), None)


def read_runtime(host: Host, target: Target[Settings], cache: Cache) -> Reading:
    denied = target.false_flags()
    path = find_runtime(host, target.settings)
    if not path:
        return Reading(ABSENT, "neither apptainer nor singularity is installed", denied)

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
    # Before the child's own deadline, so that the scratch folder is removed.
    deadline = time.monotonic() + target.settings["timeout"] * 0.8
    files = [path, *starters, *configs, "/etc/apparmor.d"]

    def ask(question: str, find_fault: Callable[[], str]) -> Optional[str]:
        return cache.ask(question, find_fault, lambda fault: files, bool, given=repr(gates))

    start = partial(start_container, host, path, image, deadline)
    # The site's own image is started at every reading.
    fault = host.ask("container start", start) if image else ask("container start", start)
    if fault:
        return Reading(FAILED, f"{path} starts no container for a user: {fault}", denied)
    version = versions.version_of(cache, [path, "--version"])["version"]
    values: Found = {HAS_RUNTIME: True, PATH: path, VERSION: version}
    why = {}
    if target.settings["check_sif"]:
        fault = ask("SIF start", lambda: start_sif(host, path, deadline))
        values[CAN_USE_SIF] = None if fault is None else not fault
        why = {CAN_USE_SIF: fault} if fault else {}
    paths = [path, image] if image else [path]
    return Reading(OK, f"a user can use {path}", values, why, paths=paths)


def borrowed_folders() -> list[str]:
    """What an empty image needs of the node to run /bin/true."""
    return [folder for folder in ("/usr", "/bin", "/lib", "/lib64") if os.path.exists(folder)]


@contextmanager
def empty_image() -> Iterator[str]:
    scratch = f"/tmp/nodeagent-{os.urandom(8).hex()}"
    with ExitStack() as cleanup:
        for folder in ("", "/etc", "/tmp", "/dev", "/proc", *borrowed_folders()):
            os.mkdir(scratch + folder, 0o755)
            cleanup.callback(os.rmdir, scratch + folder)
        yield scratch


def run_until(deadline: float, argv: list[str], env: dict[str, str]) -> programs.Result:
    return programs.run(argv, env, timeout=round(max(deadline - time.monotonic(), 0), 1))


def exec_arguments(image: str, binds: list[str]) -> list[str]:
    options = ["--contain", "--no-home", "--pwd", "/", "--bind", ",".join(binds)]
    return ["exec", *options, image, "/bin/true"]


def start_container(host: Host, runtime: str, image: str, deadline: float) -> str:
    """What went wrong, or "". With no image, an empty one borrows the node's own /usr."""
    with empty_image() as scratch:
        binds = [f"{scratch}:/srv"] if image else borrowed_folders()
        argv = [runtime, "--silent", *exec_arguments(image or scratch, binds)]
        result = run_until(deadline, argv, ENVIRONMENT)
    if result.code == 0 or (not image and re.search(IMAGE_POLICY, result.err)):
        return ""
    return host.quote(result.complaint().replace(scratch, "IMAGE"))


def start_sif(host: Host, runtime: str, deadline: float) -> str:
    """What went wrong, or "". The image is built here, since a node may have no way to get one."""
    if host.uname("osrelease").startswith("3."):
        return "OSG allows no SIF image on a 3.x kernel"
    with empty_image() as scratch:
        work, sif = f"{scratch}.build", f"{scratch}.build/empty.sif"
        env = {**ENVIRONMENT, "TMPDIR": work}  # a runtime that fails leaves its files behind
        # Only the build gets the tools beside the runtime: a job would not find them.
        tools = {"PATH": f"{os.path.dirname(runtime)}:{programs.SYSTEM_PATH}"}
        os.mkdir(work, 0o700)
        try:
            result = run_until(deadline, [runtime, "--silent", "build", sif, scratch], env | tools)
            if result.code == 0:
                argv = [runtime, *exec_arguments(sif, borrowed_folders())]
                result = run_until(deadline, argv, env)
        finally:
            programs.run(["/bin/rm", "-rf", "--one-file-system", work], {})
    if "temporary sandbox" in result.err:
        return "each job would first unpack its SIF image"
    result = result._replace(err=re.sub(r"(?m)^INFO:.*", "", result.err))
    return host.quote(result.complaint().replace(scratch, "IMAGE")) if result.code else ""


PROBE = Container()
