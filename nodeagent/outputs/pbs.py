"""The advert as PBS host resources."""

import re
from typing import Union

from nodeagent.model import Attribute, Values, type_of
from nodeagent.outputs.names import legal_name

TYPES = {"boolean": "boolean", "integer": "long", "real": "float", "string": "string"}
BUILT_IN = """
    accelerator accelerator_memory accelerator_model aoe arch cput eoe energy exec_vnode file host
    hpmem max_walltime mem min_walltime mpiprocs naccelerators nchunk ncpus ngpus nice nodect nodes
    ompthreads pcput place pmem preempt_targets pvmem select site soft_walltime software
    start_time vmem vnode vntype walltime
"""

Resource = Union[bool, int, float, str]


def resource_name(name: str) -> str:
    return legal_name(name, 64, name.lower() in BUILT_IN.split())


def resources(advert: Values) -> dict[str, Resource]:
    """Lists and expressions have no PBS form, and qmgr has no way to escape these characters."""
    return {
        resource_name(name): value
        for name, value in advert.items()
        if isinstance(value, (int, float)) or (isinstance(value, str) and is_plain(value))
    }


def is_plain(text: str) -> bool:
    """A value that starts with @ would point at another node's."""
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
