"""A site's own check, with the exit codes and the first line of a monitoring plugin."""

import re
from typing import Optional

from nodeagent.model import Metric
from nodeagent.probes import site_program
from nodeagent.probes.base import Target
from nodeagent.probes.checks.base import Check, CheckSettings, Findings, flag
from nodeagent.system.host import Host
from nodeagent.text import shorten

CODE = Metric("check_exit_code", ("check",), "How the command exited; negative for a signal.")
FIGURE = Metric("check_figure", ("check", "label"), "Performance data, in the plugin's own unit.")
PASSES, WARNS, CANNOT_TELL = 0, 1, 3
PERFORMANCE = r"(?:^|\s)(?:'([^']{1,100})'|([^\s'=]{1,100}))=(-?[0-9]{1,18}(?:\.[0-9]{1,18})?)"
MAX_FIGURES = 20


class Settings(site_program.ProgramSettings, CheckSettings):
    """A [check.NAME] table."""


class Plugin(Check[Settings]):
    """Any ending but the three named above is a fault."""

    name = "check"
    settings = Settings
    attributes = flag(name, "The command of `[check.NAME]` exits 0, or 1 for a warning.")
    metrics = (CODE, FIGURE)
    runs_programs = True

    def mistake(self, settings: Settings) -> str:
        return "" if settings["command"] else "expected a command"

    def user_of(self, target: Target[Settings]) -> Optional[str]:
        return target.settings["user"]

    def examine(self, host: Host, settings: Settings, findings: Findings) -> None:
        if not host.live:
            return findings.cannot_tell("no program is run on a captured node")
        program = settings["command"][0]
        findings.extras = findings.extras._replace(paths=[program])
        try:
            result = site_program.run(host, settings)
        except site_program.NotRun as problem:
            return findings.fault(str(problem))
        line, _, data = result.out.removeprefix("\ufeff").strip().partition("\n")[0].partition("|")
        text = result.cut_short or shorten(line.strip()) or f"{program}: {result.complaint()}"
        figures = {quoted or bare: n for quoted, bare, n in re.findall(PERFORMANCE, data[:8192])}
        findings.export(CODE, result.code)
        for label, figure in list(figures.items())[:MAX_FIGURES]:
            findings.export(FIGURE, float(figure), label)
        findings.extras = findings.extras._replace(
            output=site_program.shown_output(result), warning=text if result.code == WARNS else ""
        )
        if result.code == CANNOT_TELL:
            return findings.cannot_tell(text)
        is_fine = result.code in (PASSES, WARNS) and not result.cut_short
        return findings.note(text) if is_fine else findings.fault(text)


PROBE = Plugin()
