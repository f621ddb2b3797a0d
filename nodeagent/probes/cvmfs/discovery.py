"""Find the repositories, where the site has not listed them."""

import re

from nodeagent.model import ABSENT, FAILED, OK, Reading
from nodeagent.probes.cvmfs import client_config
from nodeagent.system import mounts
from nodeagent.system.host import Host

MAX_REPOSITORIES = 500
REPOSITORY = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}"


def discover(host: Host, base: str, known: list[str]) -> Reading:
    """Leaves out what autofs mounted for a job: probing it would keep it mounted for ever."""
    table = mounts.parse(host.text(mounts.MOUNTINFO))
    automatic = {mount.id for mount in table if mount.type == "autofs"}
    folder = host.resolve(base)
    # A repository that was seen once stays a target, so that it turns false if it goes.
    seen, points = set(known), set()
    for mount in table:
        parent, _, name = mount.point.rpartition("/")
        if parent == folder:
            points.add(name)
            if "." in name and automatic.isdisjoint((mount.id, mount.parent)):
                seen.add(name)
    holder = mounts.holder(table, folder)
    if holder.type.startswith("nfs") or (holder.point == folder and holder.type != "autofs"):
        others = set(host.entries(folder)) - points - seen
        seen.update(name for name in others if "." in name and has_files(host, f"{folder}/{name}"))
    names = {*client_config.repositories(host), *seen}
    found = sorted(name for name in names if re.fullmatch(REPOSITORY, name))
    if len(found) > MAX_REPOSITORIES:
        return Reading(FAILED, f"more than {MAX_REPOSITORIES} repositories; list them in `repos`")
    if not found:
        return Reading(ABSENT, "no repository is listed in CVMFS_REPOSITORIES or mounted for good")
    memo = [name for name in found if name in seen]
    return Reading(OK, f"{len(found)} listed or mounted", memo=memo, targets=found)


def has_files(host: Host, path: str) -> bool:
    try:
        return host.is_folder(path) and host.touch(path)
    except OSError:
        return False
