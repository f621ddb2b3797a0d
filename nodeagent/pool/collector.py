"""Questions to the collector, through condor_status."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Optional

from nodeagent.htcondor.tools import Installation
from nodeagent.model import BadInput

# A dynamic slot repeats its parent, and lingers with old values after a startd's crash.
NOT_DYNAMIC = 'DynamicSlot =!= true && SlotType =!= "Dynamic"'
# Each startd has a slot 1, and gives all its slots the agent's attributes.
FIRST_SLOT = f"(SlotID ?: 1) <= 1 && {NOT_DYNAMIC}"
HOST = "Machine ?: Name"
SAMPLE_SIZE = 200
# condor_status keeps every row until it has the last. More than this are fetched in parts.
PAGE, PARTS = 20_000, 8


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

    def lines_of_all_slots(
        self, constraints: Sequence[str], *options: str, hosts: Optional[list[str]] = None
    ) -> Iterator[str]:
        """Some may come twice. `hosts` are those in a part, sorted."""
        limit = ("-limit", str(PAGE)) if hosts is None or hosts[1:] else ()
        count = 0
        for line in self.lines(constraints, *limit, *options):
            count += 1
            yield line
        if not limit or count < PAGE:
            return
        hosts = hosts or self._plain_hosts()
        size = len(hosts) // PARTS + 1
        for at in range(0, len(hosts) or 1, size):
            part, within = hosts[at : at + size], []
            # The first and last parts are open at one end, for hosts that are not on the list.
            if at:
                within.append(f'(Machine ?: "") >= "{part[0]}"')
            if at + size < len(hosts):
                within.append(f'(Machine ?: "") < "{hosts[at + size]}"')
            yield from self.lines_of_all_slots([*constraints, *within], *options, hosts=part)

    def _plain_hosts(self) -> list[str]:
        """Those that need no quoting, in HTCondor's order."""
        names = {line.strip().lower() for line in self.lines([FIRST_SLOT], "-af", "Machine")}
        return sorted(name for name in names if re.fullmatch(r"[a-z0-9.-]+", name))

    def chosen_hosts(self) -> set[str]:
        """Those with any slot that meets the user's constraint, as literals in lower case."""
        lines = self.lines_of_all_slots(self.constraints, *row_options([HOST]))
        return {host.lower() for (host,) in read_rows(lines)}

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
