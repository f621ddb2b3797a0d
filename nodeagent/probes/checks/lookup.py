"""A user, group or host that the name service has to know."""

import grp
import pwd
import socket
import time
from encodings import idna  # noqa: F401  # which a host lookup would import after root is dropped
from typing import Annotated, Optional

from nodeagent.model import Metric
from nodeagent.probes.checks.base import Check, Findings, RemoteSettings, flag
from nodeagent.settings import entry, matching, node_name
from nodeagent.system.host import Host

SECONDS = Metric("lookup_seconds", ("check",), "How long the lookups took.")
account = matching(r"\w[\w .@$\\-]*", "a name")


class Settings(RemoteSettings):
    """A [lookup.NAME] table."""

    user: Annotated[Optional[str], entry(None, account, "A user, such as one that jobs run as.")]
    group: Annotated[Optional[str], entry(None, account, "A group.")]
    host: Annotated[Optional[str], entry(None, node_name, "A host name.")]


class Lookup(Check[Settings]):
    """It asks as a job does, through the C library and so through any cache."""

    name = "lookup"
    settings = Settings
    attributes = flag(name, "The names of `[lookup.NAME]` are found.")
    metrics = (SECONDS,)
    advice = "try `getent`; check sssd, /etc/nsswitch.conf and /etc/resolv.conf"
    is_light = True
    rests = 10

    def mistake(self, settings: Settings) -> str:
        has_name = settings["user"] or settings["group"] or settings["host"]
        return "" if has_name else "expected one of user, group and host"

    def examine(self, host: Host, settings: Settings, findings: Findings) -> None:
        if not host.live:
            return findings.cannot_tell("a captured node has no name service")
        began = time.monotonic()
        for kind, name, look_up in (
            ("user", settings["user"], pwd.getpwnam),
            ("group", settings["group"], grp.getgrnam),
            ("host", settings["host"], lambda name: socket.getaddrinfo(name, None)),
        ):
            try:
                if name and look_up(name):
                    findings.note(f"found the {kind} {name}")
            except (KeyError, OSError, UnicodeError) as error:
                cause = f": {error.strerror}" if isinstance(error, OSError) else ""
                findings.fault(f"cannot find the {kind} {name}{cause}")
        return findings.export(SECONDS, time.monotonic() - began)


PROBE = Lookup()
