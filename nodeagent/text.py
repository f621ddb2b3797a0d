"""Text for people: safe on a terminal and in the journal."""

import json
import os
import re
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


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> Optional[str]:
    from difflib import get_close_matches

    spelling = {each.lower(): each for each in known}
    matches = get_close_matches(name.lower(), spelling, n=1, cutoff=cutoff)
    return spelling[matches[0]] if matches else None


def suggestion(name: str, known: Iterable[str]) -> str:
    match = nearest(name, (each for each in known if not differ_in_subject(name, each)))
    return f"; did you mean {match}?" if match else ""


def differ_in_subject(one: str, other: str) -> bool:
    """The attributes of two repositories, or of two programs, look alike, yet neither is a typo."""
    if re.search("(?i)cvmfs_|opensciencegrid", f"{one} {other}"):
        ours, theirs = experiment_in(one), experiment_in(other)
        has_same_digits = re.findall(r"\d", ours) == re.findall(r"\d", theirs)
        return not (has_same_digits and nearest(ours, [theirs], cutoff=0.8))
    for form in (r"has_(.+)", r"(.+)_(?:version|path|module)"):
        first, second = re.fullmatch(form, one.lower()), re.fullmatch(form, other.lower())
        if first and second:
            return not nearest(first[1], [second[1]], cutoff=0.65)
    return False


def experiment_in(name: str) -> str:
    """`atlas` in HAS_CVMFS_atlas_cern_ch: the repository's name without its domain."""
    repository = re.sub(r"^(has_?)?(cv[a-z]{2,4}_)?|_rev[a-z]*$", "", name.lower())
    words = re.split("[_.-]", repository)
    return "_".join(words[:-2] or words[:1])


def log(message: str) -> None:
    """Never fails: a log that is closed or full must not stop a withdrawal."""
    with suppress(OSError):
        os.write(2, printable(message).encode(errors="replace") + b"\n")
