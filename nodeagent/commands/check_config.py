from argparse import Namespace

from nodeagent.commands import terminal as report
from nodeagent.config import validate as vetting
from nodeagent.config.load import load
from nodeagent.model import BadInput


def main(arguments: Namespace) -> int:
    try:
        config = load(arguments.config)
        if config["expressions"]:
            from nodeagent.runtime.supervisor import Children

            Children().call("HTCondor's tools", lambda: vetting.check_expressions(config), 60)
    except BadInput as problem:
        if arguments.format == "json":
            report.as_json({"ok": False, "error": str(problem)})
        raise
    files, warnings = config["loaded"]["files"], vetting.warnings(config)
    if arguments.format == "json":
        report.as_json({"ok": True, "files": files, "warnings": warnings})
    else:
        checked = [
            ("ok", file) for file in files or ["there is no config file; the defaults apply"]
        ]
        report.table([*checked, *(("note", warning) for warning in warnings)])
    return 0
