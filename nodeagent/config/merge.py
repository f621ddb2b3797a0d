"""Check each file's tables, and lay them over those of the files before it."""

from collections.abc import Iterable
from typing import Any, Optional, cast

from nodeagent.config.schema import NAMED_VALUES, TABLES, schema_for
from nodeagent.model import BadInput
from nodeagent.probes import CHECKS
from nodeagent.probes.base import ProbeSettings
from nodeagent.settings import Check, Loaded, Setting, Table, attribute_name
from nodeagent.text import shorten, show, suggestion

MAX_ENTRIES = 1000
MAX_ERRORS = 100


def folded(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def quoted(value: Any) -> str:
    try:
        return show([value])[1:-1]
    except (ValueError, RecursionError):
        return "something too large to show"


class Merge:
    """Builds the tables, and the record of where each key was set. A bad key is left out."""

    def __init__(self, config: dict[str, Table], loaded: Loaded) -> None:
        self.config, self.loaded, self.file = config, loaded, ""
        self.messages: list[str] = []
        self._bad_keys: list[str] = []

    def add(self, file: str, tables: Table) -> None:
        self.file = file
        for name, table in tables.items():
            self.table(name, table)

    def is_broken(self, table: str) -> bool:
        return any(key.lower().startswith(f"{table.lower()}.") for key in self._bad_keys)

    def error(self, key: str, message: str) -> None:
        if len(self.messages) >= MAX_ERRORS:
            raise BadInput(f"{self.file}: not read further after {MAX_ERRORS} errors")
        self._bad_keys.append(key)
        self.messages.append(f"{self.file}: {shorten(key)}: {message}")

    def table(self, written: str, table: Any) -> None:
        name = folded(written)
        if name not in self.config and name not in CHECKS:
            homes = [f"[{each}]" for each in TABLES if name in TABLES[each].settings]
            hint = suggestion(name, [*self.config, *CHECKS])
            hint = f"; it belongs under {homes[0]}" if homes else hint
            return self.error(written, f"unknown table{hint}")
        if not isinstance(table, dict):
            return self.error(written, f"expected a table, written [{name}]")
        into, self.loaded["origins"][name] = self.config.setdefault(name, {}), self.file
        if name in NAMED_VALUES:
            for key in self.names(name, table, into):
                value = self.checked(f"{name}.{key}", NAMED_VALUES[name], table[key])
                into.update({} if value is None else {key: value})
            return None
        schema = schema_for(name)
        if schema.is_opt_in:
            into.setdefault("enabled", True)  # every opt-in table has this key
        entries = {k: v for k, v in table.items() if schema.entry_settings and isinstance(v, dict)}
        for key in (key for key in table if key not in entries):
            if folded(key) in schema.entry_settings.keys() - schema.settings.keys():
                return self.error(f"{name}.{key}", f"it needs a name, as in [{name}.NAME]")
        own = {key: value for key, value in table.items() if key not in entries}
        self.settings(name, own, schema.settings, into)
        if entries:
            self.entries(name, entries, cast(ProbeSettings, into).setdefault("entries", {}))
        return None

    def entries(self, name: str, entries: dict[str, Table], into: dict[str, Table]) -> None:
        known = {key.lower(): entry for key, entry in into.items()}
        for key in self.names(name, entries, into):
            entry = into[key] = known.get(key.lower(), {})
            self.loaded["origins"][f"{name}.{key}"] = self.file
            self.settings(f"{name}.{key}", entries[key], schema_for(name).entry_settings, entry)
            if len(into) > MAX_ENTRIES:
                raise BadInput(f"{self.file}: {name}: more than the limit of {MAX_ENTRIES} entries")

    def names(self, prefix: str, table: Table, into: Table) -> list[str]:
        """The names that are right. One that an earlier file has in any letter case is replaced."""
        earlier, right = {key.lower(): key for key in into}, []
        for key in self.without_repeats(prefix, table):
            name = self.attempt(f"{prefix}.{key}", attribute_name, key)
            if name == key:
                into.pop(earlier.get(key.lower(), key), None)
                right.append(key)
            elif name:
                self.error(f"{prefix}.{key}", "the name has spaces around it")
        return right

    def settings(self, prefix: str, table: Table, known: dict[str, Setting], into: Table) -> None:
        for written in self.without_repeats(prefix, table):
            key = folded(written)
            if key not in known:
                hint = suggestion(key, known) or f"; known are {', '.join(known)}"
                self.error(f"{prefix}.{written}", f"unknown setting{hint}")
                continue
            value = self.checked(f"{prefix}.{key}", known[key].check, table[written])
            if value is not None:
                into[key] = {**into.get(key, {}), **value} if isinstance(value, dict) else value

    def without_repeats(self, prefix: str, keys: Iterable[str]) -> list[str]:
        seen: dict[str, str] = {}
        for key in keys:
            if seen.setdefault(folded(key), key) != key:
                self.error(f"{prefix}.{key}", f"the same name as {seen[folded(key)]}")
        return list(seen.values())

    def checked(self, key: str, check: Check, value: Any) -> Optional[Any]:
        self.loaded["origins"][key] = self.file
        return self.attempt(key, check, value)

    def attempt(self, key: str, check: Check, value: Any) -> Optional[Any]:
        try:
            return check(value)
        except ValueError as expected:
            self.error(key, f"expected {expected}; found {quoted(value)}")
        except RecursionError:
            self.error(key, "it is nested too deeply")
        return None
