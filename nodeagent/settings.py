"""Kinds of setting. Each check returns the value to use, or raises ValueError(what it expects)."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

Check = Callable[[Any], Any]
SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
SECONDS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
LONGEST = 366 * 86400


class Setting(NamedTuple):
    default: Any  # as it is written in TOML; None where there is none
    check: Check
    help: str


def duration(value: Any) -> float:
    """Seconds, from a number of them or from text such as "90s" or "1h 30m"."""
    text = str(value).strip().lower()
    text += "s" * text.replace(".", "").isdigit()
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


def address(value: Any) -> str:
    host, _, port = value.strip().rpartition(":") if isinstance(value, str) else ("", "", "")
    if not (host and port.isascii() and port.isdigit() and 0 < int(port) < 65536):
        raise ValueError('ADDRESS:PORT such as "127.0.0.1:10618" or "[::]:10618", or "" for none')
    return f"{host}:{port}"


attribute_name = matching(
    r"[A-Za-z]\w{0,254}", "a name of letters, digits and underscores that starts with a letter"
)
