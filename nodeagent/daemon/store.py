"""Where the daemon posts its state: a file for commands, and memory for the metrics server."""

import mmap
from functools import partial

from nodeagent.advert.state import State, encode
from nodeagent.daemon.metrics_port import MetricsPort
from nodeagent.outputs import prometheus
from nodeagent.runtime.loop import Callback
from nodeagent.runtime.supervisor import Supervisor
from nodeagent.settings import Config
from nodeagent.system import files
from nodeagent.text import log

MAX_STATE_BYTES = 32 << 20  # only the pages in use take memory


class StateStore:
    """Writes each new state, and offers it to scrapes."""

    def __init__(self, path: str, supervisor: Supervisor, on_complaint: Callback = int) -> None:
        self.path, self.supervisor, self.on_complaint = path, supervisor, on_complaint
        # The server reads this and not the file, so that metrics stay true when /run is full.
        self._memory = mmap.mmap(-1, MAX_STATE_BYTES)
        self._port = MetricsPort(supervisor, self._memory, partial(self.complain, "metrics"))
        self.complaints: dict[str, str] = {}  # by subject, for `status`

    def post(self, state: State) -> None:
        data = encode(state)
        if len(data) <= MAX_STATE_BYTES:
            self._memory[: len(data)] = data
            self.complain("scrapes", "")
        else:
            self._memory[0] = 0  # the server then answers 503, and not with an old state
            self.complain("scrapes", f"refused: the state is over {MAX_STATE_BYTES >> 20} MiB")
        try:
            files.write(self.path, data)
            self.complain("state", "")
        except OSError as error:
            self.complain("state", f"cannot write {self.path}: {error.strerror}")

    def serve(self, config: Config) -> None:
        self._port.follow(prometheus.OUTPUT.table(config)["listen"], config["loaded"]["user"])

    def complain(self, subject: str, complaint: str) -> None:
        """An empty complaint ends the last one on that subject."""
        if complaint == self.complaints.get(subject, ""):
            return
        self.complaints.pop(subject, None)
        if complaint:
            self.complaints[subject] = complaint
            log(f"{subject}: {complaint}")
        self.supervisor.loop.after(0, self.on_complaint)
