"""For the commands that own the advert: take the lock, and publish once."""

import signal
import time
from collections.abc import Callable
from functools import partial

from nodeagent import outputs
from nodeagent.advert.state import OutputState, State, encode
from nodeagent.commands import terminal
from nodeagent.commands.oneshot import call_aloud
from nodeagent.model import UNCONFIRMED, Problem
from nodeagent.outputs.base import PUBLISH_TIMEOUT, Receipt
from nodeagent.system import files
from nodeagent.system.files import Places


def become_the_agent(places: Places, advice: str, patience: float = 2) -> None:
    """Hold the lock until exit, so that one agent at a time writes."""
    for number in (signal.SIGUSR1, signal.SIGHUP):  # `override` and `reload` send these
        signal.signal(number, signal.SIG_IGN)
    deadline = time.monotonic() + patience
    while files.lock(places.lock) is None:
        if time.monotonic() > deadline:
            holder = files.lock_holder(places.lock) or "unknown"
            raise Problem(f"another nodeagent (process {holder}) owns the advert; {advice}")
        time.sleep(0.1)


def deliver(name: str, work: Callable[[], Receipt]) -> Receipt:
    try:
        return call_aloud(name, work, PUBLISH_TIMEOUT, Receipt)
    except Problem as problem:
        return Receipt(UNCONFIRMED, str(problem))


def publish(state: State, places: Places) -> bool:
    """Send the advert to every output once, and store the state. False if an output failed."""
    standing: dict[str, OutputState] = {}
    done = state._replace(pid=0, outputs=standing)
    remaining = []
    for destination in outputs.destinations(state):
        receipt = deliver(destination.title, partial(destination.send, places, done, None))
        has_failed = receipt.status == UNCONFIRMED
        if has_failed or not destination.is_retired:
            remaining.append(destination)
            standing[destination.title] = receipt.summary(state.outputs.get(destination.title))
        detail = "withdrawn" if destination.is_retired and not has_failed else receipt.detail
        for line in (detail, *receipt.warnings, *receipt.notes):
            terminal.say(f"{destination.output.name}: {line}")
    if remaining:
        files.write(places.state, encode(done._replace(retired=outputs.still_retired(remaining))))
    else:
        files.remove(places.state)
    return all(each["status"] != UNCONFIRMED for each in standing.values())
