"""A site's own programs, which print `NAME = literal` lines as they would for STARTD_CRON."""

import os
import re
import stat
from collections.abc import Iterator
from typing import Annotated, Any

from nodeagent.htcondor import classad
from nodeagent.model import ABSENT, FAILED, OK, REMARK, Attribute, Found, Reading
from nodeagent.probes.base import Probe, ProbeSettings, Target
from nodeagent.settings import Setting, arguments, attribute_name, list_of
from nodeagent.system import programs
from nodeagent.system.host import Host
from nodeagent.text import shorten

PROVIDED = Attribute("<NAME>", "any", "Set by a site probe that lists it in `provides`.", REMARK)
INTERPRETERS = r"(ba|da|z|k|t?c)?sh|(python|perl|ruby|php|lua|tclsh)[\d.]*|env|timeout|nice"


def command(value: Any) -> list[str]:
    if not isinstance(value, list) or not arguments(value) or not value[0].startswith("/"):
        raise ValueError('a list that starts with an absolute path, such as ["/opt/check", "-q"]')
    return value


class Settings(ProbeSettings):
    """A [site_probe.NAME] table."""

    command: Annotated[
        list[str],
        Setting(None, command, "The program and its arguments; no shell is run.", per_entry=True),
    ]
    provides: Annotated[
        list[str],
        Setting(
            None, list_of(attribute_name, 200), "The attributes that it may set.", per_entry=True
        ),
    ]


class SiteProbe(Probe[Settings, None]):
    """Each entry is a program, which may set only the attributes that it lists."""

    name = "site_probe"
    settings = Settings
    attributes = (PROVIDED,)
    is_private = True

    def config_errors(self, settings: Settings) -> Iterator[tuple[str, str]]:
        for name in settings["entries"]:
            entry = self.target(settings, name).settings
            if not (entry["command"] and entry["provides"]):
                yield name, "expected both command and provides"

    def target_names(self, settings: Settings) -> list[str]:
        return list(settings["entries"])

    def attributes_of(self, target: Target[Settings]) -> dict[str, Attribute]:
        return dict.fromkeys(target.settings["provides"] or (), PROVIDED)

    def read(self, host: Host, target: Target[Settings], memo: None) -> Reading:
        argv = target.settings["command"]
        return run(host, argv, target.settings["provides"])._replace(paths=argv[:1])


def run(host: Host, argv: list[str], provides: list[str]) -> Reading:
    nothing: Found = dict.fromkeys(provides)
    if not host.live:
        return Reading(ABSENT, "no program is run on a captured node", nothing)
    try:
        for path in code_files(host, argv):
            if doubt := who_else_can_change(host, path):
                return Reading(FAILED, f"refused to run {path}: {doubt}", nothing)
        result = programs.run(argv, {"PATH": programs.SYSTEM_PATH}, limit=256 * 1024)
    except OSError as error:
        reason = f"cannot run {error.filename or argv[0]}: {error.strerror}"
        return Reading(FAILED, reason, nothing)

    values, ignored = parse(result.out, provides)
    if result.code or result.cut_short:
        # A script that fails may still say what is wrong, but it vouches for nothing.
        denied = {name: False for name, value in values.items() if value is False}
        reason = f"{argv[0]} failed: {result._replace(out='').complaint()}"
        return Reading(FAILED, reason, {**nothing, **denied})
    why = {name: f"{argv[0]} printed no value for it" for name in nothing if name not in values}
    status, reason = (
        (FAILED, f"ignored {'; '.join(ignored[:3])}") if ignored else (OK, f"from {argv[0]}")
    )
    return Reading(status, reason, {**nothing, **values}, why)


def parse(output: str, provides: list[str]) -> tuple[Found, list[str]]:
    declared = {name.lower(): name for name in provides}
    values: Found = {}
    ignored = []
    for line in map(str.strip, output.removeprefix("\ufeff").split("\n")):
        if not line or line.startswith(("#", "-")):  # a dash ends a STARTD_CRON record
            continue
        name, _, text = map(str.strip, line.partition("="))
        try:
            if name.lower() not in declared:
                raise ValueError("it is not in `provides`")
            values[declared[name.lower()]] = classad.parse(text)
        except ValueError as error:
            ignored.append(f"{shorten(name, 60)}: {error}")
    return values, ignored


def code_files(host: Host, argv: list[str]) -> list[str]:
    """The program, the interpreter that it names, and the script that an interpreter is given."""
    files = [argv[0]]
    if re.fullmatch(INTERPRETERS, os.path.basename(argv[0])):
        files += [arg for arg in argv[1:] if arg.startswith("/") and host.stat(arg)][:1]
    try:
        return files + re.findall(r"\A#![ \t]*(/\S+)", host.read(argv[0], 256))
    except PermissionError:  # a script has to be readable to run, so this is a binary
        return files


def who_else_can_change(host: Host, path: str) -> str:
    for step, link in host.steps(path):
        found = os.lstat(step)
        if found.st_uid not in (0, OWN_USER):
            return f"{step} belongs to user {found.st_uid}, not to root"
        # In a sticky folder nobody can replace what root owns.
        is_sticky = stat.S_ISDIR(found.st_mode) and found.st_mode & stat.S_ISVTX
        if found.st_mode & 0o022 and not (link or is_sticky):
            return f"{step} is writable by others than its owner"
    return ""


# Whoever starts the agent is trusted. It is read here, before any child drops root.
OWN_USER = os.geteuid()

PROBE = SiteProbe()
