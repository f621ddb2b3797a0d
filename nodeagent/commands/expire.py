"""Started when the daemon stops. Ends when it is back, or takes back what may have changed."""

import os
import signal
import time
from typing import Optional

from nodeagent import outputs
from nodeagent.advert import state
from nodeagent.commands.arguments import Arguments
from nodeagent.commands.ownership import publish
from nodeagent.config.last_good import load_or_recall
from nodeagent.system import files
from nodeagent.system.files import Places
from nodeagent.system.host import Host
from nodeagent.text import log


def main(arguments: Arguments) -> int:
    for number in (signal.SIGUSR1, signal.SIGHUP):  # from `override`; from a closing terminal
        signal.signal(number, signal.SIG_IGN)
    places, started = files.own_places(), time.monotonic()
    while os.path.exists(places.state) or os.path.exists(places.fragment):
        last = last_state(arguments.config, places)
        # A daemon that came back and ended again is waited for anew; `apply` is not.
        if last.alive > started and last.advert and (last.is_running or not last.heard):
            return 0
        if last.is_expired and (lock := files.lock(places.lock)) is not None:
            if take_back(last_state(arguments.config, places), places):
                return 0
            os.close(lock)
            time.sleep(10)
        time.sleep(min(max(last.expire_after - last.age, 0.2), 2))
    return 0


def last_state(config_path: Optional[str], places: Places) -> state.State:
    last = state.load(places)
    if last and last.expire_after:
        return last
    # The state is damaged. Everything has to go, and the file's age has to do for the agent's.
    config, file = load_or_recall(config_path), Host().stat(places.state)
    age = max(time.time() - file.st_mtime, 0) if file else config["agent"]["expire_after"]
    unknown = state.State(
        last_loss=time.time(),
        expire_after=config["agent"]["expire_after"],
        alive=last.alive if last else time.monotonic() - age,
        boot=files.boot_id(),
    )
    return outputs.with_destinations(unknown, config)


def take_back(last: state.State, places: Places) -> bool:
    if not last.is_expired:  # the daemon came and went while we took the lock
        return False
    left = state.expired(last)
    if gone := len(last.advert) - len(left.advert):
        log(f"the agent has been down for {last.age:.0f}s: withdrawing {gone} attributes")
    return publish(left, places)
