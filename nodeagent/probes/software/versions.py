"""Ask a program for its version, which also shows that it runs."""

import re
from typing import Optional, TypedDict

from nodeagent.system import programs
from nodeagent.system.host import Host


class Run(TypedDict):
    """What came of running a program for its version."""

    version: Optional[str]
    fault: str


class Version(Run):
    """The same, with what it holds for."""

    key: object  # the command line and the files' fingerprint; only ever compared


def fingerprint(host: Host, *paths: str) -> object:
    """Changes when one of these files does, or when a shared library comes or goes."""
    found = map(host.stat, (*paths, "/etc/ld.so.cache"))
    return [each and [each.st_ino, each.st_size, each.st_ctime_ns] for each in found]


def version_of(host: Host, argv: list[str], last: Optional[Version]) -> Version:
    """A program that has not changed is not run again."""
    key = [argv, fingerprint(host, argv[0])]
    if last and last["key"] == key:
        return last
    run = host.ask(" ".join(argv), lambda: run_for_version(host, argv)) or Run(
        version=None, fault=""
    )
    return Version(key=key, version=run["version"], fault=run["fault"])


def run_for_version(host: Host, argv: list[str]) -> Run:
    result = programs.run(argv, env={})
    if result.code > 0:  # Open MPI 5 does not start without a HOME, which a job can set
        result = programs.run(argv, env={"HOME": "/"})
    # 126 and 127 mean that it could not start. Other codes may only mean an unknown option.
    if not result.cut_short and (result.code < 0 or result.code in (126, 127)):
        return {
            "version": None,
            "fault": f"{argv[0]} does not run: {host.quote(result.complaint())}",
        }
    worked = result.cut_short or result.code == 0
    return {
        "version": parse_version(f"{result.out}\n{result.err}") if worked else None,
        "fault": "",
    }


def parse_version(output: str) -> Optional[str]:
    """The first dotted number, preferably outside brackets: those hold the packager's build."""
    head = output.strip()[:2000]
    for text in (re.sub(r"\([^()]*\)", "", head), head):
        if found := re.search(r"(?<![\w.])[vV]?(\d{1,9}(?:\.\d{1,9}){1,5})", text, re.ASCII):
            return found[1]
    return None
