"""The operating system and what it runs on, spelled as OSG spells them."""

import re
from typing import Annotated, Optional

from nodeagent.model import ABSENT, DIRECT, OK, Attribute, Found, Overloaded, Reading
from nodeagent.probes.base import Probe, ProbeSettings, Target
from nodeagent.settings import Setting, boolean
from nodeagent.system import programs
from nodeagent.system.host import Host

FAMILIES = {
    "RHEL": "rhel centos rocky almalinux ol scientific cloudlinux springdale eurolinux virtuozzo",
    "DEBIAN": "raspbian",
    "SUSE": "sles sles_sap sle_hpc sled opensuse opensuse-leap",
}
FIELDS = {
    "NAME": 'The family: "RHEL" for every EL rebuild, "SUSE", else the upper-case ID.',
    "VERSION": 'The major version, "0" where there is none.',
    "STRING": 'Family and major version, such as "RHEL 9".',
    "KERNEL": "The kernel release.",
}
PREFIXES = ("OSGVO_OS", "OSG_OS")
KERNEL_NUMBER = Attribute(
    "OSG_HOST_KERNEL_VERSION",
    "integer",
    "OSG's 10000 * major + 100 * minor + patch; a patch level over 99 spills into the minor.",
    DIRECT,
    lasting=True,
)
VIRTUALIZATION = Attribute(
    "VIRTUALIZATION_TECHNOLOGY",
    "string",
    'What `systemd-detect-virt` says, such as "kvm" or "none". Needs `check_virtualization`.',
    DIRECT,
    lasting=True,
)
DETECT_VIRT = "/usr/bin/systemd-detect-virt"


class Settings(ProbeSettings):
    """The [os] table."""

    check_virtualization: Annotated[
        bool,
        Setting(
            False, boolean, "Whether to publish `VIRTUALIZATION_TECHNOLOGY`, which runs a program."
        ),
    ]


class OperatingSystem(Probe[Settings, str]):
    """os-release and the running kernel. The memo is the virtualization, which cannot change."""

    name = "os"
    settings = Settings
    attributes = (
        *(
            Attribute(f"{prefix}_{field}", "string", meaning, DIRECT, lasting=True)
            for prefix in PREFIXES
            for field, meaning in FIELDS.items()
        ),
        KERNEL_NUMBER,
        VIRTUALIZATION,
    )
    is_light = True
    runs_programs = False  # none that could leave a process behind

    def attributes_of(self, target: Target[Settings]) -> dict[str, Attribute]:
        declared = super().attributes_of(target)
        if not target.settings["check_virtualization"]:
            del declared[VIRTUALIZATION.name]
        return declared

    def read(self, host: Host, target: Target[Settings], memo: Optional[str]) -> Reading:
        reading, name = read_release(host), VIRTUALIZATION.name
        if not target.settings["check_virtualization"]:
            return reading
        memo = memo or host.ask(DETECT_VIRT, detect_virtualization)
        why = f"from {DETECT_VIRT}" if memo else f"no answer from {DETECT_VIRT}"
        return reading._replace(
            values={**reading.values, name: memo}, why={**reading.why, name: why}, memo=memo
        )


def detect_virtualization() -> Optional[str]:
    """A failure must not cost the node the name of its system."""
    try:
        word = programs.run([DETECT_VIRT], {}, timeout=5).out.strip()  # "none" comes with status 1
    except (OSError, Overloaded):
        return None
    return word if re.fullmatch(r"[\w-]{1,40}", word) else None


def read_release(host: Host) -> Reading:
    kernel = host.uname("osrelease")
    found: Found = {**dict.fromkeys(FIELDS), "KERNEL": kernel or None}
    path = next(filter(host.stat, ("/etc/os-release", "/usr/lib/os-release")), None)
    if path:
        pairs = (line.partition("=") for line in host.read(path).splitlines())
        release = {key.strip().upper(): value.strip().strip("\"'") for key, _, value in pairs}
        name, version = family(release), release.get("VERSION_ID", "").split(".")[0] or "0"
        found.update(NAME=name, VERSION=version, STRING=f"{name} {version}")

    values = {f"{prefix}_{field}": found[field] for prefix in PREFIXES for field in FIELDS}
    values[KERNEL_NUMBER.name] = None
    if parts := re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", kernel):
        major, minor, patch = map(int, parts.groups("0"))
        values[KERNEL_NUMBER.name] = 10000 * major + 100 * minor + patch
    source = "from the running kernel" if kernel else "there is no /proc/sys/kernel/osrelease"
    why = {name: source for name in values if "KERNEL" in name}
    if not path:
        return Reading(ABSENT, "there is no /etc/os-release", values, why)
    return Reading(OK, f"read from {path}", values, why)


def family(release: dict[str, str]) -> str:
    system = release.get("ID", "").lower() or "linux"
    if release.get("PLATFORM_ID", "").startswith("platform:el"):
        return "RHEL"
    return next((name for name, ids in FAMILIES.items() if system in ids.split()), system.upper())


PROBE = OperatingSystem()
