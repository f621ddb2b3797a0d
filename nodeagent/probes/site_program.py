"""Run a site's own program, but only if no other user can change what it does."""

import os
import re
import stat
from collections.abc import Iterator
from typing import Annotated, Any, Optional

from nodeagent.model import Problem
from nodeagent.probes.base import ProbeSettings
from nodeagent.settings import arguments, entry, user_name
from nodeagent.system import programs, users
from nodeagent.system.host import Host
from nodeagent.system.programs import Result

MAX_OUTPUT = 256 * 1024
MAX_SHOWN = 4096
INTERPRETERS = r"(ba|da|z|k|t?c)?sh|(python|perl|ruby|php|lua|tclsh)[\d.]*|env|timeout|nice"
# Variables that say where code is loaded from.
CODE_VARIABLES = r"PATH|BASH_ENV|LD_(LIBRARY_PATH|PRELOAD|AUDIT)|PYTHON(PATH|HOME)|(PERL5?|RUBY)LIB"
# Whoever starts the agent is trusted. It is read here, before any child drops root.
OWN_USER = os.geteuid()


def command(value: Any) -> list[str]:
    if not isinstance(value, list) or not arguments(value) or not value[0].startswith("/"):
        raise ValueError('a list that starts with an absolute path, such as ["/opt/check", "-q"]')
    return value


def variables(value: Any) -> dict[str, str]:
    if not isinstance(value, dict) or not all(
        re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
        and type(v) in (str, int)
        and "\0" not in str(v)
        for name, v in value.items()
    ):
        raise ValueError('a table of strings, such as { SCRATCH = "/pool", DEBUG = "true" }')
    return {name: str(each) for name, each in value.items()}


class ProgramSettings(ProbeSettings):
    """What an entry that runs a site's program has. Its probe's `user_of` returns `user`."""

    command: Annotated[
        list[str], entry(None, command, "The program and its arguments; no shell is run.")
    ]
    user: Annotated[
        Optional[str],
        entry(
            None,
            user_name,
            "Who runs it in place of `probe_user`, such as `condor` or `root`, and may own it.",
        ),
    ]
    env: Annotated[
        dict[str, str], entry({}, variables, "Its environment, besides the system's PATH.")
    ]


class NotRun(Problem):
    """The program was refused, or could not be started."""


def run(host: Host, settings: ProgramSettings) -> Result:
    """In the child, which is already the right user. Only for a live host."""
    argv, user = settings["command"], settings["user"]
    owners = {0, OWN_USER}
    env = {"PATH": programs.SYSTEM_PATH}
    try:
        if user:
            _confirm_user(user)
            owners.add(os.geteuid())
            folders = env["PATH"].split(":")
            env["PATH"] = ":".join(f for f in folders if not _doubt(host, f, owners, whole=True))
        env.update(settings["env"])
        files = list(_code_files(host, argv, env["PATH"]))
        checks = [(path, False) for path in files]
        if user:  # a way into this account is worth more than one into the probe user's
            checks += ((place, True) for place in _code_places(files, env))
        for path, whole in checks:
            if doubt := _doubt(host, path, owners, whole):
                raise NotRun(f"refused to run {argv[0] if whole else path}: {doubt}")
        return programs.run(argv, env, limit=MAX_OUTPUT)
    except OSError as error:
        raise NotRun(f"cannot run {error.filename or argv[0]}: {error.strerror}") from None


def shown_output(result: Result) -> str:
    """For `Reading.output`."""
    parts = (result.out.rstrip(), result.err.strip() and f"on stderr:\n{result.err.rstrip()}")
    cut = (p if len(p) <= MAX_SHOWN else f"{p[:MAX_SHOWN]}\n..." for p in parts if p)
    return "\n".join("\n".join(cut).splitlines())


def _confirm_user(name: str) -> None:
    if OWN_USER != 0 and users.look_up(name)["uid"] != OWN_USER:
        raise NotRun(f"only root can run it as {name}")


def _code_files(host: Host, words: list[str], search_path: str, depth: int = 0) -> Iterator[str]:
    """The program, what an interpreter is given to run, and the interpreters that those name."""
    for word in words:
        path = _located(word, search_path) or _located(word.partition(" ")[0], search_path)
        if not path:
            if word.startswith("/"):
                yield word  # someone might create it
            continue
        yield path
        try:
            first_line = re.findall(r"\A#!(.*)", host.read(path, 256))
        except OSError:  # a script has to be readable to run, so this is a binary
            first_line = []
        if first_line and depth < 5:  # the kernel follows no more
            yield from _code_files(host, first_line[0].split(), search_path, depth + 1)
        if not re.fullmatch(INTERPRETERS, os.path.basename(path)):
            return


def _located(word: str, search_path: str) -> str:
    """The file that a word names for a program that starts in /, or ""."""
    folders = ["/"] if "/" in word else ["/", *search_path.split(":")]
    return next(filter(os.path.isfile, (os.path.join("/", f, word) for f in folders)), "")


def _code_places(files: list[str], env: dict[str, str]) -> Iterator[str]:
    """Where it will look for more code. Python, for one, imports from a script's own folder."""
    yield from (os.path.dirname(os.path.realpath(path)) for path in files)
    for name, value in env.items():
        if re.fullmatch(CODE_VARIABLES, name):
            yield from re.split(r"[: ]" if name.startswith("LD_") else ":", value)


def _doubt(host: Host, path: str, owners: set[int], whole: bool) -> str:
    """Who else can change a path, or ""; with `whole`, or add a file to the folder at its end."""
    open_folder = ""
    for step, link in host.steps(path):
        try:
            found = os.lstat(step)
        except (FileNotFoundError, NotADirectoryError):
            whole = True
            break
        if found.st_uid not in owners:
            return f"{step} belongs to user {found.st_uid}, not to root or the `user` that runs it"
        open_folder = step if found.st_mode & 0o022 and not link else ""
        # In a sticky folder nobody can replace what another owns.
        if open_folder and not (stat.S_ISDIR(found.st_mode) and found.st_mode & stat.S_ISVTX):
            whole = True
            break
    return f"{open_folder} is writable by others than its owner" if open_folder and whole else ""
