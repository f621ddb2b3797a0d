"""The records that the other modules share. docs/architecture.md has a glossary."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Optional, TypedDict, Union, get_args


class Expression(TypedDict):
    """A ClassAd expression, which is passed on for HTCondor to evaluate."""

    expression: str


Value = Union[bool, int, float, str, list[Any], Expression]
Values = dict[str, Value]
# What a probe found. None stands for an attribute that is left out.
Found = dict[str, Optional[Value]]

# How a reading went. A stuck target's last child could not be killed, so none was started.
Status = Literal["ok", "absent", "failed", "timeout", "stuck"]
STATUSES: tuple[Status, ...] = get_args(Status)
OK, ABSENT, FAILED, TIMEOUT, STUCK = STATUSES

# How an output stands. Waiting: its daemon is stopped. Unused: there is no scheduler to tell.
Standing = Literal["confirmed", "waiting", "failed", "unused"]
STANDINGS: tuple[Standing, ...] = get_args(Standing)
CONFIRMED, WAITING, UNCONFIRMED, UNUSED = STANDINGS

# As monitoring plugins have them, with each one's place as its exit code.
Level = Literal["OK", "WARNING", "CRITICAL", "UNKNOWN"]
LEVELS: tuple[Level, ...] = get_args(Level)
GOOD, WARNING, CRITICAL, UNKNOWN = LEVELS

# How the policy treats the changes of an attribute.
Pace = Literal[
    "capability",  # less of it is a loss
    "direct",  # never held back
    "measure",  # a number that moves all the time, and may go out every few minutes
    "remark",  # no value is better or worse than another; a number counts as a measure
    "faults",  # a list, in which a new entry is a loss
    "note",  # for people; no change of it is a loss
]
PACES: tuple[Pace, ...] = get_args(Pace)
CAPABILITY, DIRECT, MEASURE, REMARK, FAULTS, NOTE = PACES

ValueType = Literal["boolean", "integer", "real", "string", "list", "expression", "any"]


class Problem(Exception):
    """Something that the user can mend. It is shown with no traceback."""

    exit_code = 1


class BadInput(Problem):
    """Bad usage or bad config."""

    exit_code = 2


class Overloaded(Problem):
    """The node is short of processes, memory or CPU, which says nothing of a probe's subject."""


class Attribute(NamedTuple):
    """The declaration of one name in the advert."""

    name: str
    type: ValueType
    help: str
    pace: Pace = CAPABILITY
    lasting: bool = False  # stays in the advert while the agent is down
    steers: bool = False  # changes what the scheduler does, so it cannot be overridden


class Derived(NamedTuple):
    """An attribute that follows from others, as those are advertised."""

    attribute: Attribute
    inputs: tuple[str, ...]  # it is left out unless the first of these is advertised
    compute: Callable[[Values], tuple[Value, str]]  # gives the value and the reason


class Sample(TypedDict):
    """One number of a metric."""

    metric: str
    labels: list[str]
    value: float


class Metric(NamedTuple):
    """The declaration of one Prometheus metric."""

    name: str  # a counter's ends in _total
    labels: tuple[str, ...]
    help: str

    def sample(self, value: float, *labels: str) -> Sample:
        return {"metric": self.name, "labels": list(labels), "value": value}


class RecordedFile(TypedDict):
    """A file, folder or link in a capture."""

    mode: int
    text: str  # for a link, its target


class Trace(TypedDict):
    """All that one reading learnt from the node, for a capture."""

    files: dict[str, RecordedFile]
    answers: dict[str, object]


class Reading(NamedTuple):
    """What one look at a target found."""

    status: Status
    reason: str
    values: Found = {}
    why: dict[str, str] = {}  # for the attributes that `reason` does not explain
    samples: list[Sample] = []
    memo: object = None  # handed to the next reading of the same target
    watch: int = 0  # a process whose exit outdates this reading
    paths: list[str] = []  # a change of these files, or of the way to them, outdates it too
    due_in: float = 0.0  # if set, so many seconds later the answer changes by itself
    targets: list[str] = []  # further targets that this reading discovered
    unsure: bool = False  # the probe could not tell, which is no fault of its subject
    remedy: str = ""  # what the admin can do about a fault
    output: str = ""  # what a site's program printed, for `explain`
    warning: str = ""  # for NODE_WARNINGS, from a check that passes
    strikes: int = 0  # bad readings in a row that have not yet changed the values
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    trace: Optional[Trace] = None

    @property
    def has_hung(self) -> bool:
        return self.status in (TIMEOUT, STUCK)


def same(one: Optional[Value], other: Optional[Value]) -> bool:
    """Python holds True, 1 and 1.0 equal; ClassAds do not."""
    return repr(one) == repr(other)


def type_of(value: Value) -> ValueType:
    names: dict[type, ValueType] = {
        bool: "boolean",
        int: "integer",
        float: "real",
        str: "string",
        list: "list",
    }
    return names.get(type(value), "expression")
