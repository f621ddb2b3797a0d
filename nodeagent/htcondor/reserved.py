"""Names that belong to HTCondor. An attribute is a config macro too: `LOG = True` kills it."""

import os
from functools import cache

# A config that 0.1.0 took has to go on loading. So names that turned out to be HTCondor's since
# then are no error: they are left out of the advert.
LATER_KNOBS = """
    ALLOW_* DENY_* HOSTALLOW_* HOSTDENY_* SEC_* METRICD_* PROMETHEUS_* ECRYPTFS_* JOB_ROUTER_*
    ENVIRONMENT_FOR_* SHARED_MACHINE_RESOURCE_* *_REQUIREMENTS_CLAUSES CONDORISADMIN CONFIG_ROOT
    CREDD_PORT CRED_STORE_DIR ENCRYPT_EXECUTE_DIRECTORY_FILENAMES IP_ADDRESS IP_ADDRESS_IS_IPV6
    NAMED_CHROOT PID PPID REAL_GID REAL_UID SECURITY_MODEL STARTD_SENDS_ALIVES
    STARTER_HANDLES_ALIVES TILDE TREAT_REMOVE_EXEC_DIR_FAIL_AS_LV_FAIL UNAME_ARCH UNAME_OPSYS
    USERNAME
"""
Names = tuple[frozenset[str], list[list[str]]]  # the words, and the patterns cut at each *


@cache
def _parsed(text: str) -> Names:
    words = text.split()
    return frozenset(words), [word.split("*") for word in words if "*" in word]


@cache
def _reserved() -> Names:
    with open(os.path.join(os.path.dirname(__file__), "reserved.txt"), encoding="ascii") as file:
        return _parsed("".join(line for line in file if not line.startswith("#")))


def _fits(name: str, parts: list[str]) -> bool:
    if not (name.startswith(parts[0]) and name.endswith(parts[-1])):
        return False
    return all(part in name[len(parts[0]) : len(name) - len(parts[-1])] for part in parts[1:-1])


def is_reserved(name: str) -> bool:
    return _is_among(name.upper(), _reserved())


def is_knob(name: str) -> bool:
    return _is_among(name.upper(), _parsed(LATER_KNOBS))


def _is_among(name: str, names: Names) -> bool:
    words, patterns = names
    if name in words:
        return True
    # No knob starts with HAS_, whatever it ends in.
    return not name.startswith("HAS_") and any(_fits(name, parts) for parts in patterns)
