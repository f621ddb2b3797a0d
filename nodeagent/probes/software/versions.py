"""Ask a program for its version, which also shows that it runs."""

import re
from typing import Any, Optional

from nodeagent.model import Settings
from nodeagent.system import programs
from nodeagent.system.host import Host


def fingerprint(host: Host, *paths: str) -> list[Any]:
    """Changes when one of these files does, or when a shared library comes or goes."""
    found = map(host.stat, (*paths, "/etc/ld.so.cache"))
    return [each and [each.st_ino, each.st_size, each.st_ctime_ns] for each in found]


def version_of(host: Host, argv: list[str], memo: Any) -> Settings:
    """A program that has not changed is not run again."""
    key = [argv, fingerprint(host, argv[0])]
    if memo and memo["key"] == key:
        return dict(memo)
    answer = host.ask(" ".join(argv), lambda: run_for_version(argv))
    return {"key": key, **(answer or {"version": None, "fault": ""})}


def run_for_version(argv: list[str]) -> Settings:
    result = programs.run(argv, env={})
    if result.code > 0:  # Open MPI 5 does not start without a HOME, which a job can set
        result = programs.run(argv, env={"HOME": "/"})
    # Any other exit status can mean no more than that it does not know the option.
    if not result.cut_short and (result.code < 0 or result.code in (126, 127)):
        return {"version": None, "fault": f"{argv[0]} does not run: {result.complaint()}"}
    worked = result.cut_short or result.code == 0
    return {
        "version": parse_version(f"{result.out}\n{result.err}") if worked else None,
        "fault": "",
    }


def parse_version(output: str) -> Optional[str]:
    """Brackets hold a packager's build, which is not the program's version."""
    head = output.strip()[:2000]
    for text in (re.sub(r"\([^()]*\)", "", head), head):
        if found := re.search(r"(?<![\w.])[vV]?(\d{1,9}(?:\.\d{1,9}){1,5})", text, re.ASCII):
            return found[1]
    return None
