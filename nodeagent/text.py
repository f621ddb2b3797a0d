"""Text for people: safe on a terminal and in the journal."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Optional

from nodeagent.model import Value


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def shorten(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def one_line(text: str) -> str:
    """Fit to be advertised: under HTCondor 25 a backslash at the end stops every job."""
    return shorten(printable(text), 500).rstrip("\\")


def show(value: Optional[Value]) -> str:
    if value is None:
        return "undefined"
    if isinstance(value, dict):
        return shorten(value["expression"])
    return shorten(json.dumps(value, ensure_ascii=False, default=str))


def label(key: str) -> str:
    """A target, as people read it."""
    return key.replace(":", " ", 1).strip()


def span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f}{unit}"
    return f"{seconds:.0f}s" if seconds >= 10 else f"{max(seconds, 0):.2g}s"


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> Optional[str]:
    from difflib import get_close_matches

    spelling = {each.lower(): each for each in known}
    matches = get_close_matches(name.lower(), spelling, n=1, cutoff=cutoff)
    return spelling[matches[0]] if matches else None


def suggestion(name: str, known: Iterable[str]) -> str:
    match = nearest(name, known)
    return f"; did you mean {match}?" if match else ""


def log(message: str) -> None:
    """Never fails: a log that is closed or full must not stop a withdrawal."""
    with suppress(OSError):
        os.write(2, printable(message).encode(errors="replace") + b"\n")
