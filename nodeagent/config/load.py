"""TOML files and drop-ins to checked settings, as plain data that a child can hand over."""

import os
from binascii import crc32
from collections.abc import Callable, Iterator
from typing import Optional, cast

from nodeagent.advert import catalog
from nodeagent.config import sources
from nodeagent.config.merge import Merge
from nodeagent.config.schema import NAMED_VALUES, TABLES
from nodeagent.model import BadInput
from nodeagent.probes import PROBES
from nodeagent.settings import DEFAULT_USER, Config, Table, User, defaults_of
from nodeagent.system import users
from nodeagent.system.host import Host


def load(path: Optional[str], host: Optional[Host] = None) -> Config:
    return build(sources.read_all(path, host), find_user)


def build(texts: dict[str, str], look_up: Callable[[str], Optional[User]]) -> Config:
    tables: dict[str, Table] = {name: {} for name in (*TABLES, *NAMED_VALUES)}
    config = cast(Config, tables)
    for probe in PROBES:
        probe.table(config)["entries"] = {}
    origins: dict[str, str] = {}
    digest = 0
    for file, text in texts.items():
        digest = crc32(text.encode(), digest)
        for name, table in sources.parse(file, text).items():
            Merge(tables, file, origins).table(name, table)
    fill_defaults(tables, config)

    def located(key: str, message: object) -> str:
        return f"{origins.get(key, 'defaults')}: {key}: {message}"

    for key, message in errors(config):
        raise BadInput(located(key, message))
    try:
        user = look_up(config["agent"]["probe_user"])
    except BadInput as problem:
        raise type(problem)(located("agent.probe_user", problem)) from None
    config["loaded"] = {"files": list(texts), "digest": digest, "origins": origins, "user": user}
    return config


def fill_defaults(tables: dict[str, Table], config: Config) -> None:
    for name, schema in TABLES.items():
        tables[name] = {**defaults_of(schema.record), **tables[name]}
    for probe in PROBES:
        table = probe.table(config)
        table["interval"] = table["interval"] or config["agent"]["interval"]
        table["timeout"] = table["timeout"] or config["agent"]["timeout"]


def errors(config: Config) -> Iterator[tuple[str, str]]:
    """Keys that are right by themselves and do not fit with others, each with the reason."""
    for probe in PROBES:
        for key, message in probe.config_errors(probe.table(config)):
            yield f"{probe.name}.{key}", message
    yield from catalog.conflicts(config)


def find_user(name: str) -> Optional[User]:
    """The account for children. None unless we are root, since no one else can switch."""
    if os.geteuid() != 0:
        return None
    try:
        user = users.look_up(name)
    except users.UnknownUser:
        if name != DEFAULT_USER:
            raise
        return find_user("nobody")
    if user["uid"] == 0:
        raise BadInput("expected an ordinary user: what works for root may not work for a job")
    return user
