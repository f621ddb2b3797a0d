"""Aligned text for people, coloured on a terminal only."""

import json
import os
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TypedDict

from nodeagent.model import Reading, Status
from nodeagent.text import printable, span

WIDEST_COLUMN = 44
GREEN, YELLOW, RED = 32, 33, 31
COLOURS = {
    **dict.fromkeys(("true", "ok", "OK", "confirmed"), GREEN),
    **dict.fromkeys(("undefined", "note", "WARNING", "held", "waiting", "override"), YELLOW),
    **dict.fromkeys(("false", "error", "CRITICAL", "failed", "timeout", "stuck"), RED),
}


def paint(word: str) -> str:
    if word in COLOURS and sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        return f"\x1b[{COLOURS[word]}m{word}\x1b[0m"
    return word


def table(rows: Iterable[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    # A very long cell overflows its column, so that it does not push every other row apart.
    widths = [
        max(len(c) for c in (*column, "") if len(c) <= WIDEST_COLUMN) for column in zip(*cells)
    ]
    lines = (
        "  ".join(paint(cell) + " " * (width - len(cell)) for cell, width in zip(row, widths))
        for row in cells
    )
    sys.stdout.write("".join(line.rstrip() + "\n" for line in lines))


def moment(monotonic: float) -> str:
    left = monotonic - time.monotonic()
    clock = time.strftime(
        "%H:%M:%S" if left < 43200 else "%Y-%m-%d %H:%M", time.localtime(time.time() + left)
    )
    return f"{clock} (in {span(left)})"


class ReadingReport(TypedDict):
    """A reading in `--format json`."""

    probe: str
    target: str
    status: Status
    reason: str
    seconds: float


def readings(by_key: dict[str, Reading]) -> list[ReadingReport]:
    return [
        {
            "probe": key.partition(":")[0],
            "target": key.partition(":")[2],
            "status": reading.status,
            "reason": reading.reason,
            "seconds": round(reading.seconds, 4),
        }
        for key, reading in by_key.items()
    ]


def say(line: str) -> None:
    """A line of progress, which must not stop the work if no one reads it."""
    with suppress(OSError):
        os.write(1, printable(line).encode(errors="replace") + b"\n")


def as_json(report: object) -> None:
    print(json.dumps(report, indent=2))


def progress(message: str) -> None:
    """A line on the terminal that the next one replaces; "" clears it."""
    if sys.stderr.isatty():
        width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        print(f"\r\x1b[K{printable(message)[: width - 1]}", end="", file=sys.stderr, flush=True)
