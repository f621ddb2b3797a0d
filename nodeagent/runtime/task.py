"""Work for a child process, and what came of it."""

from binascii import crc32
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
        cpu_seconds: float = 0.0,
        is_last: bool = False,
    ) -> None:
        self.status, self.detail, self.answer = status, detail, answer
        self.unsure = unsure  # the node was short of resources, so the failure proves nothing
        self.exit_code = exit_code  # of the Problem that the task raised, if it did
        self.cpu_seconds, self.seconds = cpu_seconds, 0.0
        self.is_last = is_last  # its child takes on no further task


class Task(Generic[Answer]):
    """`work` runs in a child, and `done` in the parent's loop. A timeout of 0 is none.

    The answer travels as JSON, since a child is less trusted than its parent. If it is a
    NamedTuple, `record` is its class. `keeps` is a descriptor of the parent's that the child needs.
    While a process of the same key and `place` is stuck, the task does not run.
    """

    def __init__(
        self,
        key: str,
        work: Callable[[], Answer],
        timeout: float,
        done: Callable[[Outcome[Answer]], object],
        record: Optional[type[Answer]] = None,
        keeps: int = -1,
        place: str = "",
    ) -> None:
        self.key, self.work, self.timeout, self.done, self.record = key, work, timeout, done, record
        self.keeps = keeps
        self.tag = crc32(f"{key}{place}".encode()) | 1 << 32
