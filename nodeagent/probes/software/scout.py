"""Look at a path that may hang, from a process that the reading can leave behind."""

import os
import select
import signal
from binascii import crc32
from collections.abc import Callable

from nodeagent.model import Overloaded
from nodeagent.system import mounts, processes
from nodeagent.system.host import Host


def tag_for(pattern: str) -> int:
    """It differs with the mounts, so that a scout stuck on an old mount bars no new one."""
    ids = mounts.ids_by_point(Host().text(mounts.MOUNTINFO))
    place = [ids[point] for point in ids if mounts.lies_on(pattern, point)]
    return crc32(f"scout {pattern} {place}".encode(errors="replace")) | 1 << 32


def is_one_stuck(pattern: str) -> bool:
    """Whether an earlier scout for this pattern was killed and is still there."""
    ours = (pid for pid, process in processes.left_hanging() if process.uid == os.geteuid())
    return tag_for(pattern) in map(processes.tag_of, ours)


def ends_in_time(pattern: str, look: Callable[[], object], seconds: float) -> bool:
    """Whether `look` returns or raises in time. Raises Overloaded if that proves nothing."""
    tag, (ended, end) = tag_for(pattern), os.pipe()
    try:
        pid = os.fork()
    except OSError as error:
        raise Overloaded(f"cannot start a process: {error.strerror}") from None
    if pid == 0:
        try:
            # With the reading's group or tag, a stuck scout would bar every further reading.
            os.setpgid(0, 0)
            processes.set_tag(tag)
            look()
        finally:
            os._exit(0)
    os.close(end)
    has_ended = bool(select.select([ended], [], [], seconds)[0])
    os.close(ended)
    if has_ended:
        os.waitpid(pid, 0)
        return True
    was_starved = processes.was_starved(pid, seconds)
    os.kill(pid, signal.SIGKILL)
    if was_starved:
        raise Overloaded(f"{pattern} gave no answer in {seconds:.2g}s: the node is overloaded")
    return False
