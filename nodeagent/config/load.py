"""TOML files and drop-ins to checked settings, as plain data that a child can hand over."""

import json
import os
from binascii import crc32
from collections.abc import Callable, Iterator
from typing import Optional, cast

from nodeagent.advert import catalog, health
from nodeagent.config import sources
from nodeagent.config.merge import Merge
from nodeagent.config.schema import NAMED_VALUES, TABLES, schema_for
from nodeagent.model import BadInput
from nodeagent.probes import probes_of
from nodeagent.settings import DEFAULT_USER, Config, Loaded, Table, User, defaults_of
from nodeagent.system import users
from nodeagent.system.host import Host


class BadConfig(BadInput):
    """All that is wrong with a config. Its text is the first, to fit on a line of `status`."""

    def __init__(self, messages: list[str]) -> None:
        self.messages = list(dict.fromkeys(messages))
        more = len(self.messages) - 1
        rest = f" (`nodeagent check-config` shows {more} more)" if more else ""
        super().__init__(messages[0] + rest)


def load(path: Optional[str], host: Optional[Host] = None) -> Config:
    return build(sources.read_all(path, host), find_user)


def build(texts: dict[str, str], look_up: Callable[[str], Optional[User]]) -> Config:
    config, messages = merge(texts)
    if messages:
        raise BadConfig(messages)
    try:
        config["loaded"]["user"] = look_up(config["agent"]["probe_user"])
    except BadInput as problem:
        raise type(problem)(located(config, "agent.probe_user", problem)) from None
    return config


def merge(texts: dict[str, str]) -> tuple[Config, list[str]]:
    """The config without what is wrong in it, and a message for each such thing."""
    tables: dict[str, Table] = {name: {} for name in (*TABLES, *NAMED_VALUES)}
    loaded = Loaded(files=list(texts), digest=0, fingerprint="", origins={}, user=None)
    merging, is_whole = Merge(tables, loaded), True
    for file, text in texts.items():
        loaded["digest"] = crc32(text.encode(), loaded["digest"])
        try:
            merging.add(file, sources.parse(file, text))
        except BadInput as problem:
            merging.messages.append(str(problem))
            is_whole = False
    loaded["fingerprint"] = f"{crc32(json.dumps(tables, sort_keys=True).encode()):08x}"
    config = with_defaults(tables)
    config["loaded"] = loaded
    # What a broken file or table would have set is not known, so it cannot be called missing.
    misfits = [(k, why) for k, why in errors(config) if is_whole and not merging.is_broken(k)]
    return config, merging.messages + [located(config, key, why) for key, why in misfits]


def located(config: Config, key: str, message: object) -> str:
    origins = config["loaded"]["origins"]
    file = origins.get(key) or origins.get(key.rpartition(".")[0], "defaults")
    return f"{file}: {key}: {message}"


def with_defaults(tables: dict[str, Table]) -> Config:
    for name in tables.keys() - NAMED_VALUES.keys():
        tables[name] = {**defaults_of(schema_for(name).record), **tables[name]}
    config = cast(Config, tables)
    health.table(config).setdefault("entries", {})
    for probe in probes_of(config):
        table = probe.table(config)
        table.setdefault("entries", {})
        table["interval"] = table["interval"] or config["agent"]["interval"]
        table["timeout"] = table["timeout"] or config["agent"]["timeout"]
    return config


def errors(config: Config) -> Iterator[tuple[str, str]]:
    """Keys that are right by themselves and do not fit with others, each with the reason."""
    for probe in probes_of(config):
        for key, message in probe.config_errors(probe.table(config)):
            yield f"{probe.name}.{key}".rstrip("."), message
    yield from catalog.conflicts(config)
    for name, entry in health.table(config)["entries"].items():
        if "require" not in entry:
            yield f"health.{name}", "expected require"
    if health.is_configured(config):
        from nodeagent.config import rules

        rules.spell_out_bare_names(config)
        yield from rules.errors(config)


def find_user(name: str) -> Optional[User]:
    """The account for children. None unless we are root, since no one else can switch."""
    return ordinary_user(name) if os.geteuid() == 0 else None


def ordinary_user(name: str) -> User:
    try:
        user = users.look_up(name)
    except users.UnknownUser:
        if name != DEFAULT_USER:
            raise
        return ordinary_user("nobody")
    if user["uid"] == 0:
        raise BadInput("expected an ordinary user: what works for root may not work for a job")
    return user
