"""Lmod and Environment Modules. Which module a name means is asked of `module load` itself."""

import os
from collections.abc import Iterator
from typing import NamedTuple, Optional

from nodeagent.system import programs
from nodeagent.system.host import Host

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
# A site's rules and its MODULEPATH come from the files in these folders, or in these variables.
SETUP_FOLDERS = ("/etc/profile.d", "/etc/lmod", "/etc/environment-modules")
SETUP_VARIABLES = ("LMOD_CMD", "LMOD_MODULERCFILE", "LMOD_RC", "MODULES_CMD", "MODULERCFILE")
NOT_AVAILABLE = 3

# For a login shell, with the module, further trees and an init script as its arguments. It prints
# its environment before and after the load. Profiles and modules may print too, hence the marks.
LOAD = rf"""
name=$1 trees=$2 init=$3
set --
export USER="${{USER:-$(id -un)}}"
type module >/dev/null 2>&1 || [ -z "$init" ] || . "$init"
type module >/dev/null 2>&1 || {{ echo 'there is no module command' >&2; exit {NOT_AVAILABLE}; }}
[ -z "$trees" ] || export MODULEPATH="$trees${{MODULEPATH:+:$MODULEPATH}}"
show() {{ printf '\0=begin\0'; /usr/bin/env -0; printf '=end\0'; }}
show
if module load "$name"; then show; exit 0; fi
module is-avail "$name" >/dev/null 2>&1 || exit {NOT_AVAILABLE}
exit 1
"""


class Module(NamedTuple):
    """What came of a `module load`."""

    name: str  # in full; "" if it was not loaded
    complaint: str
    is_available: bool  # the module system knows the name, whether or not it loads
    before: dict[str, str]  # the environment
    after: dict[str, str]

    @property
    def files(self) -> list[str]:
        """The modulefiles that are loaded."""
        return [path for path in listed(self.after, "_LMFILES_") if path.startswith("/")]

    @property
    def folders(self) -> list[str]:
        """Those that it added to PATH. All of PATH if it added none: it may be loaded at login."""
        path = [each.rstrip("/") for each in listed(self.after, "PATH") if each.startswith("/")]
        had = {each.rstrip("/") for each in listed(self.before, "PATH")}
        return [each for each in path if each not in had] or path

    @property
    def setup(self) -> list[str]:
        """The trees that were searched, and the module system's own files."""
        variables = ("MODULEPATH", *SETUP_VARIABLES)
        return [path for each in variables for path in listed(self.after or self.before, each)]


def listed(environment: dict[str, str], variable: str) -> list[str]:
    return [each for each in environment.get(variable, "").split(":") if each]


def init_script(host: Host) -> Optional[str]:
    return next(filter(host.stat, INIT_SCRIPTS), None)


def folders(host: Host, configured: Optional[list[str]]) -> list[str]:
    return [folder for pattern in configured or () for folder in host.glob(pattern)]


def load(host: Host, trees: list[str], name: str, timeout: float = float("inf")) -> Module:
    """As a job would that starts with `#!/bin/bash -l`. The trees go before its MODULEPATH."""
    argv = ["/bin/bash", "-lc", LOAD, "bash", name, ":".join(trees), init_script(host) or ""]
    result = programs.run(argv, {"HOME": "/"}, limit=4 << 20, timeout=timeout)
    shown = [each.partition("=end\0")[0] for each in result.out.split("\0=begin\0")[1:]]
    before, after = (
        dict(line.partition("=")[::2] for line in text.split("\0") if line)
        for text in [*shown, "", ""][:2]
    )
    loaded = loaded_as(name, listed(before, "LOADEDMODULES"), listed(after, "LOADEDMODULES"))
    complaint = result.cut_short or " ".join(result.err.split())[:300] or "nothing was loaded"
    return Module(loaded, complaint, result.code != NOT_AVAILABLE, before, after)


def find(host: Host, trees: list[str], name: str) -> Optional[Module]:
    """The module, if one of that name loads."""
    module = load(host, trees, name, timeout=20) if trees else None
    return module if module and module.name else None


def loaded_as(name: str, before: list[str], after: list[str]) -> str:
    """Which of the loaded modules was asked for. What a module needs is loaded before it."""

    def likeness(module: str) -> tuple[bool, bool, bool]:
        is_of_its_family = module.partition("/")[0] == name.partition("/")[0]
        return f"{module}/".startswith(f"{name}/"), module not in before, is_of_its_family

    return max((each for each in reversed(after) if any(likeness(each))), key=likeness, default="")


def files_behind(name: str, setup: list[str], loaded: list[str]) -> Iterator[str]:
    """The files whose change can alter what a load does. No tree is walked below its top."""
    host, parts = Host(), name.split("/")
    on_the_way = ["/".join(parts[:end]) for end in range(1, len(parts) + 1)]
    opened = {*SETUP_FOLDERS, *map(os.path.dirname, loaded)}
    opened.update(f"{tree}/{folder}" for tree in setup for folder in on_the_way)
    if not loaded:  # what it lacks may turn up under any name
        opened.update(setup)
    yield from setup
    yield from (f"{tree}/{rules}" for tree in setup for rules in (".modulerc", ".modulerc.lua"))
    for folder in sorted(opened):
        yield folder
        yield from (f"{folder}/{entry}" for entry in host.entries(folder))
