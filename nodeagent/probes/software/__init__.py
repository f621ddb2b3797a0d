"""Programs, paths and modules. Jobs get no PATH, so what is found is named by absolute path."""

from collections.abc import Iterator
from typing import Annotated, Any, Optional, Union

from nodeagent.model import ABSENT, FAILED, OK, Attribute, Found, Reading
from nodeagent.probes.base import HUNG_MOUNT, Probe, ProbeSettings, Target, filled
from nodeagent.probes.software import modules, mpi
from nodeagent.probes.software.versions import Version, version_of
from nodeagent.settings import (
    Setting,
    absolute_path,
    arguments,
    list_of,
    matching,
    regular_expression,
)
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
    "/opt/ohpc/pub/mpi/*/*/bin",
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


command_setting = matching(
    r"/[^\0\n]+|[^/\s\0]+", "a program's name or absolute path, with no arguments"
)
module_setting = matching(
    r"[\w+][\w.+@-]*(/[\w+][\w.+@-]*)*", 'a module such as "gcc" or "gcc/13.2"'
)


class Settings(ProbeSettings):
    """The [software] table, and a [software.NAME] under it."""

    search_path: Annotated[
        list[str],
        Setting(
            JOB_FOLDERS,
            list_of(absolute_path),
            "Folders to search for a command; for mpirun the usual MPI folders follow.",
        ),
    ]
    module_path: Annotated[
        Optional[list[str]],
        Setting(
            None,
            list_of(absolute_path),
            "Folders of modulefiles. Unset: those of Lmod's and Environment Modules' own config.",
        ),
    ]
    command: Annotated[
        Optional[str],
        Setting(None, command_setting, "A program's name, or its absolute path.", per_entry=True),
    ]
    path: Annotated[
        Optional[list[str]],
        Setting(
            None,
            list_of(absolute_path),
            "A file or folder, or a list to try in order. Of a glob's matches the highest wins.",
            per_entry=True,
        ),
    ]
    module: Annotated[
        Optional[str],
        Setting(None, module_setting, "A modulefile, with or without its version.", per_entry=True),
    ]
    version: Annotated[
        Union[str, list[str], None],
        Setting(
            None,
            version_setting,
            'Arguments that print the version (a command\'s default is `["--version"]`), '
            'a fixed version such as `"1.2"`, or false to run nothing.',
            per_entry=True,
        ),
    ]
    version_pattern: Annotated[
        Optional[str],
        Setting(
            None,
            regular_expression,
            "A regular expression for the version in that output: its first group, or all of it.",
            per_entry=True,
        ),
    ]


class Software(Probe[Settings, Version]):
    """The usual commands, each entry of the config, and the module system are a target each."""

    name = "software"
    settings = Settings
    attributes = (*ATTRIBUTES, MODULES)
    derived = (mpi.MPI_READY,)
    is_light = True

    def config_errors(self, settings: Settings) -> Iterator[tuple[str, str]]:
        for name in settings["entries"]:
            target = self.target(settings, name)
            has_path = target.settings["path"] is not None
            if target.settings["command"] and has_path:
                yield name, "expected command or path, not both"
            if not (command_of(target) or has_path or target.settings["module"]):
                yield name, "expected one of command, path and module"

    def target_names(self, settings: Settings) -> list[str]:
        named = set(map(str.lower, settings["entries"]))
        defaults = [name for name in DEFAULT_COMMANDS if name not in named]
        return [*defaults, *settings["entries"], MODULE_SYSTEM]

    def attributes_of(self, target: Target[Settings]) -> dict[str, Attribute]:
        if target.name == MODULE_SYSTEM:
            return {MODULES.name: MODULES}
        templates = ATTRIBUTES if target.settings["module"] else ATTRIBUTES[:3]
        return filled(templates, "<NAME>", target.name.upper())

    def paths(self, target: Target[Settings]) -> list[str]:
        command = target.settings["command"] or ""
        return [command] if command.startswith("/") else target.settings["path"] or []

    def remedy(self, target: Target[Settings], has_hung: bool) -> str:
        return HUNG_MOUNT if has_hung else super().remedy(target, has_hung)

    def read(self, host: Host, target: Target[Settings], memo: Optional[Version]) -> Reading:
        if target.name == MODULE_SYSTEM:
            return read_module_system(host)
        try:
            reading = read_entry(host, target, memo)
        except OSError as error:
            reason = f"{error.filename or target.name}: {error.strerror}"
            reading = Reading(FAILED, reason, target.false_flags())
        return reading._replace(paths=reading.paths or self.paths(target))


def command_of(target: Target[Settings]) -> Optional[str]:
    is_described = target.settings["path"] is not None or target.settings["module"]
    default = None if is_described else DEFAULT_COMMANDS.get(target.name.lower())
    return target.settings["command"] or default


def find_command(host: Host, command: str, folders: list[str]) -> Optional[str]:
    if command in ("mpirun", "mpiexec"):
        folders = folders + MPI_FOLDERS
    for pattern in [command] if command.startswith("/") else [f"{f}/{command}" for f in folders]:
        for path in filter(host.is_program, host.glob(pattern)):
            return path
    return None


def read_module_system(host: Host) -> Reading:
    if script := modules.init_script(host):
        return Reading(OK, f"found {script}", {MODULES.name: True})
    reason = "neither Lmod nor Environment Modules is installed"
    return Reading(ABSENT, reason, {MODULES.name: False})


def read_entry(host: Host, target: Target[Settings], memo: Optional[Version]) -> Reading:
    settings, name = target.settings, target.name.upper()
    command = command_of(target)
    path = module = modulefile = None
    sought = []
    if command:
        path = find_command(host, command, settings["search_path"])
        where = "" if command.startswith("/") else f" in {':'.join(settings['search_path'])}"
        sought.append(f"no program {command}{where}")
    elif settings["path"] is not None:
        path = next((found for each in settings["path"] for found in host.glob(each)), None)
        sought.append(f"nothing that a job can reach at {', '.join(settings['path'])}")
    if settings["module"]:
        folders = modules.folders(host, settings["module_path"])
        module, modulefile = modules.find(host, folders, settings["module"]) or (None, None)
        sought.append(f"no modulefile {settings['module']}")
    if not (path or module):
        return Reading(ABSENT, "; ".join(sought), target.false_flags())

    values: Found = {f"HAS_{name}": True}
    version = settings["version"]
    if version is None and command:
        version = ["--version"]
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
        memo = version_of(host, [path, *version], memo, settings["version_pattern"] or "")
        if memo["fault"]:
            return Reading(FAILED, memo["fault"], target.false_flags())
        values[f"{name}_VERSION"] = memo["version"]
    paths = [each for each in (path, modulefile) if each]
    unknown = "it names no version" if host.live else "no program is run on a captured node"
    why = {key: unknown for key, value in values.items() if value is None}
    return Reading(OK, f"found {path or f'module {module}'}", values, why, memo=memo, paths=paths)


def must_answer(host: Host, path: str) -> None:
    """Raises OSError, or hangs, if the file system that the path lies on does not work."""
    try:
        host.touch(path)
    except PermissionError:
        # A program need not be readable to run, nor a folder to be entered.
        if not (host.is_program(path) or host.stat(f"{path}/.")):
            raise


PROBE = Software()
