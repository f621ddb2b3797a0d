"""The mount table, which can be read even when a mount hangs."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple

MOUNTINFO = "/proc/self/mountinfo"


class Mount(NamedTuple):
    """One line of the mount table."""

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


def ids_by_point(mountinfo: str) -> dict[str, str]:
    """The id of the topmost mount at each point. Far quicker than `parse` on a long table."""
    rows = (line.split(" ", 5) for line in mountinfo.split("\n"))
    return {row[4].replace("\\040", " "): row[0] for row in rows if len(row) > 5}


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def lies_on(pattern: str, point: str) -> bool:
    """Whether a path that the glob matches is at or below this mount point."""
    parts, point_parts = pattern.split("/"), point.rstrip("/").split("/")
    return len(parts) >= len(point_parts) and all(map(fnmatchcase, point_parts, parts))


def holder(mounts: list[Mount], path: str) -> Mount:
    """The mount that a path is on: the innermost, and of several stacked the last."""
    above = [mount for mount in mounts if is_within(path, mount.point)]
    return max(
        reversed(above), key=lambda mount: len(mount.point), default=Mount("", "", "/", "", "")
    )
