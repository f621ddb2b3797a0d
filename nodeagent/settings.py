"""Kinds of setting, and the shape of a loaded config.

A table of the config is a TypedDict whose fields are annotated with a `Setting`, so one line gives
a setting its type, default, check and documentation. A check returns the value to use, or raises
ValueError with what it expects.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, NamedTuple, Optional, TypedDict, cast

from nodeagent.model import Values

Check = Callable[[Any], Any]
# A table as the loader sees it. All other code sees the TypedDict that declares it.
Table = dict[str, Any]
DEFAULT_USER = "nodeagent"
SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
SECONDS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
LONGEST = 366 * 86400


class Setting(NamedTuple):
    """The declaration of one key of a table."""

    default: Any  # as it is written in TOML; None where there is none
    check: Check
    help: str
    per_entry: bool = False  # is written in a [table.NAME] under the table, not in the table
    inherited: bool = False  # may be written in both


def entry(default: Any, check: Check, meaning: str) -> Setting:
    return Setting(default, check, meaning, per_entry=True)


@cache
def settings_of(table: type) -> dict[str, Setting]:
    fields = table.__annotations__.items()
    return {key: field.__metadata__[0] for key, field in fields if hasattr(field, "__metadata__")}


def defaults_of(table: type) -> Table:
    return {
        key: None if setting.default is None else setting.check(setting.default)
        for key, setting in settings_of(table).items()
    }


def duration(value: Any) -> float:
    """Seconds, from a number of them or from text such as "90s" or "1h 30m"."""
    text = str(value).strip().lower()
    if text.replace(".", "").isdigit():
        text += "s"
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?) *([a-z]+) *", text)
    units = [unit if unit in SECONDS else unit.removesuffix("s") for unit in parts[2::3]]
    if units and not any(parts[::3]) and all(unit in SECONDS for unit in units):
        seconds = sum(float(number) * SECONDS[unit] for number, unit in zip(parts[1::3], units))
        if seconds <= LONGEST:
            return seconds
    raise ValueError('a duration such as "30s", "5m" or "2h", of at most a year')


def period(value: Any) -> float:
    seconds = duration(value)
    if seconds < 0.1:
        raise ValueError('a duration of at least "0.1s"')
    return seconds


def boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false, without quotes")
    return value


def count(value: Any) -> int:
    if type(value) is not int or value < 0:
        raise ValueError("a whole number, 0 or more")
    return value


def positive(value: Any) -> int:
    if type(value) is not int or value < 1:
        raise ValueError("a whole number, 1 or more")
    return value


def matching(pattern: str, expected: str) -> Check:
    def check(value: Any) -> str:
        if not isinstance(value, str) or not re.fullmatch(pattern, value.strip(), re.ASCII):
            raise ValueError(expected)
        return value.strip()

    return check


def absolute_path(value: Any) -> str:
    if not (isinstance(value, str) and value.strip().startswith("/") and value.isprintable()):
        raise ValueError("an absolute path")
    return value.strip().rstrip("/") or "/"


def or_empty(check: Check) -> Check:
    return lambda value: "" if value == "" else check(value)


def list_of(check: Check, limit: int = 1000) -> Check:
    """One item may stand for a list of one."""

    def check_list(value: Any) -> list[Any]:
        items = value if isinstance(value, list) else [value]
        if len(items) > limit:
            raise ValueError(f"at most {limit} items")
        return list(dict.fromkeys(map(check, items)))

    return check_list


def arguments(value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(v, str) and "\0" not in v for v in value):
        raise ValueError("a list of strings")
    return value


def regular_expression(value: Any) -> str:
    try:
        return str(re.compile(value).pattern)
    except (re.error, TypeError, OverflowError) as error:
        raise ValueError(f"a regular expression in single quotes ({error})") from None


def address(value: Any) -> str:
    host, _, port = value.strip().rpartition(":") if isinstance(value, str) else ("", "", "")
    if not (host and port.isascii() and port.isdigit() and 0 < int(port) < 65536):
        raise ValueError('ADDRESS:PORT such as "127.0.0.1:10618" or "[::]:10618", or "" for none')
    return f"{host}:{port}"


attribute_name = matching(
    r"[A-Za-z]\w{0,254}", "a name of letters, digits and underscores that starts with a letter"
)
user_name = matching(r"\w[\w.@-]*", "a user's name")
node_name = matching(r"\w[\w.-]*", "a host name")


class AgentSettings(TypedDict):
    """The [agent] table."""

    interval: Annotated[
        float, Setting("5m", period, "Time between readings, unless a probe has its own.")
    ]
    timeout: Annotated[
        float, Setting("30s", period, "A reading's deadline, unless a probe has its own.")
    ]
    probe_user: Annotated[
        str,
        Setting(
            DEFAULT_USER,
            user_name,
            "Who probes and serves metrics. `nobody` stands in if the default does not exist.",
        ),
    ]
    restore_after: Annotated[
        float,
        Setting("5m", duration, "How long a lost capability must be back before it is advertised."),
    ]
    expire_after: Annotated[
        float,
        Setting("5m", period, "How long the agent may be down before its claims are withdrawn."),
    ]


class GateSettings(TypedDict):
    """The [gate] table."""

    enabled: Annotated[
        bool,
        Setting(
            False, boolean, "Whether to check each job as it starts. Writing the table turns it on."
        ),
    ]


class User(TypedDict):
    """The account that children switch to."""

    name: str
    uid: int
    gid: int
    groups: list[int]


class Loaded(TypedDict):
    """What the loader found out besides the settings."""

    files: list[str]
    digest: int  # of the files' text
    fingerprint: str  # of the settings that they come to
    origins: dict[str, str]  # for each dotted key, the file that last set it
    user: Optional[User]  # None unless the agent is root


class Config(TypedDict):
    """The checked settings. Other tables, such as each probe's, are typed by their owners."""

    agent: AgentSettings
    gate: GateSettings
    attributes: Values
    expressions: Values
    loaded: Loaded


def table_in(config: Config, name: str) -> Table:
    return cast(dict[str, Table], config)[name]
