"""Check the config files, and change nothing."""

from argparse import ArgumentParser

from nodeagent.commands import terminal
from nodeagent.commands.arguments import ReportArguments, add_format
from nodeagent.config import validate
from nodeagent.config.load import load
from nodeagent.model import BadInput


def add_options(parser: ArgumentParser) -> None:
    add_format(parser)


def main(arguments: ReportArguments) -> int:
    try:
        config = load(arguments.config)
        if config["expressions"]:
            from nodeagent.runtime.supervisor import Supervisor

            Supervisor().call("HTCondor's tools", lambda: validate.check_expressions(config), 60)
    except BadInput as problem:
        if arguments.format == "json":
            terminal.as_json({"ok": False, "error": str(problem)})
        raise
    files, warnings = config["loaded"]["files"], validate.warnings(config)
    if arguments.format == "json":
        terminal.as_json({"ok": True, "files": files, "warnings": warnings})
    else:
        checked = [
            ("ok", file) for file in files or ["there is no config file; the defaults apply"]
        ]
        terminal.table([*checked, *(("note", warning) for warning in warnings)])
    return 0
