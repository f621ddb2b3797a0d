"""Check one file's tables, and lay them over those of the files before it."""

from collections.abc import Iterable
from typing import Any, cast

from nodeagent.config.schema import NAMED_VALUES, TABLES
from nodeagent.model import BadInput
from nodeagent.probes.base import ProbeSettings
from nodeagent.settings import Check, Setting, Table, attribute_name
from nodeagent.text import shorten, show, suggestion

MAX_ENTRIES = 1000


def folded(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def quoted(value: Any) -> str:
    try:
        return show([value])[1:-1]
    except (ValueError, RecursionError):
        return "something too large to show"


class Merge:
    """One file's changes to the config, and to the record of where each key was set."""

    def __init__(self, config: dict[str, Table], file: str, origins: dict[str, str]) -> None:
        self.config, self.file, self.origins = config, file, origins

    def error(self, key: str, message: str) -> BadInput:
        return BadInput(f"{self.file}: {shorten(key)}: {message}")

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
        if TABLES[name].is_opt_in:
            into.setdefault("enabled", True)  # every opt-in table has this key
        settings, entry_settings = TABLES[name].settings, TABLES[name].entry_settings
        entries = {k: v for k, v in table.items() if entry_settings and isinstance(v, dict)}
        self.settings(name, {k: v for k, v in table.items() if k not in entries}, settings, into)
        if entries:
            self.entries(name, entries, cast(ProbeSettings, into)["entries"])

    def entries(self, name: str, entries: dict[str, Table], into: dict[str, Table]) -> None:
        known = {key.lower(): entry for key, entry in into.items()}
        for key in self.names(name, entries, into):
            entry = into[key] = known.get(key.lower(), {})
            self.settings(f"{name}.{key}", entries[key], TABLES[name].entry_settings, entry)
        if len(into) > MAX_ENTRIES:
            raise self.error(name, f"more than the limit of {MAX_ENTRIES} entries")

    def names(self, prefix: str, table: Table, into: Table) -> list[str]:
        """Check names. One that an earlier file has in any letter case is replaced."""
        self.refuse_repeats(prefix, table)
        earlier = {key.lower(): key for key in into}
        for key in table:
            if self.checked(f"{prefix}.{key}", attribute_name, key) != key:
                raise self.error(f"{prefix}.{key}", "the name has spaces around it")
            into.pop(earlier.get(key.lower(), key), None)
        return list(table)

    def settings(self, prefix: str, table: Table, known: dict[str, Setting], into: Table) -> None:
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
            raise self.error(key, f"expected {expected}; found {quoted(value)}") from None
        except RecursionError:
            raise self.error(key, "it is nested too deeply") from None
