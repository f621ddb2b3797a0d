"""What the commands that probe or publish have in common."""

import signal
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from nodeagent.advert.state import State, encode
from nodeagent.commands import terminal as report
from nodeagent.model import Config, Problem, Settings
from nodeagent.outputs import FAILED, Receipt
from nodeagent.runtime.supervisor import Children
from nodeagent.survey import Survey, survey_once
from nodeagent.system import files
from nodeagent.system.files import Places
from nodeagent.system.host import Host
from nodeagent.text import label, log, printable


def survey_aloud(config: Config, host: Host) -> Survey:
    """Survey the node, and say on the terminal what takes long."""
    started = time.monotonic()
    has_spoken = False

    def on_wait(pending: list[str]) -> None:
        nonlocal has_spoken
        has_spoken = True
        names = ", ".join(map(label, pending[:5]))
        report.progress(f"waiting {time.monotonic() - started:.0f}s for {names}")

    try:
        return survey_once(config, host, on_wait)
    finally:
        if has_spoken:
            report.progress("")


def call_aloud(what: str, work: Callable[[], Any], timeout: float) -> Any:
    report.progress(f"waiting for {what}")
    try:
        return Children().call(what, work, timeout)
    finally:
        report.progress("")


def become_the_agent(places: Places, advice: str, patience: float = 2) -> None:
    """Hold the lock until exit, so that one agent at a time writes."""
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # `override` sends it to the lock's holder
    deadline = time.monotonic() + patience
    while files.lock(places.lock) is None:
        if time.monotonic() > deadline:
            holder = files.lock_holder(places.lock) or "unknown"
            raise Problem(f"another nodeagent (process {holder}) owns the advert; {advice}")
        time.sleep(0.1)


def deliver(name: str, work: Callable[..., Receipt], *args: Any) -> Receipt:
    from nodeagent.outputs.publishers import TIMEOUT

    try:
        return Receipt(*call_aloud(name, partial(work, *args), TIMEOUT))
    except Problem as problem:
        return Receipt(FAILED, str(problem))


def publish(state: State, places: Places) -> bool:
    """Send the advert to every output once, and store the state. False if an output failed."""
    from nodeagent.outputs.publishers import enabled

    outputs: dict[str, Settings] = {}
    done = state._replace(pid=0, outputs=outputs)
    for name, publisher in enabled(state.publishing).items():
        receipt = deliver(name, publisher.publish, state.publishing, places, done, None)
        outputs[name] = receipt.summary(
            state.outputs.get(name, {}).get("updates", 0) + receipt.updates
        )
        print(printable(f"{name}: {receipt.detail}"), flush=True)
    files.write(places.state, encode(done))
    return all(each["status"] != FAILED for each in outputs.values())


def warn_of(refused: dict[str, str]) -> None:
    for name, reason in refused.items():
        log(f"nodeagent: {name} is not published: {reason}")
