"""The advert as HTCondor config, and the line that makes HTCondor read it."""

import re
from binascii import crc32
from collections.abc import Iterable
from typing import NamedTuple

from nodeagent.htcondor import OFFLINE_GPUS
from nodeagent.htcondor.classad import quote_all
from nodeagent.model import Values

INCLUDE_FILE = "99-zz-nodeagent.conf"
HEAD = "# Written by nodeagent, which overwrites any edit."

# Config macros that tell what a running startd has loaded. They are not in the ad.
DIGEST = "NODEAGENT_DIGEST"  # of the whole fragment
SETUP = "NODEAGENT_SETUP"  # of the part that only a reconfig can deliver
NAMES = "NODEAGENT_ATTRS"
# With this in its environment, a tool shows the config as it would be without the agent.
SITE_ONLY = {"NODEAGENT_SITE_ONLY": "true"}

# An attribute: claims that were made up to this time take no further job.
LAST_LOSS = "NODEAGENT_LAST_LOSS"

WORKLIFE, OFFLINE_KNOB = "CLAIM_WORKLIFE", "OFFLINE_MACHINE_RESOURCE_GPUS"
# The second list survives a site's later `STARTD_ATTRS = ...`.
LISTS = ("STARTD_ATTRS", "SYSTEM_STARTD_ATTRS")
# The site's knobs that the fragment adds to.
EXTENDED = (*LISTS, WORKLIFE, f"STARTD.{WORKLIFE}", OFFLINE_KNOB)


class Fragment(NamedTuple):
    """The text of the config file."""

    text: str = ""
    digest: str = ""
    setup: str = ""


def include_path(local_config_dir: str) -> str:
    """In the last of HTCondor's config folders, the admin's before the distribution's."""
    folders = local_config_dir.replace(",", " ").split()
    folders.sort(key=lambda folder: not folder.startswith("/usr/share/"))
    return f"{folders[-1]}/{INCLUDE_FILE}" if folders else ""


def include_line(fragment_path: str) -> bytes:
    return f"include ifexist : {fragment_path}\n".encode()


def attribute_lines(advert: Values) -> list[str]:
    quoted = quote_all(advert, in_config=True)[0]
    lists = {knob: list(quoted) for knob in LISTS}
    if offline := offline_gpus(advert):
        lists[OFFLINE_KNOB] = offline
    return [
        *(f"{name} = {value}" for name, value in quoted.items()),
        *(f"{knob} = $({knob}) {' '.join(names)}" for knob, names in lists.items()),
        f"{NAMES} = {' '.join(quoted)}",
    ]


def offline_gpus(advert: Values) -> list[str]:
    """HTCondor names a card by its short UUID, unless the site has asked for long ones."""
    listed = advert.get(OFFLINE_GPUS)
    uuids = [str(uuid) for uuid in listed] if isinstance(listed, list) else []
    plain = (uuid for uuid in uuids if re.fullmatch(r"[\w/-]+", uuid, re.ASCII))
    return list(dict.fromkeys(name for uuid in plain for name in (uuid[:12], uuid)))


def worklife_lines() -> list[str]:
    """A claim runs job after job whatever they require. This ends the claims from before a loss."""

    def wrapped(knob: str) -> str:
        is_old = f"(EnteredCurrentState <= {LAST_LOSS}) =?= true"
        # A syntax error here kills the startd. As a list, the site's value parses even if it is
        # empty, and then gives no number, which means no limit.
        return f"{knob} = ifThenElse({is_old}, 0, {{$({knob})}}[0])"

    own = f"STARTD.{WORKLIFE}"  # which wins over the plain knob, if the site has set it
    return [wrapped(WORKLIFE), f"if defined {own}", wrapped(own), "endif"]


def render(advert: Values, knobs: Iterable[str] = (), setup: object = None) -> Fragment:
    """`setup` stands for all else whose change the startd has to learn of by a reconfig."""
    (guard,) = SITE_ONLY
    lines = [*attribute_lines(advert), *worklife_lines(), *knobs]
    setup_digest = _digest([worklife_lines(), offline_gpus(advert), setup])
    digest = _digest([lines, setup_digest])
    marks = [f"{SETUP} = {setup_digest}", f"{DIGEST} = {digest}"]
    text = "\n".join([HEAD, f"if ! $ENV({guard}:false)", *lines, "endif", *marks, ""])
    return Fragment(text, digest, setup_digest)


def right_hand_sides(text: str) -> dict[str, str]:
    """What a fragment sets, as `classad.quote` gives it."""
    pairs = re.findall(r"(?m)^(\w+) = (.*)$", text)
    return {name: side.replace("$(DOLLAR)", "$") for name, side in pairs}


def _digest(content: object) -> str:
    return f"{crc32(ascii(content).encode()):08x}"
