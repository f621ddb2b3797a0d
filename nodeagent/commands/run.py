"""Start the daemon."""

import gc
import os
import sys

from nodeagent.commands.arguments import Arguments
from nodeagent.commands.oneshot import become_the_agent
from nodeagent.config.validate import load_checked
from nodeagent.daemon.agent import Agent
from nodeagent.model import UNUSED
from nodeagent.outputs import prometheus
from nodeagent.runtime.supervisor import Supervisor
from nodeagent.system import files
from nodeagent.text import log, span


def main(arguments: Arguments) -> int:
    path, supervisor = arguments.config, Supervisor()
    # In a child, so that the TOML parser and the name service take no room in the daemon.
    config = supervisor.call("the config", lambda: load_checked(path), 60)
    places = files.own_places()
    become_the_agent(places, "only one may run", patience=5)
    os.chdir("/")
    agent = Agent(path, places, supervisor)
    if not agent.systemd.address and (address := prometheus.OUTPUT.table(config)["listen"]):
        log(f"serving metrics at http://{address}/metrics")
    gc.freeze()
    gc.enable()
    try:
        agent.run(config)
    finally:
        has_claims = any(each["status"] != UNUSED for each in agent.state.outputs.values())
        if has_claims and not places.private and not agent.systemd.address:
            leave_expiry_behind(agent.state.expire_after)
    return 0


def leave_expiry_behind(seconds: float) -> None:
    """What nodeagent-expire.service does under systemd."""
    log(f"unless the agent is back in {span(seconds)}, its claims will be withdrawn")
    quiet = [(os.POSIX_SPAWN_OPEN, standard, os.devnull, os.O_RDWR, 0) for standard in range(3)]
    argv = [sys.executable, "-m", "nodeagent", "expire"]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    os.posix_spawn(sys.executable, argv, env, file_actions=quiet, setpgroup=0)
