"""Work for a child process, and what came of it."""

from collections.abc import Callable
from typing import Generic, Optional, TypeVar

from nodeagent.model import Status

Answer = TypeVar("Answer")


class Outcome(Generic[Answer]):
    """How a task ended. There is an answer only if the status is ok."""

    def __init__(
        self,
        status: Status,
        detail: str = "",
        answer: Optional[Answer] = None,
        unsure: bool = False,
        exit_code: int = 0,
    ) -> None:
        self.status, self.detail, self.answer = status, detail, answer
        self.unsure = unsure  # the node was short of resources, so the failure proves nothing
        self.exit_code = exit_code  # of the Problem that the task raised, if it did
        self.seconds = 0.0


class Task(Generic[Answer]):
    """`work` runs in a child, and `done` in the parent's loop. A timeout of 0 is none.

    The answer travels as JSON, since a child is less trusted than its parent. If it is a
    NamedTuple, `record` is its class.
    """

    def __init__(
        self,
        key: str,
        work: Callable[[], Answer],
        timeout: float,
        done: Callable[[Outcome[Answer]], object],
        record: Optional[type[Answer]] = None,
    ) -> None:
        self.key, self.work, self.timeout, self.done, self.record = key, work, timeout, done, record
