"""A systemd unit that has to be active."""

from typing import Annotated, Optional

from nodeagent.model import Metric
from nodeagent.probes.base import Target
from nodeagent.probes.checks.base import Check, CheckSettings, Findings, flag
from nodeagent.settings import entry, matching
from nodeagent.system import programs
from nodeagent.system.host import Host

ACTIVE = Metric("service_active", ("check",), "1 if the unit is active.")
PROPERTIES = ("LoadState", "ActiveState", "SubState", "MainPID")
unit_name = matching(r"\w[\w:.@\\-]{0,254}", 'a unit such as "sssd.service"')


class Settings(CheckSettings):
    """A [service.NAME] table."""

    unit: Annotated[Optional[str], entry(None, unit_name, "The unit. Unset: NAME.service.")]


class Service(Check[Settings]):
    """The exit of the unit's main process is an event."""

    name = "service"
    settings = Settings
    attributes = flag(name, "The unit of `[service.NAME]` is active.")
    metrics = (ACTIVE,)
    runs_programs = True

    def user_of(self, target: Target[Settings]) -> Optional[str]:
        return "root"  # others need D-Bus, whose faults are not this unit's

    def remedy(self, target: Target[Settings], has_hung: bool) -> str:
        return f"systemctl status {target.settings['unit'] or target.name}"

    def examine(self, host: Host, settings: Settings, findings: Findings) -> None:
        unit = settings["unit"] or f"{findings.check}.service"
        if not host.live:
            return findings.cannot_tell("no program is run on a captured node")
        result = programs.run_tool("systemctl", "show", "-p", ",".join(PROPERTIES), "--", unit)
        if result.code:
            return findings.cannot_tell(f"systemctl: {result.complaint()}")
        shown = dict(line.partition("=")[::2] for line in result.out.splitlines())
        loaded, active, detail, pid = (shown.get(each, "") for each in PROPERTIES)
        is_active = active in ("active", "reloading", "refreshing")
        findings.export(ACTIVE, is_active)
        findings.extras = findings.extras._replace(watch=int(pid or 0))
        text = f"{unit} is {active} ({detail if loaded == 'loaded' else loaded})"
        return findings.note(text) if is_active else findings.fault(text)


PROBE = Service()
