"""What the admin tells the daemon: the config and the overrides. Each is loaded in a child."""

from collections.abc import Callable
from functools import partial
from typing import Optional

from nodeagent.advert import overrides
from nodeagent.config import last_good
from nodeagent.model import BadInput
from nodeagent.runtime.loop import Callback, Timer
from nodeagent.runtime.supervisor import Supervisor
from nodeagent.runtime.task import Outcome, Task
from nodeagent.settings import Config
from nodeagent.system.files import Places
from nodeagent.text import log

RETRY_AFTER = 30


class ConfigLoader:
    """Reloads the config. A failure that is not the files' own is tried again."""

    def __init__(
        self,
        path: Optional[str],
        places: Places,
        supervisor: Supervisor,
        on_end: Callable[[Optional[Config]], object],
    ) -> None:
        self.supervisor, self.on_end = supervisor, on_end
        self.error = ""
        self._work = partial(last_good.load_and_keep, path, places)
        self._retry = Timer(supervisor.loop, self.reload)

    def reload(self) -> None:
        self._retry.cancel()
        self.supervisor.start(Task("config", self._work, 60, self._loaded))

    def failed(self, error: str, may_pass: bool) -> None:
        if error != self.error or not may_pass:
            log(f"the old config stays in force: {error}")
        self.error = error
        if may_pass:
            self._retry.start(RETRY_AFTER)

    def _loaded(self, outcome: Outcome[Config]) -> None:
        if outcome.answer:
            self.error = ""
        else:
            self.failed(outcome.detail, may_pass=outcome.exit_code != BadInput.exit_code)
        self.on_end(outcome.answer)


class OverrideLoader:
    """Holds the overrides. While their file cannot be read, those that are known stay in force."""

    def __init__(
        self, known: overrides.Overrides, places: Places, supervisor: Supervisor, on_end: Callback
    ) -> None:
        self.current, self.supervisor, self.on_end = known, supervisor, on_end
        self.error = ""
        self.is_loading = False
        self._work = partial(overrides.load, places)
        self._retry = Timer(supervisor.loop, self.reload)

    def reload(self) -> None:
        self._retry.cancel()
        self.is_loading = True
        self.supervisor.start(Task("overrides", self._work, 10, self._loaded))

    def _loaded(self, outcome: Outcome[overrides.Overrides]) -> None:
        if outcome.answer is not None:
            self.current = outcome.answer
        else:
            self._retry.start(RETRY_AFTER)
            if outcome.detail != self.error:
                log(f"overrides: {outcome.detail}")
        self.is_loading, self.error = False, outcome.detail
        self.on_end()
