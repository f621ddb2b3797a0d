"""The first reading of each target, after a start or a reload."""

from nodeagent.advert.state import State
from nodeagent.model import Reading
from nodeagent.probes.base import AnyTarget
from nodeagent.runtime.loop import Callback, Timer
from nodeagent.survey import Survey

# First readings are awaited this long, so that they are published together. A loss does not wait.
GATHER_FOR = 4


class FirstRound:
    """Knows which readings are still an earlier run's, and which changes skip the holds."""

    def __init__(self, survey: Survey, on_deadline: Callback) -> None:
        self._survey = survey
        self._inherited = set(survey.readings)
        self._subject_to_holds = set(survey.readings)
        self._unheld: set[str] = set()
        self._deadline = Timer(survey.supervisor.loop, on_deadline)

    @property
    def is_gathering(self) -> bool:
        return self._deadline.is_set

    @property
    def inherited(self) -> set[str]:
        """The targets whose readings this run has from the last, and has not repeated."""
        return self._inherited & self._survey.readings.keys()

    def gather(self) -> None:
        if not self.is_gathering:
            self._deadline.start(GATHER_FOR)

    def stop_gathering(self) -> None:
        self._deadline.cancel()

    def end_holds(self, state: State) -> None:
        """After a boot or a change of the config, the admin expects the node as it is now."""
        self._subject_to_holds.clear()
        self._unheld.update(state.advert)

    def note(self, target: AnyTarget, reading: Reading) -> bool:
        """Record that a target was read. Returns whether its values skip the holds."""
        self._inherited.discard(target.key)
        if target.key in self._subject_to_holds:
            return False
        self._subject_to_holds.add(target.key)
        self._unheld.update(target.attributes(reading.values))
        return True

    def forget_dropped(self) -> None:
        """A target that comes back begins afresh."""
        self._subject_to_holds.intersection_update(self._survey.targets)

    def take_unheld(self) -> set[str]:
        names, self._unheld = self._unheld, set()
        return names
