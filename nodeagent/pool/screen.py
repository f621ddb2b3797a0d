"""The reports as rows for a terminal, cut down to one screen."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from nodeagent.pool.fit import ClauseReport, Fit
from nodeagent.pool.nodes import EXPIRED, HEALTHY, UNCHECKED, UNHEALTHY
from nodeagent.pool.ranges import fold
from nodeagent.pool.summary import Group, OddGroup, Summary
from nodeagent.text import counted, printable, shorten

MAX_ENTRIES, MAX_CLAUSES, MAX_NAMES, MAX_VALUES = 18, 6, 3, 4
WIDTH = 100  # of the last column
THE_REST = "see --format json"

Row = tuple[str, str, str]


class Entry(NamedTuple):
    """A group of nodes, as it is shown."""

    text: str
    hosts: list[str]
    names_hosts: bool = True


def headline(summary: Summary) -> str:
    health = summary["health"]
    warned = {host for group in summary["warnings"] for host in group["hosts"]}
    others = {
        "unhealthy": health[UNHEALTHY],
        "expired": health[EXPIRED],
        "with no health check": health[UNCHECKED],
        "with warnings": len(warned),
        "with no agent": len(summary["no_agent"]),
    }
    counts = "".join(f", {count:,} {what}" for what, count in others.items() if count)
    return f"{health[HEALTHY]:,} of {counted(summary['nodes'], 'node')} healthy{counts}"


def summary_rows(summary: Summary) -> Iterator[Row]:
    sections = {
        "unhealthy": examples(summary["unhealthy"]),
        "expired": [Entry("", summary["expired"])] if summary["expired"] else [],
        "warning": examples(summary["warnings"]),
        "override": examples(summary["overrides"]),
        "odd": oddities(summary["odd"]),
        "no agent": [Entry("", summary["no_agent"])] if summary["no_agent"] else [],
        "version": in_use(summary["versions"]),
        "config": in_use(summary["configs"]),
    }
    # The sections share the screen evenly, and one that needs less leaves it to the others.
    lengths = [len(entries) for entries in sections.values()]
    room = max(n for n in range(MAX_ENTRIES + 1) if sum(min(n, e) for e in lengths) <= MAX_ENTRIES)
    for label, entries in sections.items():
        for entry in entries[:room]:
            first, *further = lines_of(entry)
            yield label, f"{len(entry.hosts):6,}", first
            yield from (("", "", line) for line in further)
        if rest := entries[room:]:
            hosts = {host for entry in rest for host in entry.hosts}
            yield label, f"{len(hosts):6,}", f"in {counted(len(rest), 'more group')}; {THE_REST}"


def examples(groups: list[Group]) -> list[Entry]:
    entries = []
    for group in groups:
        text, start = group["example"], f"{group['what']} ("
        is_one_of_many = group["count"] > 1  # the others have reasons and figures of their own
        text = text.replace(start, f"{start}e.g. ", 1) if is_one_of_many else text
        entries.append(Entry(text, group["hosts"]))
    return entries


def in_use(groups: list[Group]) -> list[Entry]:
    """The hosts of the commonest are not worth naming."""
    return [Entry(group["what"], group["hosts"], at > 0) for at, group in enumerate(groups)]


def oddities(groups: list[OddGroup]) -> list[Entry]:
    """One cause often shows in several attributes of the same nodes. Those make one entry."""
    by_hosts: dict[tuple[str, ...], list[OddGroup]] = {}
    for group in groups:
        by_hosts.setdefault(tuple(group["hosts"]), []).append(group)
    entries = []
    for together in by_hosts.values():
        # A figure or a version says more than a flag.
        first, *others = sorted(together, key=lambda group: group["usual"] in ("true", "false"))
        value, usual = shorten(first["value"], 40), shorten(first["usual"], 40)
        also = f"; also {', '.join(group['attribute'] for group in others)}" if others else ""
        text = f"{first['attribute']} is {value} (most have {usual}{also})"
        entries.append(Entry(text, first["hosts"]))
    return entries


def lines_of(entry: Entry) -> list[str]:
    hosts = fold(entry.hosts) if entry.names_hosts else ""
    joined = printable(" on ".join(filter(None, (entry.text, hosts))))
    parts = [joined] if len(joined) <= WIDTH else [entry.text, hosts]
    return [clipped(part) for part in parts if part] or [""]


def clipped(text: str, limit: int = WIDTH) -> str:
    return shorten(printable(text[: limit + 1]), limit)


def fit_headline(fit: Fit) -> str:
    hosts = f": {clipped(fold(fit['hosts']), 70)}" if 0 < fit["matching"] < fit["nodes"] else ""
    return f"{fit['matching']:,} of {counted(fit['nodes'], 'node')} could run the job{hosts}"


def fit_rows(fit: Fit) -> Iterator[Row]:
    notable = [clause for clause in fit["clauses"] if clause["shuts_out"] or clause["hint"]]
    if notable:
        yield "shuts out", " alone", ""
    for clause in notable[:MAX_CLAUSES]:
        text = clipped(f"the {clause['side']} requires {clause['text']}")
        yield f"{clause['shuts_out']:9,}", f"{clause['alone']:6,}", text
        yield from (("", "", f"  {clipped(line)}") for line in details(clause))
    if rest := notable[MAX_CLAUSES:]:
        yield "", "", f"and {counted(len(rest), 'more clause')}; {THE_REST}"


def details(clause: ClauseReport) -> Iterator[str]:
    # Of many names, those that differ between nodes tell most.
    for name, counts in sorted(clause["values"].items(), key=lambda v: len(v[1]) < 2)[:MAX_NAMES]:
        yield f"{name} is {values_text(counts)}"
    if clause["hint"]:
        yield clause["hint"]


def values_text(counts: dict[str, int]) -> str:
    if len(counts) == 1:
        return next(iter(counts))
    shown = dict(counts)
    numbers = sorted((v for v in counts if re.fullmatch(r"-?\d+(\.\d+)?", v)), key=float)
    if len(counts) > MAX_VALUES and numbers[1:]:
        total = sum(shown.pop(number) for number in numbers)
        shown = {f"{numbers[0]} to {numbers[-1]}": total, **shown}
    texts = [f"{shorten(value, 40)} on {count:,}" for value, count in shown.items()]
    rest = f", and {len(texts) - MAX_VALUES:,} more" if texts[MAX_VALUES:] else ""
    return ", ".join(texts[:MAX_VALUES]) + rest
