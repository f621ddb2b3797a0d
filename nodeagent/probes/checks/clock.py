"""The clock, as chrony, ntpd or timesyncd report it to the kernel. No time server is asked."""

import ctypes
import os
from typing import Annotated

from nodeagent.model import Metric
from nodeagent.probes.checks.base import Check, CheckSettings, Findings, flag
from nodeagent.settings import Setting, duration
from nodeagent.system.host import Host

OFFSET = Metric("clock_offset_seconds", (), "How far the clock is off, by its daemon's estimate.")
SYNCHRONISED = Metric("clock_synchronised", (), "1 if a time daemon keeps the clock.")
# The kernel lets the error bound grow to this while no daemon resets it. Its "unsynchronised" flag
# is no guide: chrony leaves that set unless it is to keep the hardware clock too.
UNSYNCHRONISED_MICROSECONDS = 16_000_000
STA_NANO = 0x2000


class Timex(ctypes.Structure):
    """The kernel's `struct timex`."""

    _fields_ = (
        ("modes", ctypes.c_uint),
        ("offset", ctypes.c_long),
        ("freq", ctypes.c_long),
        ("maxerror", ctypes.c_long),
        ("esterror", ctypes.c_long),
        ("status", ctypes.c_int),
        ("rest", ctypes.c_long * 32),
    )


class Settings(CheckSettings):
    """The [clock] table."""

    max_offset: Annotated[float, Setting("1s", duration, "How far the clock may be off.")]


class Clock(Check[Settings]):
    """With no mode set, `adjtimex` only reads."""

    name = "clock"
    settings = Settings
    attributes = flag(name, "The clock is synchronised, and within `max_offset`.", False)
    metrics = (OFFSET, SYNCHRONISED)
    advice = "timedatectl; chronyc tracking"
    is_light = True

    def examine(self, host: Host, settings: Settings, findings: Findings) -> None:
        clock = Timex()
        if ctypes.CDLL(None, use_errno=True).adjtimex(ctypes.byref(clock)) < 0:
            return findings.cannot_tell(f"adjtimex: {os.strerror(ctypes.get_errno())}")
        is_synchronised = clock.maxerror < UNSYNCHRONISED_MICROSECONDS
        findings.export(SYNCHRONISED, is_synchronised)
        if not is_synchronised:
            return findings.fault("the clock is not synchronised")
        # ntpd and timesyncd give their offset as such; chrony includes it in the estimated error.
        unit = 1e-9 if clock.status & STA_NANO else 1e-6
        estimate = clock.esterror if clock.esterror < UNSYNCHRONISED_MICROSECONDS else 0
        offset, most = max(abs(clock.offset) * unit, estimate * 1e-6), settings["max_offset"]
        findings.export(OFFSET, offset)
        return findings.at_most(offset, most, f"the clock is {offset:.3f}s off", f"{most:g}s")


PROBE = Clock()
