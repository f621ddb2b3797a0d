"""The state of the pool: its nodes, grouped by what is wrong with them."""

from collections.abc import Callable, Iterable
from typing import TypedDict

from nodeagent.model import CRITICAL, GOOD, WARNING, Level
from nodeagent.pool import faults, odd
from nodeagent.pool.collector import Collector
from nodeagent.pool.nodes import (
    EXPIRED,
    HEALTHS,
    UNHEALTHY,
    Health,
    Hosts,
    Node,
    read_nodes,
)

CRITICAL_SHARE = 0.1  # a large pool always has a few nodes out


class Group(TypedDict):
    """Nodes that have something in common."""

    what: str
    example: str  # the whole entry of the first host, with its reason
    count: int
    hosts: list[str]


class OddGroup(TypedDict):
    """Nodes that stand out in the same way."""

    attribute: str
    value: str
    usual: str
    count: int
    hosts: list[str]


class Summary(TypedDict):
    """`pool --format json`. A node can be in several groups; the largest come first."""

    level: Level
    nodes: int
    health: dict[Health, int]  # each node is counted once
    unhealthy: list[Group]
    warnings: list[Group]
    overrides: list[Group]
    expired: list[str]
    no_agent: list[str]
    versions: list[Group]
    configs: list[Group]
    odd: list[OddGroup]


def sum_up(collector: Collector) -> Summary:
    compared = odd.worth_comparing(collector.common_names())
    hosts = read_nodes(collector, compared)

    def those(test: Callable[[Node], object]) -> list[str]:
        return sorted(host for node, names in hosts.items() if test(node) for host in names)

    health = dict.fromkeys(HEALTHS, 0)
    for node, names in hosts.items():
        health[node.health] += len(names)
    total, closed = sum(health.values()), health[UNHEALTHY] + health[EXPIRED]
    warnings = grouped(hosts, lambda node: entries(node.warnings))
    no_agent = those(lambda node: not node.version)
    level = WARNING if closed or warnings or no_agent else GOOD
    oddities = sorted(odd.find(hosts, compared).items(), key=lambda item: (-len(item[1]), item[0]))
    return Summary(
        level=CRITICAL if closed >= CRITICAL_SHARE * total else level,
        nodes=total,
        health=health,
        unhealthy=grouped(hosts, reasons),
        warnings=warnings,
        overrides=grouped(hosts, lambda node: entries(node.overrides)),
        expired=those(lambda node: node.is_expired),
        no_agent=no_agent,
        versions=grouped(hosts, lambda node: [(node.version, node.version)]),
        configs=grouped(hosts, lambda node: [(node.config, node.config)]),
        odd=[
            OddGroup(attribute=name, value=value, usual=usual, count=len(its), hosts=sorted(its))
            for (name, value, usual), its in oddities
        ],
    )


def entries(text: str) -> list[tuple[str, str]]:
    return [(faults.subject(entry), entry) for entry in faults.split(text)]


def reasons(node: Node) -> list[tuple[str, str]]:
    if node.health != UNHEALTHY:
        return []
    return entries("NODE_IS_HEALTHY is false" if node.status in ("", "OK") else node.status)


def grouped(hosts: Hosts, find: Callable[[Node], Iterable[tuple[str, str]]]) -> list[Group]:
    """`find` gives, for each group that a node is in, what that is and the node's own words."""
    groups: dict[str, Group] = {}
    for node, names in hosts.items():
        for what, example in dict(find(node)).items():
            if example:
                empty = Group(what=what, example=example, count=0, hosts=[])
                groups.setdefault(what, empty)["hosts"] += names
    for group in groups.values():
        group["hosts"].sort()
        group["count"] = len(group["hosts"])
    return sorted(groups.values(), key=lambda group: (-group["count"], group["what"]))
