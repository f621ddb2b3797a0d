"""Run a program with no shell. Only children call this: starting a program can block for good."""

import errno
import os
import select
import signal
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from nodeagent.model import Overloaded, Problem
from nodeagent.system.processes import was_starved

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
NOT_INSTALLED = 127


class Result(NamedTuple):
    """How a program ended, and what it printed."""

    code: int  # negative for a signal
    out: str
    err: str
    cut_short: str = ""  # why the program was killed, if it was

    def output(self, failure: str) -> str:
        if self.code:
            raise Problem(f"{failure}: {self.complaint()}")
        return self.out

    def complaint(self) -> str:
        lines = [line.strip() for line in (self.err or self.out).splitlines() if line.strip()]
        return self.cut_short or " ".join(lines[:3])[:300] or ending(self.code)


def ending(code: int) -> str:
    return f"exit status {code}" if code >= 0 else f"signal {-code} ({signal.strsignal(-code)})"


def run(
    argv: Sequence[str],
    env: Mapping[str, str],
    limit: int = 64 * 1024,
    timeout: float = float("inf"),
    stdin: bytes = b"",
) -> Result:
    """Read until the program exits, not until its pipes close: what it forks may keep them."""
    (out, out_end), (err, err_end), (feed_end, feed) = os.pipe(), os.pipe(), os.pipe()
    ends = (feed_end, out_end, err_end)
    try:
        pid = os.posix_spawn(
            argv[0],
            list(argv),
            env,
            file_actions=[(os.POSIX_SPAWN_DUP2, end, at) for at, end in enumerate(ends)],
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.ENOMEM):
            raise Overloaded(f"cannot start a process: {error.strerror}") from None
        raise
    finally:
        for end in ends:
            os.close(end)
    _feed(feed, stdin)
    deadline = time.monotonic() + timeout
    output = {out: bytearray(), err: bytearray()}
    pipes = [out, err]
    cut_short, is_starved, exited, status = "", False, 0, 0
    while pipes and not cut_short:
        ready = select.select(pipes, [], [], 0 if exited else 0.05)[0]
        for pipe in ready:
            chunk = os.read(pipe, 65536)
            output[pipe] += chunk
            if not chunk:
                pipes.remove(pipe)
        if len(output[out]) + len(output[err]) > limit:
            cut_short = f"printed more than {limit // 1024} KiB"
        elif time.monotonic() > deadline:
            cut_short, is_starved = f"gave no answer in {timeout:g}s", was_starved(pid, timeout)
        elif not ready:
            if exited:
                break
            exited, status = os.waitpid(pid, os.WNOHANG)
    os.close(out)
    os.close(err)
    if not exited:
        if cut_short:
            os.kill(pid, signal.SIGKILL)
        status = os.waitpid(pid, 0)[1]
    code = os.waitstatus_to_exitcode(status)
    if is_starved:
        raise Overloaded(f"{argv[0]} {cut_short}: the node is overloaded")
    if code == -signal.SIGKILL and not cut_short:
        raise Overloaded(f"{argv[0]} was killed, perhaps for lack of memory")
    texts = (data[:limit].decode(errors="replace") for data in output.values())
    return Result(code, next(texts), next(texts), cut_short)


def _feed(pipe: int, data: bytes) -> None:
    """For a program that reads all its input before it prints much."""
    with suppress(BrokenPipeError), open(pipe, "wb") as file:
        file.write(data)


def find_tool(name: str, folders: Iterable[str] = ()) -> str:
    """Where one of the scheduler's or the system's own tools is, or "" if it is not installed."""
    for folder in (*folders, *f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}".split(":")):
        if folder.startswith("/") and os.access(f"{folder}/{name}", os.X_OK):
            return f"{folder}/{name}"
    return ""


def run_tool(
    name: str,
    *args: str,
    timeout: float = 15,
    folders: Iterable[str] = (),
    stdin: str = "",
    env: Mapping[str, str] = {},
) -> Result:
    path = find_tool(name, folders)
    if not path:
        return Result(NOT_INSTALLED, "", f"{name} is not installed")
    return run([path, *args], {**os.environ, **env}, 64 << 20, timeout, stdin.encode())
