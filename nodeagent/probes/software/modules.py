"""Lmod and Environment Modules. A module is looked up by name; no tree is walked or evaluated."""

import re
from typing import NamedTuple, Optional

from nodeagent.system.host import Host, natural_order

INIT_SCRIPTS = (
    "/usr/share/lmod/lmod/init/sh",
    "/usr/share/Modules/init/sh",
    "/usr/share/modules/init/sh",
    "/usr/local/Modules/init/sh",
    "/usr/local/lmod/lmod/init/sh",
    "/opt/apps/lmod/lmod/init/sh",
    "/opt/ohpc/admin/lmod/lmod/init/sh",
    "/opt/cray/pe/lmod/lmod/init/sh",
)
# A service has no MODULEPATH. These files are where the profile scripts get theirs.
PATH_FILES = (
    "/etc/lmod/.modulespath",
    "/etc/lmod/modulespath",
    "/etc/environment-modules/modulespath",
    "/etc/environment-modules/initrc",
    "/usr/share/Modules/init/.modulespath",
)
USUAL_FOLDERS = (
    "/etc/modulefiles",
    "/usr/share/modulefiles",
    "/usr/share/Modules/modulefiles",
    "/usr/share/modules/modulefiles",
    "/opt/ohpc/pub/modulefiles",
)


class Module(NamedTuple):
    """A modulefile."""

    name: str  # in full, as `module load` takes it
    file: str


def init_script(host: Host) -> Optional[str]:
    return next(filter(host.stat, INIT_SCRIPTS), None)


def folders(host: Host, configured: Optional[list[str]]) -> list[str]:
    patterns = configured
    if patterns is None:
        patterns = []
        for line in "\n".join(map(host.text, PATH_FILES)).splitlines():
            words = re.split(r"[\s:{}]+", line.partition("#")[0].strip())
            if words[0].startswith("/") or words[:2] == ["module", "use"]:
                patterns += [word for word in words if word.startswith("/")]
        patterns += USUAL_FOLDERS
    return [folder for pattern in patterns for folder in host.glob(pattern)]


def find(host: Host, search: list[str], name: str) -> Optional[Module]:
    """Of several versions, the one marked default, or else the highest."""
    return next(filter(None, (_find_below(host, folder, name, 3) for folder in search)), None)


def _find_below(host: Host, folder: str, name: str, depth: int) -> Optional[Module]:
    path = f"{folder}/{name}"
    if host.stat(f"{path}.lua") and host.touch(f"{path}.lua"):
        return Module(name, f"{path}.lua")
    if not host.is_folder(path):
        return Module(name, path) if host.stat(path) and host.read(path, 8) == "#%Module" else None
    versions = {entry.removesuffix(".lua") for entry in host.entries(path) if _is_visible(entry)}
    default = _default_version(host, path)
    for version in sorted(versions, key=lambda v: (v == default, natural_order(v)), reverse=True):
        if depth and (found := _find_below(host, folder, f"{name}/{version}", depth - 1)):
            return found
    return None


def _is_visible(entry: str) -> bool:
    return entry != "default" and not entry.startswith((".", "#", "__")) and entry[-1] != "~"


def _default_version(host: Host, path: str) -> str:
    if host.stat(f"{path}/default"):
        return host.resolve(f"{path}/default").rpartition("/")[2].removesuffix(".lua")
    rules = "\n".join(
        host.text(f"{path}/{rc}") for rc in (".version", ".modulerc", ".modulerc.lua")
    )
    marked = re.search(
        r'(?m)^\s*(?:set\s+ModulesVersion\s+"?([^\s"]+)'
        r'|module[-_]version\W+(?:\S*/)?([^\s"/]+)\W+default)',
        rules,
    )
    return marked[1] or marked[2] if marked else ""
