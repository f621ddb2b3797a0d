"""The disk under the client's cache. statvfs on a repository shows the quota, not that disk."""

import os
import stat

from nodeagent.system.host import Host

# A disk is full with less than both of these free: a write that fails gives its space back.
LEAST_BYTES, LEAST_SHARE = 32 << 20, 0.02


def fault(host: Host, folder: str, client: int) -> str:
    """Why the client cannot store a file, or ""."""
    try:
        # The cache is the client's alone, so the probe user may get no further than its parent.
        place = next(filter(host.stat, (f"{folder}/txn", folder, os.path.dirname(folder))), "")
        if not place:
            return ""
        disk, found = os.statvfs(place), os.stat(place)
    except OSError as error:
        return f"the cache {folder} cannot be used: {error.strerror}"
    if disk.f_flag & os.ST_RDONLY:
        return f"the cache {folder} is on a read-only disk"
    if disk.f_bavail < min(LEAST_BYTES / (disk.f_frsize or 1), LEAST_SHARE * disk.f_blocks):
        return f"the disk of the cache {folder} is full"
    if disk.f_files and not disk.f_favail:
        return f"the disk of the cache {folder} has no inodes left"
    if not found.st_mode & 0o222 or (place.startswith(folder) and is_barred(host, client, found)):
        return f"the client may not write to its cache {place}"
    return ""


def is_barred(host: Host, pid: int, folder: os.stat_result) -> bool:
    """By the mode's bits. Where a group or an ACL may let the process write, it is not."""
    # The client keeps root as its real user; the last of the four ids is the one for files.
    ids = host.text(f"/proc/{pid}/status").partition("\nUid:")[2].split(maxsplit=4)
    if not ids or ids[3] == "0":
        return False
    bits = stat.S_IWUSR if int(ids[3]) == folder.st_uid else stat.S_IWGRP | stat.S_IWOTH
    return not folder.st_mode & bits
