"""Host names folded into ranges, as in wn[001-120,135].example.org."""

import re
from collections import defaultdict
from collections.abc import Iterable

# The number that varies is taken to be the last one before the domain.
NUMBERED = re.compile(r"([^.]*?)([0-9]{1,18})([^.0-9]*(?:\..*)?)", re.DOTALL)


def fold(hosts: Iterable[str]) -> str:
    numbers: dict[tuple[str, str], list[str]] = defaultdict(list)
    for host in hosts:
        found = NUMBERED.fullmatch(host)
        before, digits, after = found.groups() if found else (host, "", "")
        numbers[before, after].append(digits)
    names = []
    for (before, after), members in sorted(numbers.items()):
        if "" in members:
            names.append(before)
            members = list(filter(None, members))
        if members:
            middle = f"[{ranges(members)}]" if members[1:] else members[0]
            names.append(before + middle + after)
    return ",".join(names)


def ranges(numbers: list[str]) -> str:
    """A range's members are padded with zeros to the width of its first."""
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda digits: (len(digits), digits)):
        if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][-1])):
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    return ",".join("-".join(run) for run in runs)
