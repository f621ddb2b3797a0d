"""TOML files and drop-ins to checked settings, as plain data that a child can hand over."""

import os
import pwd
import sys
from binascii import crc32
from collections.abc import Iterable
from typing import Any, Optional

from nodeagent.advert import catalog
from nodeagent.config.schema import DEFAULT_USER, NAMED_VALUES, OPT_IN, SCHEDULE, TABLES
from nodeagent.model import BadInput, Config, Settings
from nodeagent.probes import PROBES
from nodeagent.settings import Check, Setting, attribute_name
from nodeagent.system.host import NOT_THERE, Host
from nodeagent.text import show, suggestion

DEFAULT_FILE = "/etc/nodeagent/nodeagent.toml"
MAX_FILE_BYTES = 1 << 20
MAX_ENTRIES = 1000


def load(path: Optional[str], host: Optional[Host] = None) -> Config:
    config: Config = {name: {"entries": {}} for name in TABLES}
    config.update({name: {} for name in NAMED_VALUES})
    origins: dict[str, str] = {}  # the file that last set a key
    files, digest = find_files(path, host or Host()), 0
    for file in files:
        text = read(file)
        digest = crc32(text.encode(), digest)
        for name, table in parse(file, text).items():
            Merge(config, file, origins).table(name, table)

    def error(key: str, message: str) -> BadInput:
        return BadInput(f"{origins.get(key, 'defaults')}: {key}: {message}")

    for probe in PROBES:
        for name, entry in config[probe.name]["entries"].items():
            try:
                probe.check_entry(name, entry)
            except ValueError as expected:
                raise error(f"{probe.name}.{name}", f"expected {expected}") from None
    fill_defaults(config)
    for key, message in catalog.conflicts(config):
        raise error(key, message)
    try:
        user = find_user(config["agent"]["probe_user"])
    except ValueError as complaint:
        raise error("agent.probe_user", str(complaint)) from None
    config["loaded"] = {"files": files, "digest": digest, "origins": origins, "user": user}
    return config


def find_files(path: Optional[str], host: Host) -> list[str]:
    main = os.path.abspath(path) if path else host.locate(DEFAULT_FILE)
    folder = os.path.join(os.path.dirname(main), "conf.d")
    try:
        names = sorted(os.listdir(folder))
    except NOT_THERE:
        names = []
    except OSError as error:
        raise BadInput(f"{folder}: {error.strerror}") from None
    drop_ins = [f"{folder}/{n}" for n in names if n.lower().endswith(".toml") and n[0] != "."]
    return [main, *drop_ins] if path or os.path.lexists(main) else drop_ins


def read(file: str) -> str:
    try:
        with open(file, "rb") as source:
            data = source.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise BadInput(f"{file}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return data.decode().removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise BadInput(f"{file}: line {line} is not UTF-8; save the file as UTF-8") from None


def parse(file: str, text: str) -> dict[str, Any]:
    if not any(line.strip()[:1] not in ("", "#") for line in text.splitlines()):
        return {}  # the file that packages ship; the parser takes longer to load than all probes
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        number = str(error).rpartition("at line ")[2].partition(",")[0]
        line = text.split("\n")[int(number) - 1].strip(" \t") if number.isdigit() else ""
        hint = "; text needs straight quotes, and true and false are lower case"
        hint *= str(error).startswith(("Invalid value", "Expected newline"))
        hint = "; replace its no-break space with a plain one" if "\xa0" in line else hint
        raise BadInput(f"{file}: {error}{f' in {show(line)}' if line else ''}{hint}") from None


def folded(key: str) -> str:
    return key.strip().lower().replace("-", "_")


class Merge:
    """Checks one file's tables and lays them over those of the files before it."""

    def __init__(self, config: Config, file: str, origins: dict[str, str]) -> None:
        self.config, self.file, self.origins = config, file, origins

    def error(self, key: str, message: str) -> BadInput:
        return BadInput(f"{self.file}: {key}: {message}")

    def table(self, written: str, table: Any) -> None:
        name = folded(written)
        if name not in self.config:
            homes = [f"[{each}]" for each in TABLES if name in TABLES[each].settings]
            hint = f"; it belongs under {homes[0]}" if homes else suggestion(name, self.config)
            raise self.error(written, f"unknown table{hint}")
        if not isinstance(table, dict):
            raise self.error(written, f"expected a table, written [{name}]")
        into, self.origins[name] = self.config[name], self.file
        if name in NAMED_VALUES:
            for key in self.names(name, table, into):
                into[key] = self.checked(f"{name}.{key}", NAMED_VALUES[name], table[key])
            return
        if name in OPT_IN:
            into.setdefault("enabled", True)
        settings, entry_settings = TABLES[name]
        entries = {k: v for k, v in table.items() if entry_settings and isinstance(v, dict)}
        self.settings(name, {k: v for k, v in table.items() if k not in entries}, settings, into)
        known = {key.lower(): entry for key, entry in into["entries"].items()}
        for key in self.names(name, entries, into["entries"]):
            entry = into["entries"][key] = known.get(key.lower(), {})
            self.settings(f"{name}.{key}", entries[key], entry_settings, entry)
        if len(into["entries"]) > MAX_ENTRIES:
            raise self.error(name, f"more than the limit of {MAX_ENTRIES} entries")

    def names(self, prefix: str, table: Settings, into: Settings) -> list[str]:
        """Check names. One that an earlier file has in any letter case is replaced."""
        self.refuse_repeats(prefix, table)
        earlier = {key.lower(): key for key in into}
        for key in table:
            if self.checked(f"{prefix}.{key}", attribute_name, key) != key:
                raise self.error(f"{prefix}.{key}", "the name has spaces around it")
            into.pop(earlier.get(key.lower(), key), None)
        return list(table)

    def settings(
        self, prefix: str, table: Settings, known: dict[str, Setting], into: Settings
    ) -> None:
        self.refuse_repeats(prefix, table)
        for written, value in table.items():
            key = folded(written)
            if key not in known:
                hint = suggestion(key, known) or f"; known are {', '.join(known)}"
                raise self.error(f"{prefix}.{written}", f"unknown setting{hint}")
            value = self.checked(f"{prefix}.{key}", known[key].check, value)
            into[key] = {**into.get(key, {}), **value} if isinstance(value, dict) else value

    def refuse_repeats(self, prefix: str, keys: Iterable[str]) -> None:
        seen: dict[str, str] = {}
        for key in keys:
            if seen.setdefault(folded(key), key) != key:
                raise self.error(f"{prefix}.{key}", f"the same name as {seen[folded(key)]}")

    def checked(self, key: str, check: Check, value: Any) -> Any:
        self.origins[key] = self.file
        try:
            return check(value)
        except ValueError as expected:
            raise self.error(key, f"expected {expected}; found {show([value])[1:-1]}") from None


def fill_defaults(config: Config) -> None:
    for name, table in TABLES.items():
        for key, setting in table.settings.items():
            if setting is SCHEDULE.get(key) and setting.default is None:
                default = config["agent"][key]
            else:
                default = None if setting.default is None else setting.check(setting.default)
            config[name].setdefault(key, default)


def find_user(name: str) -> Optional[Settings]:
    """Whom children become. Only root can become anyone."""
    if os.geteuid() != 0:
        return None
    try:
        user = pwd.getpwnam(name)
    except KeyError:
        if name != DEFAULT_USER:
            raise ValueError(f"there is no user {name}") from None
        return find_user("nobody")
    if user.pw_uid == 0:
        raise ValueError("expected an ordinary user: what works for root may not work for a job")
    groups = os.getgrouplist(name, user.pw_gid)
    return {"name": name, "uid": user.pw_uid, "gid": user.pw_gid, "groups": groups}
