"""Ask a program for its version, which also shows that it runs."""

import re
from typing import Optional, TypedDict

from nodeagent.probes.software.cache import Cache
from nodeagent.system import programs
from nodeagent.system.host import Host

# What the dynamic loader says when it refuses a program. It may then exit with a mere 1.
LOADER_REFUSAL = (
    r"version [`'][^']+' not found \(required by|error while loading shared libraries"
    r"|symbol lookup error: |CPU ISA level is lower than required|Fatal glibc error"
)
NUMBER = r"\d{1,9}(?:[./]\d{1,9}){0,5}"


class Run(TypedDict):
    """What came of running a program for its version."""

    version: Optional[str]
    fault: str


def version_of(cache: Cache, argv: list[str], pattern: str = "") -> Run:
    run = cache.ask(
        " ".join(argv),
        lambda: run_for_version(cache.host, argv, pattern, {}),
        files_of=lambda run: argv[:1],
        is_fault=lambda run: run["fault"],
    )
    return run or Run(version=None, fault="")


def run_for_version(host: Host, argv: list[str], pattern: str, env: dict[str, str]) -> Run:
    try:
        result = programs.run(argv, env)
        # Open MPI 5 does not start without a HOME, which a job can set.
        if result.code > 0 and "HOME" not in env:
            result = programs.run(argv, {**env, "HOME": "/"})
    except OSError as error:
        return {"version": None, "fault": f"{argv[0]} does not run: {error.strerror}"}
    # 126 and 127 mean that it could not start. Other codes may only mean an unknown option.
    is_refused = result.code > 0 and re.search(LOADER_REFUSAL, result.err)
    if not result.cut_short and (result.code < 0 or result.code in (126, 127) or is_refused):
        return {
            "version": None,
            "fault": f"{argv[0]} does not run: {host.quote(result.complaint())}",
        }
    worked = result.cut_short or result.code == 0
    return {
        "version": parse_version(f"{result.out}\n{result.err}", pattern) if worked else None,
        "fault": "",
    }


def parse_version(output: str, pattern: str = "") -> Optional[str]:
    """The first line that has a version gives it. Later ones tend to name libraries."""
    if pattern:
        found = re.search(pattern, output, re.MULTILINE)
        return found[min(found.re.groups, 1)] if found else None
    lines = output.strip()[:2000].splitlines()
    sound = (line for line in lines if not re.search(r"(?i)\b(warning|copyright)\b", line))
    return next(filter(None, map(version_in, sound)), None)


def version_in(line: str) -> Optional[str]:
    if update := re.search(r"Version (\d{4}) Update (\d+)", line):  # Intel's way
        return f"{update[1]}.{update[2]}"
    dotted = rf"(?<![\w./])[vV]?(\d{{1,9}}\.{NUMBER})"
    # Brackets hold a packager's build. A number with no dot counts only if it is called a version.
    unbracketed = re.sub(r"\([^()]*\)", "", line)
    named = rf"(?i)\bversion:?\s+v?({NUMBER})"
    for pattern, text in ((dotted, unbracketed), (dotted, line), (named, unbracketed)):
        if found := re.search(pattern, text, re.ASCII):
            return found[1].replace("/", ".")  # ROOT wrote 6.26/10
    return None
