"""The merged config as TOML, with each value as it was written and the file that it came from."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from nodeagent.config import sources
from nodeagent.config.merge import folded
from nodeagent.config.schema import NAMED_VALUES, schema_for
from nodeagent.settings import Table


class Line(NamedTuple):
    """One key of the merged config."""

    key: str
    value: Any
    file: str


def merged(texts: dict[str, str]) -> dict[str, list[Line]]:
    """By table, of files that are known to be right."""
    tables: dict[str, dict[str, Line]] = {}
    titles: dict[str, str] = {}
    for file, text in texts.items():
        for title, table in tables_in(sources.parse(file, text)):
            titles[title.lower()] = title
            into = tables.setdefault(title.lower(), {})
            for written, value in table.items():
                key = written if title in NAMED_VALUES else folded(written)
                # The keys of an inline table add up over files too.
                parts = value.items() if isinstance(value, dict) else [("", value)]
                for part, each in parts:
                    full = f"{key}.{toml(part)}" if part else key
                    into[full if part else full.lower()] = Line(full, each, file)
    return {titles[title]: list(lines.values()) for title, lines in tables.items()}


def tables_in(document: Table) -> Iterator[tuple[str, Table]]:
    for written, table in document.items():
        name = folded(written)
        has_entries = name not in NAMED_VALUES and schema_for(name).entry_settings
        entries = {key: each for key, each in table.items() if has_entries and type(each) is dict}
        if len(table) > len(entries) or not table:
            yield name, {key: value for key, value in table.items() if key not in entries}
        yield from ((f"{name}.{key}", entry) for key, entry in entries.items())


def toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml(key)} = {toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
