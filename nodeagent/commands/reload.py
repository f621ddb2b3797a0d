"""Tell the daemon to read its config again, and fail if it will reject it. For systemd."""

import os
import signal

from nodeagent.advert import state
from nodeagent.commands.arguments import Arguments
from nodeagent.commands.oneshot import call_aloud
from nodeagent.config.validate import load_checked
from nodeagent.model import Problem
from nodeagent.system import files


def main(arguments: Arguments) -> int:
    places = files.places_to_change("reload this node's agent")
    daemon = files.lock_holder(places.lock)
    if not daemon:
        raise Problem("no daemon is running")
    # Also when the files are bad, so that `status` and the metrics say so.
    os.kill(daemon, signal.SIGHUP)
    path = arguments.config or (state.load(places) or state.State()).config_path
    call_aloud("the config", lambda: load_checked(path), 15)
    return 0
