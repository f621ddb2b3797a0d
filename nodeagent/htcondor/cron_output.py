"""What a STARTD_CRON script prints, taken apart as the startd does it."""

import re
from typing import NamedTuple

from nodeagent.htcondor.classad import STRING

# A carriage return ends a line, but not in a string value.
LINE = r'(?:=[ \t]*"(?:\\"|[^"\n])*"|[^\r\n])+'
COMMENT = rf"({STRING})|/\*.*?(?:\*/|$)|(?:#|//).*"
# A record that has one of these goes only to the slots that it names.
SLOT_SELECTORS = {"SLOTMERGECONSTRAINT", "SLOTNAME", "NAME", "SLOTTYPEID", "SLOTID"}


class Printed(NamedTuple):
    """The lines of one run that count."""

    assignments: list[tuple[str, str]]  # each name with its prefix, and the text of its value
    for_some_slots: list[str]  # the names in records that are not for the whole node
    remarks: list[str]  # lines that set nothing


def split(output: str, prefix: str) -> Printed:
    """A dash ends a record, which replaces the earlier one with the same tag after its dash."""
    printed = Printed([], [], [])
    records: dict[str, list[tuple[str, str]]] = {}
    record: list[tuple[str, str]] = []
    for line in map(str.strip, (*re.findall(LINE, output.removeprefix("\ufeff")), "-")):
        if line.startswith("-"):
            tag = "".join(line[1:].split()[:1])
            if record:
                records["" if ":" in tag else tag], record = record, []
        elif found := re.fullmatch(r"([^\s=#]+)\s*=(.*)", line):
            text = re.sub(COMMENT, lambda match: match[1] or " ", found[2])
            record.append((prefix + found[1], text.strip().removesuffix(";").strip()))
        elif line and not line.startswith(("#", "//")):
            printed.remarks.append(line)
    for record in records.values():
        if SLOT_SELECTORS.isdisjoint(name.upper() for name, _ in record):
            printed.assignments.extend(record)
        else:
            printed.for_some_slots.extend(name for name, _ in record)
    return printed
