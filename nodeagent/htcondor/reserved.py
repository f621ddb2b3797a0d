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


class Names:
    """Words and patterns with `*`. A large config asks after thousands of names."""

    def __init__(self, text: str) -> None:
        self.words = frozenset(text.split())
        self.patterns = [word.split("*") for word in self.words if "*" in word]
        self.heads = tuple(parts[0] for parts in self.patterns if parts[0])
        self.tails = tuple(parts[-1] for parts in self.patterns if parts[-1] and not parts[0])
        self.open_ended = [parts for parts in self.patterns if not (parts[0] or parts[-1])]

    def __contains__(self, name: str) -> bool:
        if name in self.words:
            return True
        if name.startswith("HAS_"):  # no knob does, whatever it ends in
            return False
        may_fit = name.startswith(self.heads) or name.endswith(self.tails)
        return any(_fits(name, parts) for parts in (self.patterns if may_fit else self.open_ended))


@cache
def _later_knobs() -> Names:
    return Names(LATER_KNOBS)


@cache
def _reserved() -> Names:
    with open(os.path.join(os.path.dirname(__file__), "reserved.txt"), encoding="ascii") as file:
        return Names("".join(line for line in file if not line.startswith("#")))


def _fits(name: str, parts: list[str]) -> bool:
    if not (name.startswith(parts[0]) and name.endswith(parts[-1])):
        return False
    return all(part in name[len(parts[0]) : len(name) - len(parts[-1])] for part in parts[1:-1])


def is_reserved(name: str) -> bool:
    return name.upper() in _reserved()


def is_knob(name: str) -> bool:
    return name.upper() in _later_knobs()
