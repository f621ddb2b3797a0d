"""The first reading of each target, after a start or a reload."""

from nodeagent.advert.state import State
from nodeagent.probes.base import AnyTarget
from nodeagent.runtime.loop import Callback
from nodeagent.survey import Survey

# First readings are awaited this long, so that they are published together.
GATHER_FOR = 4


class FirstRound:
    """Knows which targets are still unread, and which changes skip the policy's holds.

    After a boot or a change of the config nothing is held, since the admin expects the node as it
    is now. After a restart with the same config the holds go on.
    """

    def __init__(
        self, survey: Survey, state: State, keeps_holds: bool, on_deadline: Callback
    ) -> None:
        self._survey = survey
        self._unread = set(survey.targets)
        self._subject_to_holds = set(survey.readings) if keeps_holds else set()
        self._unheld = set() if keeps_holds else set(state.advert)
        self._deadline = survey.supervisor.loop.after(GATHER_FOR, on_deadline)

    @property
    def is_gathering(self) -> bool:
        return self._deadline.is_set

    @property
    def is_complete(self) -> bool:
        return self._unread.isdisjoint(self._survey.targets)

    def stop_gathering(self) -> None:
        self._deadline.cancel()

    def note(self, target: AnyTarget) -> bool:
        """Record that a target was read. Returns whether its values skip the holds."""
        self._unread.discard(target.key)
        if target.key in self._subject_to_holds:
            return False
        self._subject_to_holds.add(target.key)
        self._unheld.update(target.attributes())
        return True

    def take_unheld(self) -> set[str]:
        names, self._unheld = self._unheld, set()
        return names
