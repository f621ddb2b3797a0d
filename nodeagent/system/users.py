"""Accounts. A lookup can hang on the network, so it belongs in a child or a command."""

import os
import pwd

from nodeagent.model import BadInput
from nodeagent.settings import User


class UnknownUser(BadInput):
    """A user cannot be looked up, which may pass."""


def look_up(name: str) -> User:
    try:
        user = pwd.getpwnam(name)
    except KeyError:
        raise UnknownUser(f"there is no user {name}") from None
    groups = os.getgrouplist(name, user.pw_gid)
    return {"name": name, "uid": user.pw_uid, "gid": user.pw_gid, "groups": groups}
