"""Time since the boot, so that a node in a reboot loop takes no job."""

from typing import Annotated

from nodeagent.model import Metric, Reading
from nodeagent.probes.base import Target
from nodeagent.probes.checks.base import Check, CheckSettings, Findings, flag, sooner
from nodeagent.settings import AgentSettings, Setting, duration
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
    _due_in = 0.0  # in the daemon: seconds until the node has been up long enough

    def share(self, target: Target[Settings], reading: Reading) -> list[str]:
        self._due_in = target.settings["min"] - sum(each["value"] for each in reading.samples)
        return []

    def interval(self, target: Target[Settings], agent: AgentSettings) -> float:
        return sooner(target.settings["interval"], self._due_in)

    def examine(self, host: Host, settings: Settings, findings: Findings) -> None:
        seconds = float(host.read("/proc/uptime").split()[0])
        findings.export(UPTIME, seconds)
        if seconds < settings["min"]:
            findings.fault(f"up for {span(seconds)}, under {span(settings['min'])}")
        findings.note(f"up for {span(seconds)}")


PROBE = Uptime()
