"""Questions to the collector, through condor_status."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Optional

from nodeagent.htcondor.tools import Installation
from nodeagent.model import BadInput

# A dynamic slot repeats its parent, and lingers with old values after a startd's crash.
NOT_DYNAMIC = 'DynamicSlot =!= true && SlotType =!= "Dynamic"'
# Each startd has a slot 1, and gives all its slots the agent's attributes.
FIRST_SLOT = f"(SlotID ?: 1) <= 1 && {NOT_DYNAMIC}"
SAMPLE_SIZE = 200


class Collector:
    """A pool's collector, and the user's constraint on its slots."""

    def __init__(self, pool: Optional[str], constraint: Optional[str]) -> None:
        self.condor = Installation()
        self.options = ("-pool", pool) if pool else ()
        self.constraints = [" ".join(constraint.splitlines())] if constraint else []
        if self.constraints and self.condor.rejects(*self.constraints):
            raise BadInput(f"HTCondor cannot parse {constraint}")

    def lines(self, constraints: Sequence[str], *options: str) -> Iterator[str]:
        where = (word for each in constraints for word in ("-constraint", each))
        arguments = (*self.options, *where, "-sort", "no", *options)
        return self.condor.stream("condor_status", *arguments, failure="cannot ask the collector")

    def rows(
        self, constraints: Sequence[str], columns: Sequence[str], splits: int = -1
    ) -> Iterator[list[str]]:
        """Each slot's values, printed as literals. Those past `splits` stay in one piece."""
        return read_rows(self.lines(constraints, *row_options(columns)), splits)

    def common_names(self) -> list[str]:
        """The attributes of a sample of slots, commonest first. A projection has no wildcards."""
        lines = self.lines(self.constraints or [FIRST_SLOT], "-limit", str(SAMPLE_SIZE), "-long")
        counts = Counter(line.partition(" = ")[0] for line in lines)
        names = (name for name, _ in counts.most_common() if name.isascii() and name.isidentifier())
        return list({name.lower(): name for name in names}.values())


# condor_status prints a tab or line feed in a string as it is. No node can guess this separator.
SEPARATOR = f"|{os.urandom(4).hex()}"
ROW_END = f"{SEPARATOR}\n"


def row_options(columns: Sequence[str]) -> list[str]:
    formats = [*[f"%V{SEPARATOR}"] * (len(columns) - 1), f"%V{ROW_END}"]
    return [word for pair in zip(formats, columns) for word in ("-format", *pair)]


def read_rows(lines: Iterator[str], splits: int = -1) -> Iterator[list[str]]:
    row = ""
    for line in lines:
        row += line
        if row.endswith(ROW_END):
            yield row[: -len(ROW_END)].split(SEPARATOR, splits)
            row = ""


def text_of(literal: str) -> str:
    """A string without its quotes, "" for undefined, and any other value as it is."""
    if literal.startswith('"'):
        return literal[1:-1].replace('\\"', '"')
    return "" if literal == "undefined" else literal
