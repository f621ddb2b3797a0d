"""The system calls that Python does not offer."""

import ctypes
import os

PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *args: object) -> int:
    result: int = getattr(_libc, function)(*args)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def become_subreaper() -> None:
    """Make this process the parent of any descendant that loses its own."""
    call("prctl", PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
