"""Check the config files, and change nothing."""

from argparse import ArgumentParser
from typing import Protocol

from nodeagent.commands import terminal
from nodeagent.commands.arguments import ReportArguments, add_format
from nodeagent.config import sources, validate
from nodeagent.config.load import merge
from nodeagent.model import BadInput
from nodeagent.system.host import Host
from nodeagent.text import log, printable


class CheckArguments(ReportArguments, Protocol):
    """Of `check-config`."""

    strict: bool
    print: bool


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help="fail on what cannot be checked here")
    parser.add_argument(
        "--print", action="store_true", help="show the merged config, with each key's file"
    )
    add_format(parser)


def main(arguments: CheckArguments) -> int:
    texts, errors = {}, []
    try:
        for file in sources.find_files(arguments.config, Host()):
            try:
                texts[file] = sources.read(file)
            except BadInput as problem:
                errors.append(str(problem))
    except BadInput as problem:
        errors.append(str(problem))
    config, messages = merge(texts)
    found = validate.review(config)
    errors += messages + found.errors
    failures = errors or (found.unchecked if arguments.strict else [])
    shows_config = arguments.print and not errors

    if arguments.format == "json":
        report = {"ok": not failures, "files": list(texts), **found._asdict(), "errors": errors}
        report.update({"error": failures[0]} if failures else {})
        terminal.as_json(report | ({"config": as_data(texts)} if shows_config else {}))
    else:
        files = list(texts) or ["there is no config file; the defaults apply"]
        rows = [("ok", file) for file in files if not (failures or shows_config)]
        rows += [("note", warning) for warning in found.warnings]
        rows += [("unchecked", each) for each in found.unchecked if each not in failures]
        if shows_config:
            lines = [*as_toml(texts), *(f"# {kind}: {text}" for kind, text in rows)]
            print(*map(printable, lines), sep="\n")
        else:
            terminal.table(rows)
    for failure in failures:
        log(f"nodeagent: {'' if errors else 'unchecked: '}{failure}")
    return BadInput.exit_code if failures else 0


def as_toml(texts: dict[str, str]) -> list[str]:
    from nodeagent.config.listing import merged, toml

    lines = []
    for title, keys in merged(texts).items():
        lines += [f"[{title}]", *(f"{k.key} = {toml(k.value)}  # {k.file}" for k in keys), ""]
    return lines


def as_data(texts: dict[str, str]) -> dict[str, object]:
    from nodeagent.config.listing import merged

    return {title: [line._asdict() for line in keys] for title, keys in merged(texts).items()}
