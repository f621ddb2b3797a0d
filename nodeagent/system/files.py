"""Where the agent keeps its files, and how it writes and locks them."""

import fcntl
import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Optional

from nodeagent.model import Problem
from nodeagent.system.host import Host


class Places(NamedTuple):
    """The folders of one agent."""

    run: str  # gone after a reboot
    kept: str  # survives a reboot
    private: bool  # not the node's own agent, so it tells no scheduler anything

    @property
    def fragment(self) -> str:
        return f"{self.run}/startd.conf"

    @property
    def state(self) -> str:
        return f"{self.run}/state.json"

    @property
    def gate(self) -> str:
        return f"{self.run}/gate.socket"

    @property
    def lock(self) -> str:
        return f"{self.run}/agent.lock"


SYSTEM = Places("/run/nodeagent", "/var/lib/nodeagent", private=False)


def own_places() -> Places:
    """Where an agent that is started by this user writes."""
    folder = os.environ.get("NODEAGENT_DIR")
    if not folder:
        if os.geteuid() == 0:
            return SYSTEM
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        folder = f"{cache}/nodeagent"
    return Places(os.path.abspath(folder), os.path.abspath(folder), private=True)


def places_to_change(what: str) -> Places:
    """Refuses an ordinary user where the node has an agent: they would change only their own."""
    places = own_places()
    if places != places_to_read():
        raise Problem(f"only root can {what}")
    return places


def places_to_read() -> Places:
    """Where the agent is that a user asks about: the node's, if it has one."""
    is_node_agent = not os.environ.get("NODEAGENT_DIR") and os.path.exists(SYSTEM.state)
    return SYSTEM if is_node_agent else own_places()


def read(path: str) -> Optional[bytes]:
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return None


def write(
    path: str,
    data: bytes,
    check: Optional[Callable[[str], None]] = None,
    durable: bool = False,
    mode: int = 0o644,
) -> None:
    """Replace a file whole or not at all. The draft's name starts with a dot, to hide it."""
    folder, name = os.path.split(path)
    draft = f"{folder}/.{name}.new"
    os.makedirs(folder, exist_ok=True)
    try:
        remove(draft)
        with open(draft, "xb") as file:
            os.fchmod(file.fileno(), mode)
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if check:
            check(draft)
        os.rename(draft, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def lock(path: str, wait: bool = False) -> Optional[int]:
    """A descriptor that holds the lock, or None. No other user can open the file to block us."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def lock_holder(path: str) -> int:
    """The process that holds a lock, or 0."""
    host = Host()
    found = host.stat(path)
    if found:
        file = f"{os.major(found.st_dev):02x}:{os.minor(found.st_dev):02x}:{found.st_ino}"
        for fields in map(str.split, host.text("/proc/locks").splitlines()):
            if fields[1] == "FLOCK" and fields[5] == file:
                return max(int(fields[4]), 0)
    return 0


def boot_id() -> str:
    return Host().text("/proc/sys/kernel/random/boot_id")
