"""The odd ones out: nodes whose attribute differs from nearly all others of their hardware."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from nodeagent.pool.collector import SEPARATOR
from nodeagent.pool.nodes import Hosts

# The agent's names start with a word in capitals, and HTCondor's own do not.
AGENTS = re.compile(r"[A-Z][A-Z0-9]+(_|$)")
# These are reported elsewhere, are the hardware itself, follow from others, or are HTCondor's.
LEFT_OUT = re.compile(
    r"NODEAGENT_.*|NODE_(IS_HEALTHY|STATUS|WARNINGS)|.*_OK|NODE_GPU_MODEL|OSGVO_CPU_MODEL"
    r"|HAS_((SSE|AMX|AVX512(?!F$)).*|FMA|F16C|CX16|AES)|.*_PATH|OSG(VO)?_OS_(NAME|VERSION)"
    r"|COLLECTOR_HOST_STRING|START"
)
# A sample of the pool may hold no node with a GPU.
ALWAYS = ("MEMLOCK_KB", "NODE_GPU_COUNT", "NODE_GPU_USABLE", "NODE_GPU_DRIVER_VERSION")
MAX_COMPARED = 500
FEWEST_PEERS = 8
ONE_IN = 20  # a value is odd if at most one node in so many lacks the usual one
REVISIONS_BEHIND = 10

Members = list[tuple[tuple[str, ...], list[str]]]  # values of the compared names, and their hosts


class Oddity(NamedTuple):
    """One way in which some nodes stand out. Values are as HTCondor prints them."""

    attribute: str
    value: str
    usual: str


def worth_comparing(names: list[str]) -> list[str]:
    found = [name for name in names if AGENTS.match(name) and not LEFT_OUT.fullmatch(name)]
    twins = {name.replace("OSG_", "OSGVO_") for name in found if name.startswith("OSG_")}
    return [name for name in dict.fromkeys((*ALWAYS, *found)) if name not in twins][:MAX_COMPARED]


def find(hosts: Hosts, names: list[str]) -> dict[Oddity, list[str]]:
    by_hardware: dict[tuple[str, str], Members] = defaultdict(list)
    for node, its_hosts in hosts.items():
        if node.version and not node.is_expired:
            values = tuple(map(sys.intern, node.traits.split(SEPARATOR)))
            by_hardware[node.cpu, node.gpu].append((values, its_hosts))
    everyone = [member for members in by_hardware.values() for member in members]
    found: dict[Oddity, list[str]] = defaultdict(list)
    for at, name in enumerate(names):
        is_revision = name.endswith("_REVISION")  # which does not depend on the hardware
        for members in [everyone] if is_revision else by_hardware.values():
            counts: Counter[str] = Counter()
            for values, its_hosts in members:
                counts[values[at]] += len(its_hosts)
            odd = dict((far_behind if is_revision else rare)(name, counts))
            for values, its_hosts in members if odd else ():
                if values[at] in odd:
                    found[odd[values[at]]] += its_hosts
    return found


def rare(name: str, counts: Counter[str]) -> Iterator[tuple[str, Oddity]]:
    total, ((usual, its_count),) = sum(counts.values()), counts.most_common(1)
    is_nearly_all = total >= FEWEST_PEERS and total - its_count <= max(1, total // ONE_IN)
    if is_nearly_all and usual != "undefined":
        yield from ((value, Oddity(name, value, usual)) for value in counts if value != usual)


def far_behind(name: str, counts: Counter[str]) -> Iterator[tuple[str, Oddity]]:
    """Sound nodes differ by a few revisions, and by more in a repository that publishes often."""
    revisions = sorted(int(value) for value in counts.elements() if value.isdigit())
    if len(revisions) >= FEWEST_PEERS:
        median, ahead = revisions[len(revisions) // 2], revisions[len(revisions) * 9 // 10 - 1]
        least = median - REVISIONS_BEHIND - 3 * (ahead - median)
        if behind := sorted({revision for revision in revisions if revision < least}):
            value = f"{behind[0]} to {behind[-1]}" if behind[1:] else str(behind[0])
            yield from ((str(each), Oddity(name, value, str(median))) for each in behind)
