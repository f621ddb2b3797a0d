"""Where the daemon posts its state: a file for commands, and memory for the metrics server."""

import mmap
from functools import partial
from typing import Optional

from nodeagent.advert.state import State, encode
from nodeagent.daemon import metrics_server as scrapes
from nodeagent.model import Config, Settings
from nodeagent.runtime.child import Outcome, Task
from nodeagent.runtime.supervisor import Children
from nodeagent.system import files
from nodeagent.text import log

RESTART_SERVER_AFTER = 5
MAX_STATE_BYTES = 32 << 20  # only the pages in use take memory


class Board:
    def __init__(self, path: str, children: Children) -> None:
        self.path, self.children = path, children
        # Not the file, so that metrics stay true when /run is full.
        self._memory = mmap.mmap(-1, MAX_STATE_BYTES)
        self._serving: tuple[str, Optional[Settings]] = ("", None)
        self._complaints: dict[str, str] = {}

    def post(self, state: State) -> None:
        data = encode(state)
        if len(data) <= MAX_STATE_BYTES:
            self._memory[: len(data)] = data
            self._complain("scrapes", "")
        else:
            self._memory[0] = 0  # no page is better than an old one
            self._complain("scrapes", f"refused: the state is over {MAX_STATE_BYTES >> 20} MiB")
        try:
            files.write(self.path, data)
            self._complain("state", "")
        except OSError as error:
            self._complain("state", f"cannot write {self.path}: {error.strerror}")

    def serve(self, config: Config) -> None:
        wanted = config["metrics"]["listen"], config["loaded"]["user"]
        if wanted != self._serving:
            self._serving = wanted
            self._start_server()

    def _start_server(self) -> None:
        self.children.cancel("metrics")
        self.children.loop.cancel("metrics")
        if self._serving[0]:
            serve = partial(scrapes.serve, *self._serving, self._memory)
            self.children.start(Task("metrics", serve, 0, self._server_ended))

    def _server_ended(self, outcome: Outcome) -> None:
        self._complain("metrics", outcome.detail)
        self.children.loop.after(RESTART_SERVER_AFTER, "metrics", self._start_server)

    def _complain(self, subject: str, complaint: str) -> None:
        if complaint and self._complaints.get(subject) != complaint:
            log(f"{subject}: {complaint}")
        self._complaints[subject] = complaint
