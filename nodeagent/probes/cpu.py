"""CPU flags and names. Flags come from the kernel alone: it can turn off what CPUID reports."""

import os
from typing import Annotated, Optional

from nodeagent.model import ABSENT, DIRECT, OK, Attribute, Found, Reading, ValueType
from nodeagent.probes.base import Probe, ProbeSettings, Target
from nodeagent.settings import Setting, list_of, matching
from nodeagent.system.host import Host

ALWAYS = ("avx", "avx2", "avx512f")
WHERE_PRESENT = """
    sse4_1 sse4_2 fma f16c cx16 aes sve sve2 amx_tile amx_int8 amx_bf16 amx_fp16
    avx512cd avx512dq avx512bw avx512vl avx512er avx512pf avx512ifma avx512vbmi avx512_vbmi2
    avx512_vnni avx512_bitalg avx512_vpopcntdq avx512_vp2intersect avx512_bf16 avx512_fp16
    avx512_4fmaps avx512_4vnniw
"""
# What each level of the x86-64 psABI adds, in the kernel's spelling.
LEVELS = (
    "lm cmov cx8 fpu fxsr mmx sse sse2",
    "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    "avx512f avx512bw avx512cd avx512dq avx512vl",
)
# What archspec imports for macOS and Windows, and pathlib for URLs: half of its time.
NOT_FOR_LINUX = ("subprocess", "archspec.vendor.cpuid.cpuid", "urllib.parse")


def declare(name: str, kind: ValueType, meaning: str) -> Attribute:
    return Attribute(name, kind, meaning, DIRECT, lasting=True)


FLAG = declare(
    "HAS_<FLAG>",
    "boolean",
    "Every processor has this flag. HAS_AVX, HAS_AVX2 and HAS_AVX512F are true or false; "
    "the others are left out unless true.",
)
MODEL = declare("OSGVO_CPU_MODEL", "string", "The processor's model name.")
LEVEL = declare("CPU_X86_64_LEVEL", "integer", "The x86-64 level, 1 to 4; x86 only.")
ARCHSPEC = declare("CPU_ARCHSPEC", "string", "The microarchitecture, as Spack and EESSI name it.")


class Settings(ProbeSettings):
    """The [cpu] table."""

    flags: Annotated[
        list[str],
        Setting(
            [],
            list_of(matching(r"\w{1,60}", "a flag as /proc/cpuinfo spells it"), 200),
            "Flags to advertise besides SSE4, FMA, F16C, CX16, AES, SVE, AVX, AVX-512 and AMX.",
        ),
    ]


class Cpu(Probe[Settings, None]):
    """archspec is a target of its own, so that the flags do not depend on it."""

    name = "cpu"
    settings = Settings
    attributes = (FLAG, MODEL, LEVEL, ARCHSPEC)
    runs_programs = False
    is_read_once = True

    def target_names(self, settings: Settings) -> list[str]:
        return ["archspec", ""]

    def attributes_of(self, target: Target[Settings]) -> dict[str, Attribute]:
        if target.name == "archspec":
            return {ARCHSPEC.name: ARCHSPEC}
        flags = {f"HAS_{flag.upper()}": FLAG for flag in wanted_flags(target.settings)}
        return {**flags, MODEL.name: MODEL, LEVEL.name: LEVEL}

    def prepare(self, host: Host, target: Target[Settings]) -> None:
        if host.live and target.name == "archspec":
            from nodeagent.system.placeholders import import_without

            import_without("archspec.cpu", NOT_FOR_LINUX)
            import archspec.cpu

            len(archspec.cpu.TARGETS)  # loads its data file
        elif host.live and os.uname().machine != "x86_64":
            import cpuinfo  # noqa: F401

    def shares_a_child(self, target: Target[Settings]) -> bool:
        # archspec is the first in its child, and so can still prepare as root.
        return bool(target.name) or os.uname().machine == "x86_64"

    def denial(self, target: Target[Settings], memo: None) -> Found:
        return {}

    def read(self, host: Host, target: Target[Settings], memo: None) -> Reading:
        if target.name != "archspec":
            return read_cpuinfo(host, target.settings)
        name = host.ask("archspec", _archspec_name)
        if not name:
            return Reading(ABSENT, "archspec reads a live node only", {ARCHSPEC.name: None})
        return Reading(OK, "named by archspec", {ARCHSPEC.name: name})


def wanted_flags(settings: Settings) -> list[str]:
    return [*ALWAYS, *WHERE_PRESENT.split(), *map(str.lower, settings["flags"])]


def read_cpuinfo(host: Host, settings: Settings) -> Reading:
    flag_sets, model = [], None
    for line in dict.fromkeys(host.read("/proc/cpuinfo").split("\n")):
        key, _, value = (part.strip() for part in line.partition(":"))
        if key.lower() in ("flags", "features"):
            flag_sets.append(set(value.split()))
        elif key == "model name" and value:
            model = model or value
    flags = set.intersection(*flag_sets) if flag_sets else set()

    values: Found = {MODEL.name: model or host.ask("cpu model", _model_name)}
    why = {} if values[MODEL.name] else {MODEL.name: "/proc/cpuinfo has no model name"}
    for flag in wanted_flags(settings):
        name = f"HAS_{flag.upper()}"
        if flag in flags or flag in ALWAYS:
            values[name] = flag in flags
        if flag not in flags:
            which = "not every" if any(flag in each for each in flag_sets) else "no"
            why[name] = f"{which} processor lists {flag} in /proc/cpuinfo"
    if host.uname("arch") in ("x86_64", "") and flags.issuperset(LEVELS[0].split()):
        met = [flags.issuperset(level.split()) for level in LEVELS]
        values[LEVEL.name] = [*met, False].index(False)
    return Reading(OK, "read from /proc/cpuinfo", values, why)


def _archspec_name() -> str:
    import archspec.cpu

    return str(archspec.cpu.host().name)


def _model_name() -> Optional[str]:
    try:
        import cpuinfo

        name: Optional[str] = cpuinfo.get_cpu_info().get("brand_raw")
    except Exception:  # it raises the bare class on an architecture that it does not know
        return None
    return name


PROBE = Cpu()
