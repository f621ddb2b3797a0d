"""What Slurm, PBS and LSF have in common: names that obey stricter rules than HTCondor's."""

import os
from typing import Optional

MARK = "__"


def own_node(configured: Optional[str]) -> str:
    return configured or os.uname().nodename.partition(".")[0]


def legal_name(name: str, longest: int, is_taken: bool) -> str:
    """The name in lower case or, where that is not allowed, its start and a hash of all of it.

    It depends on nothing but the name, so it is the same on every node. Only a hashed name holds
    two underscores in a row, so it cannot be another attribute's plain one.
    """
    name = name.lower()
    if len(name) <= longest and not is_taken and MARK not in name:
        return name
    from hashlib import sha256  # loads OpenSSL, which the daemon does without

    digest = sha256(name.encode()).hexdigest()[:8]
    start = f"x_{name}" if is_taken else name
    return start[: longest - len(MARK) - len(digest)] + MARK + digest
