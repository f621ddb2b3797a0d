"""A server or proxy that jobs need."""

import socket
import time
from encodings import idna  # noqa: F401  # which a connection would import after root is dropped
from typing import Annotated, Any, Optional

from nodeagent.model import Metric
from nodeagent.probes.base import Target
from nodeagent.probes.checks.base import Check, Findings, RemoteSettings, flag
from nodeagent.settings import address, entry
from nodeagent.system import http
from nodeagent.system.host import Host

SECONDS = Metric("endpoint_seconds", ("check",), "How long the answer or the failure took.")


def url(value: Any) -> str:
    http.parse(str(value).strip())
    return str(value).strip()


def proxy(value: Any) -> str:
    """As with curl, the scheme may be left out."""
    text = url(value if "://" in str(value) else f"http://{str(value).strip()}")
    if http.parse(text).scheme != "http":
        raise ValueError('a proxy such as "http://squid:3128"')
    return text


class Settings(RemoteSettings):
    """An [endpoint.NAME] table."""

    url: Annotated[
        Optional[str],
        entry(None, url, "To GET. A status under 400 passes; no redirect is followed."),
    ]
    proxy: Annotated[Optional[str], entry(None, proxy, "An HTTP proxy for `url`. Unset: none.")]
    address: Annotated[Optional[str], entry(None, address, "HOST:PORT, to connect to by TCP.")]


class Endpoint(Check[Settings]):
    """It contacts only what its table names."""

    name = "endpoint"
    settings = Settings
    attributes = flag(name, "The server of `[endpoint.NAME]` answers.")
    metrics = (SECONDS,)
    advice = "try it with `curl`; if every node says this, look at the server"
    rests = 10

    def mistake(self, settings: Settings) -> str:
        if bool(settings["url"]) == bool(settings["address"]):
            return "expected either url or address"
        return "a proxy goes with url" if settings["proxy"] and settings["address"] else ""

    def shares_a_child(self, target: Target[Settings]) -> bool:
        return not (target.settings["url"] or "").lower().startswith("https")

    def prepare(self, host: Host, target: Target[Settings]) -> None:
        if not self.shares_a_child(target):
            import ssl  # noqa: F401

    def examine(self, host: Host, settings: Settings, findings: Findings) -> None:
        if not host.live:
            return findings.cannot_tell("a captured node has no network")
        page = http.parse(settings["url"]) if settings["url"] else None
        via = http.parse(settings["proxy"]) if settings["proxy"] else None
        subject = f"{page.origin}{f' through {via.authority}' if via else ''}" if page else ""
        subject = subject or settings["address"] or ""
        # Short of the deadline, so that the reason can name the server.
        began, patience = time.monotonic(), 0.8 * settings["timeout"]
        try:
            if page:
                status = http.get(page, via, patience).status
                (findings.note if status < 400 else findings.fault)(f"{subject} answers {status}")
            else:
                name, _, port = subject.rpartition(":")
                socket.create_connection((name.strip("[]"), int(port)), patience).close()
                findings.note(f"{subject} takes connections")
        except (OSError, UnicodeError) as error:
            findings.fault(f"{subject}: {getattr(error, 'strerror', None) or error}")
        return findings.export(SECONDS, time.monotonic() - began)


PROBE = Endpoint()
