"""Programs, paths and modules. Jobs get no PATH, so what is found is named by absolute path."""

from typing import Any, Optional, Union

from nodeagent.model import ABSENT, FAILED, OK, Attribute, Found, Reading, Settings
from nodeagent.probes.base import Probe, Target, deny_flags, filled
from nodeagent.probes.software import modules
from nodeagent.probes.software.versions import version_of
from nodeagent.settings import Setting, absolute_path, arguments, list_of, matching
from nodeagent.system.host import Host

DEFAULT_COMMANDS = {
    "gcc": "gcc",
    "gpp": "g++",
    "python3": "python3",
    "r": "R",
    "xrdcp": "xrdcp",
    "mpirun": "mpirun",
}
JOB_FOLDERS = ["/usr/local/bin", "/usr/bin", "/bin"]
MPI_FOLDERS = [
    "/usr/lib64/openmpi*/bin",
    "/usr/lib64/mpich*/bin",
    "/usr/lib64/mvapich*/bin",
    "/usr/lib64/mpi/gcc/*/bin",
    "/usr/mpi/*/*/bin",
    "/opt/openmpi*/bin",
    "/opt/amazon/openmpi*/bin",
    "/opt/intel/oneapi/mpi/latest/bin",
    "/opt/ohpc/pub/mpi/*/bin",
]

ATTRIBUTES = (
    Attribute("HAS_<NAME>", "boolean", "An ordinary user can reach this software now."),
    Attribute("<NAME>_PATH", "string", "Its absolute path, for `$$(<NAME>_PATH)` in a job."),
    Attribute("<NAME>_VERSION", "string", "Its version."),
    Attribute("<NAME>_MODULE", "string", "The name to give `module load`."),
)
MODULES = Attribute("HAS_MODULES", "boolean", "Lmod or Environment Modules is installed.")
MODULE_SYSTEM = "module system"


def version_setting(value: Any) -> Union[str, list[str]]:
    if isinstance(value, str):
        return value.strip() if value.strip()[:1].isdigit() else arguments(value.split())
    if isinstance(value, bool):
        return ["--version"] if value else []
    if isinstance(value, list):
        return arguments(value)
    raise ValueError('arguments such as ["-V"], a fixed version such as "1.2", or false')


def check_entry(name: str, entry: Settings) -> None:
    if "command" in entry and "path" in entry:
        raise ValueError("command or path, not both")
    if name.lower() not in DEFAULT_COMMANDS and entry.keys().isdisjoint(
        ("command", "path", "module")
    ):
        raise ValueError("one of command, path and module")


def targets(settings: Settings) -> list[str]:
    named = set(map(str.lower, settings["entries"]))
    defaults = [name for name in DEFAULT_COMMANDS if name not in named]
    return [*defaults, *settings["entries"], MODULE_SYSTEM]


def expand(target: Target) -> dict[str, Attribute]:
    if target.name == MODULE_SYSTEM:
        return {MODULES.name: MODULES}
    return filled(
        ATTRIBUTES[: 4 if "module" in target.settings else 3], "<NAME>", target.name.upper()
    )


def command_of(target: Target) -> Optional[str]:
    is_described = "path" in target.settings or "module" in target.settings
    default = None if is_described else DEFAULT_COMMANDS.get(target.name.lower())
    return target.settings.get("command") or default


def find_command(host: Host, command: str, folders: list[str]) -> Optional[str]:
    if command in ("mpirun", "mpiexec"):
        folders = folders + MPI_FOLDERS
    for pattern in [command] if command.startswith("/") else [f"{f}/{command}" for f in folders]:
        for path in filter(host.is_program, host.glob(pattern)):
            return path
    return None


def read(host: Host, target: Target, memo: Any) -> Reading:
    if target.name == MODULE_SYSTEM:
        script = modules.init_script(host)
        reason = (
            f"found {script}" if script else "neither Lmod nor Environment Modules is installed"
        )
        return Reading(OK if script else ABSENT, reason, {MODULES.name: bool(script)})
    try:
        return read_entry(host, target, memo)
    except OSError as error:
        return Reading(
            FAILED, f"{error.filename or target.name}: {error.strerror}", deny_flags(target, memo)
        )


def read_entry(host: Host, target: Target, memo: Any) -> Reading:
    settings, name = target.settings, target.name.upper()
    command = command_of(target)
    path = module = None
    sought = []
    if command:
        path = find_command(host, command, settings["search_path"])
        where = "" if command.startswith("/") else f" in {':'.join(settings['search_path'])}"
        sought.append(f"no program {command}{where}")
    elif "path" in settings:
        path = next((found for each in settings["path"] for found in host.glob(each)), None)
        sought.append(f"nothing that a job can reach at {', '.join(settings['path'])}")
    if "module" in settings:
        module = modules.find(
            host, modules.folders(host, settings["module_path"]), settings["module"]
        )
        sought.append(f"no modulefile {settings['module']}")
    if not (path or module):
        return Reading(ABSENT, "; ".join(sought), deny_flags(target, memo))

    values: Found = {f"HAS_{name}": True}
    version = settings.get("version", ["--version"] if command else [])
    if module:
        values[f"{name}_MODULE"] = module
        if "/" in module and module.rpartition("/")[2][0].isdigit():
            values[f"{name}_VERSION"] = module.rpartition("/")[2]
    if path:
        must_answer(host, path)
        values[f"{name}_PATH"] = path
    if isinstance(version, str):
        values[f"{name}_VERSION"] = version
    elif path and version:
        memo = version_of(host, [path, *version], memo)
        if memo["fault"]:
            return Reading(FAILED, memo["fault"], deny_flags(target, memo))
        values[f"{name}_VERSION"] = memo["version"]
    unknown = "it names no version" if host.live else "no program is run on a captured node"
    why = {key: unknown for key, value in values.items() if value is None}
    return Reading(OK, f"found {path or f'module {module}'}", values, why, memo=memo)


def must_answer(host: Host, path: str) -> None:
    try:
        host.touch(path)
    except PermissionError:
        # A program need not be readable to run, nor a folder to be entered.
        if not (host.is_program(path) or host.stat(f"{path}/.")):
            raise


PROBE = Probe(
    "software",
    (*ATTRIBUTES, MODULES),
    read,
    {
        "search_path": Setting(
            JOB_FOLDERS,
            list_of(absolute_path),
            "Folders to search for a command; for mpirun the usual MPI folders follow.",
        ),
        "module_path": Setting(
            None,
            list_of(absolute_path),
            "Folders of modulefiles. Unset: those of Lmod's and Environment Modules' own config.",
        ),
    },
    entry_settings={
        "command": Setting(
            None,
            matching(
                r"/[^\0\n]+|[^/\s\0]+", "a program's name or absolute path, with no arguments"
            ),
            "A program's name, or its absolute path.",
        ),
        "path": Setting(
            None,
            list_of(absolute_path),
            "A file or folder, or a list to try in order. Of a glob's matches the highest wins.",
        ),
        "module": Setting(
            None,
            matching(r"[\w+][\w.+@-]*(/[\w+][\w.+@-]*)*", 'a module such as "gcc" or "gcc/13.2"'),
            "A modulefile, with or without its version.",
        ),
        "version": Setting(
            None,
            version_setting,
            'Arguments that print the version (a command\'s default is `["--version"]`), '
            'a fixed version such as `"1.2"`, or false to run nothing.',
        ),
    },
    check_entry=check_entry,
    targets=targets,
    expand=expand,
    denial=deny_flags,
    is_light=True,
)
