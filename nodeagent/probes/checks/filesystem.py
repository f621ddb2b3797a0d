"""A file system that jobs need: mounted, answering, writable and with room."""

import errno
import os
from contextlib import suppress
from typing import Annotated, Optional

from nodeagent.model import Metric
from nodeagent.probes.base import HUNG_MOUNT, Target
from nodeagent.probes.checks import amounts
from nodeagent.probes.checks.amounts import Amount, shown
from nodeagent.probes.checks.base import Check, CheckSettings, Findings, flag
from nodeagent.settings import absolute_path, boolean, entry, list_of, matching, user_name
from nodeagent.system import mounts, users
from nodeagent.system.host import Host

FREE = Metric("filesystem_free_bytes", ("check",), "Space that an ordinary user may fill.")
INODES = Metric("filesystem_free_inodes", ("check",), "Files that an ordinary user may make.")
types = list_of(matching(r"[\w.-]+", 'a type as `findmnt` shows it, such as "xfs"'))


class Settings(CheckSettings):
    """A [filesystem.NAME] table."""

    path: Annotated[str, entry(None, absolute_path, "A folder on it.")]
    mounted: Annotated[bool, entry(False, boolean, "Whether `path` must be a mount point.")]
    type: Annotated[list[str], entry([], types, "The type that it must have, or a list of them.")]
    writable: Annotated[bool, entry(False, boolean, "Whether to write a file in `path`.")]
    min_free: Annotated[
        Optional[Amount], entry(None, amounts.size_or_share, 'Such as `"20GB"` or `"5%"`.')
    ]
    min_inodes: Annotated[
        Optional[Amount], entry(None, amounts.count_or_share, 'Such as `100000` or `"5%"`.')
    ]
    user: Annotated[
        Optional[str],
        entry(None, user_name, "Who looks and writes, such as `condor`. Unset: the probe user."),
    ]


class Filesystem(Check[Settings]):
    """The mount table and `stat` answer for a dead server, so the file system itself is asked."""

    name = "filesystem"
    settings = Settings
    attributes = flag(name, "The file system answers, and is as `[filesystem.NAME]` describes it.")
    metrics = (FREE, INODES)

    def mistake(self, settings: Settings) -> str:
        return "" if settings["path"] else "expected a path"

    def shares_a_child(self, target: Target[Settings]) -> bool:
        return not target.settings["user"]

    def user_of(self, target: Target[Settings]) -> Optional[str]:
        return target.settings["user"]

    def paths(self, target: Target[Settings]) -> list[str]:
        return [target.settings["path"]]

    def remedy(self, target: Target[Settings], has_hung: bool) -> str:
        return HUNG_MOUNT if has_hung else f"findmnt --df --target {target.settings['path']}"

    def examine(self, host: Host, settings: Settings, findings: Findings) -> None:
        path = settings["path"]
        room = host.room(path)  # which also makes autofs mount it
        with suppress(PermissionError):  # a job need not be able to list it
            host.touch(path)
        if settings["mounted"] or settings["type"]:
            folder = host.resolve(path)
            mount = mounts.holder(mounts.parse(host.text(mounts.MOUNTINFO)), folder)
            if settings["mounted"] and mount.point != folder:
                return findings.fault(f"nothing is mounted on {path}")
            wanted = [each.lower() for each in settings["type"]]
            if wanted and {mount.type, mount.type.replace("nfs4", "nfs")}.isdisjoint(wanted):
                return findings.fault(f"{path} is {mount.type}, not {' or '.join(wanted)}")
        if room:
            judge_room(room, settings, findings)
        else:
            findings.note(f"{path} answers")
        if settings["writable"] and host.live:
            if settings["user"] and users.look_up(settings["user"])["uid"] != os.geteuid():
                return findings.cannot_tell(f"only root can write as {settings['user']}")
            try:
                write_in(path)
            except OSError as error:
                hint = "; set `user` to one who may" if error.errno == errno.EACCES else ""
                findings.fault(f"cannot write in {path}: {error.strerror}{hint}")
        return None


def judge_room(room: os.statvfs_result, settings: Settings, findings: Findings) -> None:
    free, total = room.f_bavail * room.f_frsize, room.f_blocks * room.f_frsize
    least = amounts.of(settings["min_free"], total) if settings["min_free"] else 0
    findings.export(FREE, free)
    findings.at_least(
        free, least, total, f"{settings['path']} has {shown(free)} free", shown(least)
    )
    if room.f_files:  # btrfs and others make inodes as they go
        findings.export(INODES, room.f_favail)
        if settings["min_inodes"]:
            least = amounts.of(settings["min_inodes"], room.f_files)
            text = f"{settings['path']} has {room.f_favail} free inodes"
            findings.at_least(room.f_favail, least, room.f_files, text, f"{least:.0f}")


def write_in(folder: str) -> None:
    """The file has no name while it is written, so even a child that is killed leaves nothing.

    It is not synced: on a disk that jobs keep busy, that can take minutes.
    """
    try:
        file = os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:  # as on NFS
            raise
        path = f"{folder}/.nodeagent-{os.urandom(8).hex()}"
        file = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
        os.unlink(path)
    with open(file, "wb") as test:
        test.write(os.urandom(4096))  # zeros might take no room


PROBE = Filesystem()
