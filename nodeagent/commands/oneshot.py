"""Probing and waiting for a child in a command, with progress on the terminal."""

import time
from collections.abc import Callable
from typing import Optional

from nodeagent.advert.compose import follow_conditions
from nodeagent.commands import terminal
from nodeagent.runtime.supervisor import Supervisor
from nodeagent.runtime.task import Answer
from nodeagent.settings import Config
from nodeagent.survey import Survey, survey_once
from nodeagent.system.host import Host
from nodeagent.text import label, log


def survey_aloud(config: Config, host: Host) -> Survey:
    """Survey the node, and say on the terminal what takes long."""
    started = time.monotonic()
    has_spoken = False

    def on_wait(pending: list[str]) -> None:
        nonlocal has_spoken
        has_spoken = True
        names = ", ".join(map(label, pending[:5]))
        terminal.progress(f"waiting {time.monotonic() - started:.0f}s for {names}")

    try:
        return survey_once(config, host, on_wait, follow_conditions)
    finally:
        if has_spoken:
            terminal.progress("")


def call_aloud(
    what: str, work: Callable[[], Answer], timeout: float, record: Optional[type[Answer]] = None
) -> Answer:
    terminal.progress(f"waiting for {what}")
    try:
        return Supervisor().call(what, work, timeout, record)
    finally:
        terminal.progress("")


def warn_of(refused: dict[str, str]) -> None:
    for name, reason in refused.items():
        log(f"nodeagent: {name} is not published: {reason}")
