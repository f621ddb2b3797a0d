"""The mount table, which can be read even when a mount hangs."""

import re
from typing import NamedTuple

MOUNTINFO = "/proc/self/mountinfo"


class Mount(NamedTuple):
    id: str
    parent: str
    point: str
    type: str
    source: str


def parse(mountinfo: str) -> list[Mount]:
    mounts = []
    for line in mountinfo.split("\n"):
        before, _, after = (part.split(" ") for part in line.partition(" - "))
        if len(before) >= 5 and len(after) >= 2:
            point = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), before[4])
            mounts.append(Mount(before[0], before[1], point, after[0], after[1]))
    return mounts


def holder(mounts: list[Mount], path: str) -> Mount:
    """The mount that a path is on: the innermost, and of several stacked the last."""
    above = [mount for mount in mounts if f"{path}/".startswith(mount.point.rstrip("/") + "/")]
    return max(
        reversed(above), key=lambda mount: len(mount.point), default=Mount("", "", "/", "", "")
    )
