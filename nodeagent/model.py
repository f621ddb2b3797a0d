"""The words that every other module speaks."""

from typing import Any, NamedTuple, Optional, Union

# A dict is a ClassAd expression: {"expression": text}.
Value = Union[bool, int, float, str, list[Any], dict[str, str]]
Values = dict[str, Value]
# None stands for an attribute that is left out.
Found = dict[str, Optional[Value]]
Settings = dict[str, Any]
Config = dict[str, Settings]

OK, ABSENT, FAILED, TIMEOUT, STUCK = STATUSES = ("ok", "absent", "failed", "timeout", "stuck")

# How policy.py paces a change of an attribute.
CAPABILITY = "capability"  # less of it is a loss
DIRECT = "direct"  # never held back
REVISION = "revision"  # rides along with other changes
REMARK = "remark"  # a value with no better or worse
FAULTS = "faults"  # a list; a new entry is a loss

OFFLINE_GPUS = "NODE_GPU_OFFLINE"


class Problem(Exception):
    """Something that the user can mend. It is shown with no traceback."""

    exit_code = 1


class BadInput(Problem):
    """Bad usage or bad config."""

    exit_code = 2


class Overloaded(Problem):
    """The node is short of processes, memory or CPU, which says nothing of a probe's subject."""


class Attribute(NamedTuple):
    name: str
    type: str
    help: str
    pace: str = CAPABILITY


class Metric(NamedTuple):
    name: str  # a counter's ends in _total
    labels: tuple[str, ...]
    help: str


class Reading(NamedTuple):
    status: str
    reason: str
    values: Found = {}
    why: dict[str, str] = {}  # for the attributes that `reason` does not explain
    samples: list[tuple[str, list[str], float]] = []  # metric, label values, number
    memo: Any = None  # handed to the next reading of the same target
    watch: int = 0  # a process whose exit outdates this reading
    targets: list[str] = []  # further targets that this reading discovered
    unsure: bool = False  # the probe could not tell, which is no fault of its subject
    seconds: float = 0.0
    trace: Any = None  # what was read, for `capture`


def same(one: Optional[Value], other: Optional[Value]) -> bool:
    """Python holds True, 1 and 1.0 equal; ClassAds do not."""
    return repr(one) == repr(other)


def type_of(value: Value) -> str:
    names = {bool: "boolean", int: "integer", float: "real", str: "string", list: "list"}
    return names.get(type(value), "expression")
