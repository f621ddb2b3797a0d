"""From the collector's slots to one record for each host."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from nodeagent.pool.collector import FIRST_SLOT, HOST, Collector, text_of

Health = Literal["unchecked", "healthy", "expired", "unhealthy"]
HEALTHS: tuple[Health, ...] = get_args(Health)  # of a host's several startds, the last here counts
UNCHECKED, HEALTHY, EXPIRED, UNHEALTHY = HEALTHS

# Release 0.1.0 does not name itself. It is known by attributes that only the agent sets: the first
# outlast its claims, and the others go when those expire.
OLD_RELEASE = "0.1.0"
OLD_LASTING = "CPU_ARCHSPEC ?: CPU_X86_64_LEVEL"
OLD_CLAIMS = "MEMLOCK_KB ?: NODE_GPU_COUNT ?: HAS_MODULES"
COLUMNS = (
    HOST,
    "NODE_IS_HEALTHY",
    f"NODEAGENT_EXPIRED ?: (isUndefined(NODEAGENT_VERSION ?: {OLD_CLAIMS})"
    f" && !isUndefined({OLD_LASTING}))",
    f'NODEAGENT_VERSION ?: (isUndefined({OLD_CLAIMS} ?: {OLD_LASTING}) ? "" : "{OLD_RELEASE}")',
    "NODEAGENT_CONFIG",
    "NODE_STATUS",
    "NODE_WARNINGS",
    "NODEAGENT_OVERRIDES",
    "OSGVO_CPU_MODEL ?: CPU_ARCHSPEC",
    "NODE_GPU_MODEL",
)


class Node(NamedTuple):
    """What a host advertises. A text is empty where the attribute is left out."""

    health: Health
    is_expired: bool  # a site's own script can still call such a node healthy, or unhealthy
    version: str  # empty with no agent
    config: str
    status: str
    warnings: str
    overrides: str
    cpu: str
    gpu: str
    traits: str  # the values of the further attributes that were asked for, not yet split


Hosts = dict[Node, list[str]]  # nodes that advertise the same are kept once


def read_nodes(collector: Collector, traits: Sequence[str]) -> Hosts:
    """The hosts that have any slot that meets the user's constraint."""
    chosen = collector.chosen_hosts() if collector.constraints else None
    known: dict[str, Node] = {}
    by_host: dict[str, Node] = {}
    for machine, *values in collector.rows([FIRST_SLOT], [*COLUMNS, *traits], len(COLUMNS)):
        if chosen is None or machine.lower() in chosen:
            key, host = "\0".join(values), text_of(machine).lower()
            node = known.get(key) or known.setdefault(key, parse(*values))
            by_host[host] = max(by_host[host], node, key=weight) if host in by_host else node
    hosts: Hosts = {}
    for host in sorted(by_host):
        hosts.setdefault(by_host[host], []).append(host)
    return hosts


def parse(is_healthy: str, expired: str, *values: str) -> Node:
    *texts, traits = values
    is_expired = expired == "true"
    if is_healthy not in ("true", "undefined"):
        health = UNHEALTHY
    else:
        health = EXPIRED if is_expired else HEALTHY if is_healthy == "true" else UNCHECKED
    return Node._make((health, is_expired, *map(text_of, texts), traits))


def weight(node: Node) -> tuple[int, bool, Node]:
    return HEALTHS.index(node.health), bool(node.version), node
