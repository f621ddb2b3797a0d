"""The config that makes the starter run the gate's hook."""

import os
import sys

import nodeagent

KEYWORD = "NODEAGENT"
HOOK = f"{KEYWORD}_HOOK_PREPARE_JOB"
DEFAULT_KEYWORD = "STARTER_DEFAULT_JOB_HOOK_KEYWORD"
FORCED_KEYWORD = "STARTER_JOB_HOOK_KEYWORD"
PROGRAM = os.path.join(os.path.dirname(nodeagent.__file__), "gate_hook.py")
# A hook that is missing or exits with an error keeps every job off the node, or holds it. So the
# hook is a shell, which is always there, and which succeeds whatever becomes of our program.
# It reads what is left of the job's ad, or the starter would fail to write a large one.
WRAPPER = 'timeout -s KILL 150 "$@" 2>/dev/null; cat >/dev/null; exit 0'


def command(socket_path: str) -> list[str]:
    return ["/bin/sh", "-c", WRAPPER, "gate", sys.executable, "-IS", PROGRAM, socket_path]


def knobs(socket_path: str) -> list[str]:
    """The hook runs after the input has arrived, so that the job starts right after the check."""
    shell, *arguments = command(socket_path)
    quoted = " ".join("'" + each.replace("'", "''") + "'" for each in arguments)
    return [
        f"{HOOK} = {shell}",
        f"{HOOK}_ARGS = {quoted.replace('$', '$(DOLLAR)')}",
        f"if ! defined {DEFAULT_KEYWORD}",
        f"{DEFAULT_KEYWORD} = {KEYWORD}",
        "endif",
    ]
