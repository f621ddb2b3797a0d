"""What the command line gives a command."""

from argparse import ArgumentParser
from typing import Optional, Protocol


class Arguments(Protocol):
    """What every command gets. One with options of its own extends this."""

    config: Optional[str]


class ReportArguments(Arguments, Protocol):
    """Of a command that has called `add_format`."""

    format: str


def add_format(parser: ArgumentParser, *further: str) -> None:
    choices = ("table", "json", *further)
    parser.add_argument(
        "--format", choices=choices, default="table", help="how to print it (default: table)"
    )
