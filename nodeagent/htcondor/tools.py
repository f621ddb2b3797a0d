"""HTCondor's own tools. Only children call these: a frozen startd never answers."""

import json
import re
from typing import Any

from nodeagent.model import Problem
from nodeagent.system.host import Host
from nodeagent.system.programs import find_tool, run_tool

NOT_DYNAMIC = ("-constraint", 'SlotType =!= "Dynamic"')


def is_installed() -> bool:
    return bool(find_tool("condor_config_val"))


def macros(*names: str) -> dict[str, tuple[str, str]]:
    """Each macro's value and file, as the startd would read the config now."""
    result = run_tool("condor_config_val", "-subsystem", "startd", "-verbose", "LOG", *names)
    found = re.findall(r"(?m)^(?:\S+\.)?(\w+) = ?(.*)\n # at: (.*?)(?:, line \d+.*)?$", result.out)
    if not found:
        raise Problem(f"HTCondor's config is broken: {result.complaint()}")
    known = {name.upper(): (value, file) for name, value, file in found}
    return {name: known.get(name.upper(), ("", "")) for name in names}


def address_in(address_file: str) -> str:
    return Host().text(address_file).partition("\n")[0]


def running_startd() -> str:
    """The address to reach this node's startd at. The collector is never asked."""
    if not is_installed():
        raise Problem("HTCondor is not installed")
    address = address_in(macros("STARTD_ADDRESS_FILE")["STARTD_ADDRESS_FILE"][0])
    if not address:
        raise Problem("the startd is not running")
    return address


def loaded_macro(address: str, name: str) -> str:
    result = run_tool("condor_config_val", "-address", address, "-startd", name)
    if "Not defined" in result.out + result.err:
        return ""
    return result.output("the startd does not answer").strip()


def slots(address: str, *options: str) -> str:
    result = run_tool("condor_status", "-direct", address, *NOT_DYNAMIC, *options)
    return result.output("the startd does not answer")


def slot_ad(address: str) -> dict[str, Any]:
    """One slot's attributes, by upper-case name."""
    ads = json.loads(slots(address, "-json", "-limit", "1").strip() or "[]", strict=False)
    if not ads:
        raise Problem("the startd has no slot yet")
    return {name.upper(): value for name, value in ads[0].items()}


def reconfig() -> None:
    run_tool("condor_reconfig", "-startd").output("condor_reconfig failed")


def parses(*expressions: str) -> bool:
    # The leading space keeps an expression from being taken for an option.
    columns = (f" {expression}" for expression in expressions)
    result = run_tool(
        "condor_status", "-ads", "/dev/null", "-af", *columns, CONDOR_CONFIG="ONLY_ENV"
    )
    return result.code == 0
