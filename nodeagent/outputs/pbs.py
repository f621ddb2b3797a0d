"""The advert as PBS host resources."""

import json
import re
from collections.abc import Callable
from typing import Annotated, Optional, TypedDict, Union

from nodeagent.model import Attribute, Problem, Values, type_of
from nodeagent.outputs.base import Offer, Output, opt_in
from nodeagent.outputs.names import legal_name, own_node
from nodeagent.settings import Setting, node_name

TYPES = {"boolean": "boolean", "integer": "long", "real": "float", "string": "string"}
BUILT_IN = """
    accelerator accelerator_memory accelerator_model aoe arch cput eoe energy exec_vnode file host
    hpmem max_walltime mem min_walltime mpiprocs naccelerators nchunk ncpus ngpus nice nodect nodes
    ompthreads pcput place pmem preempt_targets pvmem select site soft_walltime software
    start_time vmem vnode vntype walltime
"""

Resource = Union[bool, int, float, str]


class Settings(TypedDict):
    """The [pbs] table."""

    enabled: Annotated[bool, opt_in("PBS")]
    node: Annotated[
        Optional[str],
        Setting(None, node_name, "PBS's name for this node. Unset: the short host name."),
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
        print(json.dumps({**unset, **resources(offer.advert)}))
        return 0


def resource_name(name: str) -> str:
    return legal_name(name, 64, name.lower() in BUILT_IN.split())


def resources(advert: Values) -> dict[str, Resource]:
    """Leaves out lists and expressions, which PBS lacks, and strings that are not plain."""
    return {
        resource_name(name): value
        for name, value in advert.items()
        if isinstance(value, (int, float)) or (isinstance(value, str) and is_plain(value))
    }


def is_plain(text: str) -> bool:
    """qmgr cannot escape these characters, and takes a leading @ for another node's value."""
    return bool(re.fullmatch(r"(?!@)[ -~]{1,1024}", text)) and set(text).isdisjoint("\"'\\#;")


def qmgr_commands(advert: Values, declared: dict[str, Attribute], node: str) -> list[str]:
    types = {name: attribute.type for name, attribute in declared.items()}
    types.update((name, type_of(value)) for name, value in advert.items())
    kinds = {resource_name(name): TYPES[kind] for name, kind in types.items() if kind in TYPES}
    values = resources(advert)
    lines = [f"create resource {name} type={kinds[name]},flag=h" for name in sorted(kinds)]
    for name in sorted(kinds):
        if name in values:
            text = f'"{values[name]}"' if isinstance(values[name], str) else values[name]
            lines.append(f"set node {node} resources_available.{name} = {text}")
        else:
            lines.append(f"unset node {node} resources_available.{name}")
    return lines


OUTPUT = Pbs()
