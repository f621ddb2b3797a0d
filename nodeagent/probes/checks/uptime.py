"""Time since the boot, so that a node in a reboot loop takes no job."""

from typing import Annotated

from nodeagent.model import Metric
from nodeagent.probes.checks.base import Check, CheckSettings, Findings, flag
from nodeagent.settings import Setting, duration
from nodeagent.system.host import Host
from nodeagent.text import span

UPTIME = Metric("uptime_seconds", (), "Time since the boot.")


class Settings(CheckSettings):
    """The [uptime] table."""

    min: Annotated[float, Setting("5m", duration, "How long the node must have been up.")]


class Uptime(Check[Settings]):
    """It only rises, so it needs no hysteresis."""

    name = "uptime"
    settings = Settings
    attributes = flag(name, "The node has been up for `[uptime] min`.", False)
    metrics = (UPTIME,)
    advice = "wait; `last reboot` shows whether the node keeps restarting"
    is_light = True

    def examine(self, host: Host, settings: Settings, findings: Findings) -> None:
        seconds = float(host.read("/proc/uptime").split()[0])
        findings.export(UPTIME, seconds)
        if seconds < settings["min"]:
            findings.fault(f"up for {span(seconds)}, under {span(settings['min'])}")
            findings.extras = findings.extras._replace(due_in=settings["min"] - seconds)
        findings.note(f"up for {span(seconds)}")


PROBE = Uptime()
