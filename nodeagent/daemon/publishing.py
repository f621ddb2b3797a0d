"""The deliveries to all the outputs that the config names."""

from collections.abc import Callable
from functools import partial
from typing import Optional

from nodeagent.advert.state import State
from nodeagent.daemon.delivery import Delivery
from nodeagent.daemon.events import ProcessWatches
from nodeagent.model import OK, Settings
from nodeagent.outputs import Receipt
from nodeagent.outputs.publishers import PUBLISHERS, TEXTFILE, TIMEOUT, enabled, retired
from nodeagent.runtime.child import Outcome, Task
from nodeagent.runtime.supervisor import Children
from nodeagent.system.files import Places
from nodeagent.text import log


class Dispatch:
    def __init__(
        self,
        places: Places,
        children: Children,
        watches: ProcessWatches,
        jitter: float,
        on_news: Callable[[bool], object],
    ) -> None:
        self.places, self.children = places, children
        self._delivery = partial(
            Delivery, children=children, watches=watches, jitter=jitter, on_news=on_news
        )
        self._deliveries: dict[str, Delivery] = {}
        self._state = State()

    @property
    def has_tried_all(self) -> bool:
        return all(delivery.receipt for delivery in self._deliveries.values())

    def retire(self, old: Settings, new: Settings) -> None:
        """An output that is no longer kept up to date must not go on claiming anything."""
        for name in retired(old, new):
            if name in self._deliveries:
                self._deliveries.pop(name).stop()
            withdraw = partial(PUBLISHERS[name].withdraw, old, self.places)
            self.children.start(
                Task(f"retire {name}", withdraw, TIMEOUT, partial(_report_retired, name))
            )

    def send(self, state: State) -> State:
        """Start whatever is behind. Returns the state with how each output stands."""
        self._state = state
        outputs: dict[str, Settings] = {}
        for name in enabled(state.publishing):
            if name not in self._deliveries:
                self._deliveries[name] = self._delivery(name, partial(self._publish, name))
                self._deliveries[name].updates = state.outputs.get(name, {}).get("updates", 0)
            content: list[object] = [state.advert, state.config_digest]
            if name == TEXTFILE:  # it comes last, and shows how the others stand
                self._state = state._replace(outputs=dict(outputs))
                statuses = [reading["status"] for reading in state.readings.values()]
                content += [
                    list(state.held),
                    list(state.overrides),
                    state.config_error,
                    statuses,
                    outputs,
                ]
            self._deliveries[name].want(repr(content))
            outputs[name] = self._deliveries[name].summary()
        return state._replace(outputs=outputs)

    def _publish(self, name: str, last: Optional[Receipt]) -> Receipt:
        return PUBLISHERS[name].publish(self._state.publishing, self.places, self._state, last)


def _report_retired(name: str, outcome: Outcome) -> None:
    detail = Receipt(*outcome.answer).detail if outcome.status == OK else outcome.detail
    log(f"{name}: no longer in the config, so withdrawn: {detail}")
