"""The advert as HTCondor config, and the line that makes HTCondor read it."""

from binascii import crc32
from typing import NamedTuple

from nodeagent.htcondor.classad import quote_all
from nodeagent.model import Values

INCLUDE_FILE = "99-zz-nodeagent.conf"
# A config macro that tells which fragment a running startd has loaded. It is not in the ad.
DIGEST = "NODEAGENT_DIGEST"
# The attribute that lists the UUIDs of the cards that HTCondor is to take out of service.
OFFLINE_GPUS = "NODE_GPU_OFFLINE"


class Fragment(NamedTuple):
    """The text of the config file, with the attributes that it sets."""

    text: str
    digest: str
    names: list[str]


def include_path(local_config_dir: str) -> str:
    """In the last of HTCondor's config folders, the admin's before the distribution's."""
    folders = local_config_dir.replace(",", " ").split()
    folders.sort(key=lambda folder: not folder.startswith("/usr/share/"))
    return f"{folders[-1]}/{INCLUDE_FILE}" if folders else ""


def include_line(fragment_path: str) -> bytes:
    return f"include ifexist : {fragment_path}\n".encode()


def render(advert: Values) -> Fragment:
    quoted = quote_all(advert, in_config=True)[0]
    lines = [f"{name} = {value}" for name, value in quoted.items()]
    # The second list survives a site's later `STARTD_ATTRS = ...`.
    lists = {"STARTD_ATTRS": list(quoted), "SYSTEM_STARTD_ATTRS": list(quoted)}
    if isinstance(offline := advert.get(OFFLINE_GPUS), list):
        # HTCondor names a card by its short UUID, unless the site has asked for long ones.
        uuids = [uuid for uuid in offline if str(uuid).replace("-", "").replace("/", "").isalnum()]
        names = [name for uuid in uuids for name in (str(uuid)[:12], str(uuid))]
        lists["OFFLINE_MACHINE_RESOURCE_GPUS"] = list(dict.fromkeys(names))
    lines += [f"{knob} = $({knob}) {' '.join(names)}" for knob, names in lists.items()]
    body = "".join(f"{line}\n" for line in lines)
    digest = f"{crc32(body.encode()):08x}"
    head = "# Written by nodeagent, which overwrites any edit.\n"
    return Fragment(f"{head}{body}{DIGEST} = {digest}\n", digest, list(quoted))
