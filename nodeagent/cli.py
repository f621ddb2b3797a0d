"""The command line. A command's module is imported only when it is called."""

import argparse
import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import NoReturn, Optional

from nodeagent import __version__
from nodeagent.model import Problem
from nodeagent.text import log

COMMANDS = {
    "probe": "probe this node and print what it would advertise",
    "apply": "probe once and publish",
    "withdraw": "take everything back",
    "run": "run the daemon in the foreground",
    "reload": "make the daemon read its config again, and fail if that is bad",
    "status": "show what the daemon advertises, holds back and has confirmed",
    "explain": "show an attribute's meaning, evidence and recent changes",
    "match": "tell whether a job matches this node, and which clause fails",
    "pool": "sum up the pool's nodes, or count those that could run a job",
    "doctor": "look for the usual traps, and give their remedies",
    "override": "set an attribute by hand for a while",
    "capture": "archive what the probes read, for `probe --root` to replay",
    "check-config": "check the config files",
    "expire": "wait, and withdraw the claims of a daemon that stays down (run by systemd)",
    "feed": "serve the daemon's advert to the PBS hook, or to LSF as an ELIM",
}


def module_of(command: str) -> ModuleType:
    return import_module(f"nodeagent.commands.{command.replace('-', '_')}")


def fixed_width(prog: str) -> argparse.HelpFormatter:
    """Asking the terminal for its width would load shutil, and three compressors with it."""
    return argparse.HelpFormatter(prog, width=80)


def build_parser(only: Optional[str] = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "nodeagent",
        description="Probe a compute node, and advertise what a job would find there.",
        formatter_class=fixed_width,
    )
    parser.add_argument("--version", action="version", version=f"nodeagent {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in [only] if only in COMMANDS else COMMANDS:
        summary = COMMANDS[name]
        command = commands.add_parser(
            name, help=summary, description=summary, formatter_class=fixed_width
        )
        if add_options := getattr(module_of(name), "add_options", None):
            add_options(command)
        command.add_argument(
            "--config", metavar="FILE", help="the config file; conf.d/*.toml beside it follows"
        )
    return parser


def main() -> NoReturn:
    gc.disable()  # commands are short; the daemon turns it on again
    os.umask(0o022)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if a caller ignores it, no child can be awaited
    # A standard descriptor that is closed would be taken by the next file that we open.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    sys.stdout = open(1, "w", encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.stderr = sys.stderr or open(2, "w", closefd=False)  # noqa: SIM115
    vars(argparse)["_"] = str  # we speak only English, and looking for translations is slow
    arguments = build_parser(sys.argv[1] if sys.argv[1:] else None).parse_args()
    try:
        # Children work in /, where a relative path would mean something else.
        arguments.config = arguments.config and os.path.abspath(arguments.config)
        code = module_of(arguments.command).main(arguments)
        sys.stdout.flush()
    except Problem as problem:
        with suppress(OSError):
            sys.stdout.flush()
        log(f"nodeagent: {problem}")
        code = problem.exit_code
    except BrokenPipeError:
        code = 128 + signal.SIGPIPE
    except OSError as error:
        log(
            f"nodeagent: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}"
        )
        code = 1
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    os._exit(code)  # tearing down the interpreter would take a tenth of a short command's time
