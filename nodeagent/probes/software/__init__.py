"""Programs, paths and modules. Jobs get no PATH, so what is found is named by absolute path."""

from collections.abc import Iterator
from typing import Optional

from nodeagent.model import ABSENT, FAILED, OK, Attribute, Reading
from nodeagent.probes.base import HUNG_MOUNT, Probe, Target, filled
from nodeagent.probes.software import captures, modules, mpi, numpy
from nodeagent.probes.software.entry import Entry, Memo
from nodeagent.probes.software.places import JOB_FOLDERS as JOB_FOLDERS
from nodeagent.probes.software.settings import Settings as Settings
from nodeagent.settings import Config
from nodeagent.system.host import Host

DEFAULT_COMMANDS = {
    "gcc": "gcc",
    "gpp": "g++",
    "python": "python",
    "python3": "python3",
    "r": "R",
    "xrdcp": "xrdcp",
    "mpirun": "mpirun",
    "timeout": "timeout",
    "unsquashfs": "unsquashfs",
}
ATTRIBUTES = (
    Attribute("HAS_<NAME>", "boolean", "An ordinary user can reach this software now."),
    Attribute("<NAME>_PATH", "string", "Its absolute path, for `$$(<NAME>_PATH)` in a job."),
    Attribute("<NAME>_VERSION", "string", "Its version."),
    Attribute("<NAME>_MODULE", "string", "The name to give `module load`."),
)
MODULES = Attribute("HAS_MODULES", "boolean", "Lmod or Environment Modules is installed.")
MODULE_SYSTEM, NUMPY = "module system", "numpy and scipy"
# The targets that give one flag and nothing else, unless the site writes an entry for them.
FLAGS = {
    MODULE_SYSTEM: MODULES,
    NUMPY: numpy.HAS_NUMPY,
    "timeout": Attribute("HAS_TIMEOUT", "boolean", "`timeout` runs."),
    "unsquashfs": Attribute(
        "HAS_unsquashfs", "boolean", "`unsquashfs` runs, from `search_path` or `/usr/sbin`."
    ),
}


class Software(Probe[Settings, Memo]):
    """The usual commands, each entry of the config, and the module system are a target each."""

    name = "software"
    settings = Settings
    attributes = (*ATTRIBUTES, *FLAGS.values())
    derived = (mpi.MPI_READY,)
    is_light = True
    memo_is_a_cache = True

    def table(self, config: Config) -> Settings:
        table = super().table(config)
        if "restore_after" in table and table["restore_after"] is None:
            table["restore_after"] = config["agent"]["restore_after"]
        return table

    def target(self, table: Settings, name: str) -> Target[Settings]:
        target = super().target(table, name)
        if name == "unsquashfs" and not target.is_entry:  # where Apptainer looks too
            target.settings["search_path"] = [*table["search_path"], "/usr/sbin"]
        return target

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
        slow = [NUMPY] if settings["check_numpy"] else []
        return [*defaults, *settings["entries"], MODULE_SYSTEM, *slow]

    def shares_a_child(self, target: Target[Settings]) -> bool:
        return target.name != NUMPY

    def attributes_of(self, target: Target[Settings]) -> dict[str, Attribute]:
        if target.name in FLAGS and not target.is_entry:
            return {FLAGS[target.name].name: FLAGS[target.name]}
        templates = ATTRIBUTES if target.settings["module"] else ATTRIBUTES[:3]
        return filled(templates, "<NAME>", target.name.upper())

    def paths(self, target: Target[Settings]) -> list[str]:
        command = target.settings["command"] or ""
        return [command] if command.startswith("/") else target.settings["path"] or []

    def remedy(self, target: Target[Settings], has_hung: bool) -> str:
        return HUNG_MOUNT if has_hung else super().remedy(target, has_hung)

    def read(self, host: Host, target: Target[Settings], memo: Optional[Memo]) -> Reading:
        if target.name == MODULE_SYSTEM:
            return read_module_system(host)
        if target.name == NUMPY:
            return numpy.read(host, target, memo)
        found = captures.findings(host)
        if found and not target.is_entry and found.keys().isdisjoint(target.attributes()):
            return Reading(ABSENT, "it was not looked for when the node was captured")
        try:
            reading = Entry(host, target, command_of(target), memo).read()
        except OSError as error:
            reason = f"{error.filename or target.name}: {error.strerror}"
            reading = Reading(FAILED, reason, target.false_flags())
        return reading._replace(paths=reading.paths or self.paths(target))


def command_of(target: Target[Settings]) -> Optional[str]:
    is_described = target.settings["path"] is not None or target.settings["module"]
    default = None if is_described else DEFAULT_COMMANDS.get(target.name.lower())
    return target.settings["command"] or default


def read_module_system(host: Host) -> Reading:
    if script := modules.init_script(host):
        return Reading(OK, f"found {script}", {MODULES.name: True})
    reason = "neither Lmod nor Environment Modules is installed"
    return Reading(ABSENT, reason, {MODULES.name: False})


PROBE = Software()
