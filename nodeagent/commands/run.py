"""Start the daemon."""

import gc
import os
import sys
from contextlib import suppress
from typing import Optional

from nodeagent.commands.arguments import Arguments
from nodeagent.commands.ownership import become_the_agent
from nodeagent.config import last_good
from nodeagent.daemon.agent import Agent
from nodeagent.daemon.systemd import Systemd
from nodeagent.model import UNUSED, BadInput, Problem
from nodeagent.outputs import prometheus
from nodeagent.runtime.supervisor import Supervisor
from nodeagent.settings import Config
from nodeagent.system import files
from nodeagent.system.files import Places
from nodeagent.text import log, span


def main(arguments: Arguments) -> int:
    systemd, supervisor, places = Systemd(), Supervisor(), files.own_places()
    # The unit's own limit is short, so that an agent that hangs at once delays HTCondor little.
    systemd.notify("EXTEND_TIMEOUT_USEC=150000000")
    become_the_agent(places, "only one may run", patience=5)
    announce_end(places)
    config, problem = first_config(arguments.config, places, supervisor)
    os.chdir("/")
    agent = Agent(config, arguments.config, places, supervisor, systemd)
    if problem:
        agent.config_loader.failed(str(problem), may_pass=not isinstance(problem, BadInput))
    if not systemd.address and (address := prometheus.OUTPUT.table(config)["listen"]):
        log(f"serving metrics at http://{address}/metrics")
    gc.freeze()
    gc.enable()
    try:
        agent.run()
    finally:
        has_claims = any(each["status"] != UNUSED for each in agent.state.outputs.values())
        if has_claims and not places.private and not systemd.address:
            leave_expiry_behind(agent.state.expire_after)
    return 0


def announce_end(places: Places) -> None:
    """The kernel closes this file however the daemon ends, and nodeagent-expire.path sees that."""
    with suppress(OSError):
        os.open(f"{places.run}/daemon.open", os.O_WRONLY | os.O_CREAT, 0o600)


def first_config(
    path: Optional[str], places: Places, supervisor: Supervisor
) -> tuple[Config, Optional[Problem]]:
    """The config, or else the last good one and the reason.

    Children load them, so that the TOML parser and the name service take no room in the daemon.
    """
    patience = 10 if os.path.exists(last_good.path_in(places)) else 60
    try:
        loaded = supervisor.call(
            "the config", lambda: last_good.load_and_keep(path, places), patience
        )
    except Problem as problem:
        if config := supervisor.call("the config", lambda: last_good.to_start_on(path, places), 60):
            return config, problem
        raise
    return loaded, None


def leave_expiry_behind(seconds: float) -> None:
    """What nodeagent-expire.service does under systemd."""
    quiet = [(os.POSIX_SPAWN_OPEN, standard, os.devnull, os.O_RDWR, 0) for standard in range(3)]
    argv = [sys.executable, "-m", "nodeagent", "expire"]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    os.posix_spawn(sys.executable, argv, env, file_actions=quiet, setpgroup=0)
    log(f"unless the agent is back in {span(seconds)}, its claims will be withdrawn")
