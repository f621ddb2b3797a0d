"""The advert as PBS host resources."""

import json
import re
from collections.abc import Callable
from typing import Annotated, Optional, TypedDict, Union

from nodeagent.model import NOTE, Attribute, Problem, Values, type_of
from nodeagent.outputs.base import Offer, Output, opt_in
from nodeagent.outputs.names import legal_name, own_node
from nodeagent.settings import Setting, node_name

TYPES = {"boolean": "boolean", "integer": "long", "real": "float", "string": "string"}
BUILT_IN = """
    accelerator accelerator_group accelerator_memory accelerator_model aoe arch cpupercent cput
    energy eoe exec_vnode file hbmem host hpm hpmem max_walltime mem min_walltime mpiprocs
    naccelerators nchunk ncpus ngpus nice nodect nodemask nodes ompthreads partition
    pcap_accelerator pcap_node pcput pe_mask pgov place pmem preempt_targets pstate pvmem resc
    select site soft_walltime software ssinodes start_time vmem vnode vntype walltime
"""
LONGEST = 1024
LARGEST = 2**63  # far past this a float is shown cut short, and then crashes pbs_sched as inf
# qmgr has no escapes, and rejects & even in quotes. Each has a stand-in for use in text for people.
UNSAFE = {"&": "+", '"': "`", "'": "`", "\\": "/", "#": "", ";": ","}

Resource = Union[bool, int, float, str]


class Settings(TypedDict):
    """The [pbs] table."""

    enabled: Annotated[bool, opt_in("PBS")]
    node: Annotated[
        Optional[str],
        Setting(None, node_name, "This node in `--format pbs`. Unset: the short host name."),
    ]


class Pbs(Output[Settings]):
    """Host resources, which the hook in contrib/pbs asks for."""

    name = table_name = "pbs"
    settings = Settings
    is_opt_in = has_feed = True
    formats = ("pbs",)

    def render(self, form: str, settings: Settings, offer: Offer) -> list[str]:
        return qmgr_commands(offer.advert, offer.declared, own_node(settings["node"]))

    def feed(self, settings: Settings, current: Callable[[], Offer]) -> int:
        if not settings["enabled"]:
            raise Problem("the config has no [pbs] table, so nothing is served to it")
        offer = current()
        unset = dict.fromkeys(map(resource_name, offer.declared))
        print(json.dumps({**unset, **resources(offer.advert, offer.declared)}))
        return 0


def resource_name(name: str) -> str:
    return legal_name(name, 64, name.lower() in BUILT_IN.split())


def resources(advert: Values, declared: dict[str, Attribute]) -> dict[str, Resource]:
    """Leaves out lists and expressions, which PBS lacks, and strings that are not plain.

    Text for people is made plain instead: unset, it would read as nothing to report.
    """
    found: dict[str, Resource] = {}
    for name, value in advert.items():
        is_prose = name == "NODE_STATUS" or (name in declared and declared[name].pace == NOTE)
        if isinstance(value, (int, float)) and abs(value) < LARGEST:
            found[resource_name(name)] = value
        elif isinstance(value, str) and (text := plain(value)) and (text == value or is_prose):
            found[resource_name(name)] = text
    return found


def plain(text: str) -> str:
    """The nearest string that PBS keeps as it is. A leading @ would name another node's value."""
    text = re.sub("[^ -~]", "?", text).replace("&&", "and").translate(str.maketrans(UNSAFE))
    return text.lstrip("@ ")[:LONGEST].rstrip()


def qmgr_commands(advert: Values, declared: dict[str, Attribute], node: str) -> list[str]:
    types = {name: attribute.type for name, attribute in declared.items()}
    types.update((name, type_of(value)) for name, value in advert.items())
    kinds = {resource_name(name): TYPES[kind] for name, kind in types.items() if kind in TYPES}
    values = resources(advert, declared)
    lines = [f"create resource {name} type={kinds[name]},flag=h" for name in sorted(kinds)]
    for name in sorted(kinds):
        if name in values:
            text = f'"{values[name]}"' if isinstance(values[name], str) else values[name]
            lines.append(f"set node {node} resources_available.{name} = {text}")
        else:
            lines.append(f"unset node {node} resources_available.{name}")
    return lines


OUTPUT = Pbs()
