"""Where the daemon posts its state: a file for commands, and memory for the metrics server."""

import mmap
from functools import partial
from typing import Optional

from nodeagent.advert.state import State, encode
from nodeagent.daemon import metrics_server
from nodeagent.outputs import prometheus
from nodeagent.runtime.loop import Timer
from nodeagent.runtime.supervisor import Supervisor
from nodeagent.runtime.task import Outcome, Task
from nodeagent.settings import Config, User
from nodeagent.system import files
from nodeagent.text import log

RESTART_SERVER_AFTER = 5
MAX_STATE_BYTES = 32 << 20  # only the pages in use take memory


class StateStore:
    """Writes each new state, and keeps the metrics server running."""

    def __init__(self, path: str, supervisor: Supervisor) -> None:
        self.path, self.supervisor = path, supervisor
        # The server reads this and not the file, so that metrics stay true when /run is full.
        self._memory = mmap.mmap(-1, MAX_STATE_BYTES)
        self._serving: tuple[str, Optional[User]] = ("", None)
        self._restart = Timer(supervisor.loop, self._start_server)
        self._complaints: dict[str, str] = {}

    def post(self, state: State) -> None:
        data = encode(state)
        if len(data) <= MAX_STATE_BYTES:
            self._memory[: len(data)] = data
            self._complain("scrapes", "")
        else:
            self._memory[0] = 0  # the server then answers 503, and not with an old state
            self._complain("scrapes", f"refused: the state is over {MAX_STATE_BYTES >> 20} MiB")
        try:
            files.write(self.path, data)
            self._complain("state", "")
        except OSError as error:
            self._complain("state", f"cannot write {self.path}: {error.strerror}")

    def serve(self, config: Config) -> None:
        wanted = prometheus.OUTPUT.table(config)["listen"], config["loaded"]["user"]
        if wanted != self._serving:
            self._serving = wanted
            self._start_server()

    def _start_server(self) -> None:
        self.supervisor.cancel("metrics")
        self._restart.cancel()
        if self._serving[0]:
            serve = partial(metrics_server.serve, *self._serving, self._memory)
            self.supervisor.start(Task("metrics", serve, 0, self._server_ended))

    def _server_ended(self, outcome: Outcome[None]) -> None:
        self._complain("metrics", outcome.detail)
        self._restart.start(RESTART_SERVER_AFTER)

    def _complain(self, subject: str, complaint: str) -> None:
        if complaint and self._complaints.get(subject) != complaint:
            log(f"{subject}: {complaint}")
        self._complaints[subject] = complaint
