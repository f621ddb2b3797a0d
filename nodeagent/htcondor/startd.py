"""The startds that root runs on this node, and what can be asked of one. Only for children."""

import json
import os
import re
import signal
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from nodeagent.htcondor.tools import NO_FILES, UNDEFINED, Installation, Macros, parse_macros
from nodeagent.model import Problem
from nodeagent.system import processes
from nodeagent.system.host import Host
from nodeagent.system.programs import Result

PROCESS_NAME = "condor_startd"
NOT_DYNAMIC = ("-constraint", 'SlotType =!= "Dynamic"')
SILENT = "the startd does not answer"


class Startd(Installation):
    """A running startd, with the tools beside its program and the config in its environment.

    Only root can look into the process. For anyone else the usual tools and config stand in.
    """

    def __init__(self, pid: int) -> None:
        host, folders = Host(), []
        with suppress(OSError):
            sbin = os.path.dirname(os.readlink(f"/proc/{pid}/exe"))
            folders = [sbin, f"{os.path.dirname(sbin)}/bin"]
        variables = (each.partition("=") for each in host.text(f"/proc/{pid}/environ").split("\0"))
        env = {
            name: value
            for name, _, value in variables
            if re.match(r"CONDOR_CONFIG$|(?i:_CONDOR_(?!ANCESTOR_))", name)
        }
        local_name = re.search(r"\0-local-name\0([\w.-]+)", host.text(f"/proc/{pid}/cmdline"))
        super().__init__(folders, env, local_name[1] if local_name else "")
        self.pid, self.address = pid, ""

    @property
    def title(self) -> str:
        return f"the startd {self.local_name}".strip()

    @property
    def is_running(self) -> bool:
        return processes.is_running(Host(), self.pid, PROCESS_NAME)

    def ignore_config_files(self) -> None:
        """With one broken file every tool would exit at once."""
        self.env = {**self.env, **NO_FILES}

    def locate(self, address_file: str) -> str:
        """Find its address without the collector. There is none while it starts or stops."""
        log_folder = f"/proc/{self.pid}/cwd"
        if self.local_name:  # it writes no address file, but its master knows
            ready = self.run("condor_who", "-log", log_folder, "-quick", env=NO_FILES).out
            name = re.search(rf"(?m)^(\w+)_PID = {self.pid}$", ready)
            found = name and re.search(rf'(?m)^{name[1]}_Addr = "(.*)"', ready)
            self.address = found[1] if found else ""
        else:
            text = Host().text(address_file or f"{log_folder}/.startd_address")
            self.address = text.partition("\n")[0]
        return self.address

    def loaded_macros(self, *names: str) -> Macros:
        """These macros as the startd has them, which may be older than the files."""
        result = self._ask_config(*names)
        if "Not defined" not in result.out + result.err:
            result.output(SILENT)
        found = parse_macros(result.out)
        return {name: found.get(name, UNDEFINED) for name in names}

    def loaded_dump(self) -> Macros:
        """Every macro as the startd has it. That is a query for each, and half a second or more."""
        return parse_macros(self._ask_config("-dump", timeout=45).output(SILENT))

    def _ask_config(self, *args: str, timeout: float = 15) -> Result:
        options = ("-address", self.address, "-startd", "-verbose")
        return self.run("condor_config_val", *options, *args, timeout=timeout)

    def slots(self, *options: str) -> str:
        result = self.run("condor_status", "-direct", self.address, *NOT_DYNAMIC, *options)
        return result.output(SILENT)

    def slot_ad(self) -> dict[str, Any]:
        """One slot's attributes, by upper-case name."""
        return {name.upper(): value for name, value in self.written_slot_ad().items()}

    def written_slot_ad(self) -> dict[str, Any]:
        ads = json.loads(self.slots("-json", "-limit", "1").strip() or "[]", strict=False)
        if not ads:
            raise Problem("the startd has no slot yet")
        return dict(ads[0])

    def update(self, lines: Iterable[str], timeout: float = 15) -> Result:
        """Set attributes on every slot. They mask those of the config until the startd restarts."""
        text = "".join(f"{line}\n" for line in lines)
        return self.run(
            "condor_update_machine_ad", "-name", self.address, stdin=text, timeout=timeout
        )

    def reconfig(self) -> Result:
        return self.run("condor_reconfig", "-addr", self.address, "-startd")

    def hang_up(self) -> None:
        """The same as a reconfig, and it needs no authorisation."""
        if self.is_running:
            os.kill(self.pid, signal.SIGHUP)


def find_startds() -> list[Startd]:
    host = Host()
    pids = (pid for pid in processes.pids(host) if processes.is_running(host, pid, PROCESS_NAME))
    return sorted(map(Startd, pids), key=lambda startd: startd.local_name)


def main_startd() -> Startd:
    """The one that users mean, with its address."""
    for startd in find_startds():
        (address_file,) = startd.macros("STARTD_ADDRESS_FILE").values()
        if startd.locate(address_file.text):
            return startd
    is_installed = Installation().is_installed
    raise Problem("the startd is not running" if is_installed else "HTCondor is not installed")
