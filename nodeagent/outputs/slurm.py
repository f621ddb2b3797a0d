"""The advert as a Slurm node's features."""

import json
import re
from typing import TYPE_CHECKING, Annotated, Optional, TypedDict

from nodeagent.model import CONFIRMED, UNCONFIRMED, UNUSED, Problem, Values
from nodeagent.outputs.base import Offer, Output, Receipt, opt_in
from nodeagent.outputs.names import own_node
from nodeagent.settings import Setting, node_name, period
from nodeagent.system import files
from nodeagent.system.files import Places
from nodeagent.system.host import Host
from nodeagent.system.processes import find_batch_daemon
from nodeagent.system.programs import run_tool

if TYPE_CHECKING:  # reading the config loads this module, and needs no state
    from nodeagent.advert.state import State

FORMAT = 1
LISTS = ("AvailableFeatures", "ActiveFeatures")
NODES_A_SECOND = 100  # that set their features again after a reconfigure
ASSUMED_NODES = 1000


def features(advert: Values) -> list[str]:
    tags = {re.sub("^has_(?=[a-z])", "", name.lower()) for name in advert if advert[name] is True}
    # A job that needs one level runs on every higher one.
    if isinstance(level := advert.get("CPU_X86_64_LEVEL"), int):
        tags.update(f"x86_64_v{each}" for each in range(1, min(level, 9) + 1))
    for name in ("OSG_OS_STRING", "CPU_ARCHSPEC"):
        tags.add(re.sub(r"\W", "", str(advert.get(name, "")).lower(), flags=re.ASCII))
    return sorted(tag for tag in tags if tag[:1].isalpha())


class Settings(TypedDict):
    """The [slurm] table."""

    enabled: Annotated[bool, opt_in("Slurm")]
    node: Annotated[
        Optional[str],
        Setting(None, node_name, "Slurm's name for this node. Unset: the short host name."),
    ]
    interval: Annotated[
        float, Setting("1m", period, "Time between checks that the features still stand.")
    ]


class Record(TypedDict, total=False):
    """slurm.json, which tells the agent's features from the admin's."""

    format: int
    added: list[str]
    node: str  # that they were added to; 0.1.0 did not record it


class Slurm(Output[Settings]):
    """The node's features, set with scontrol."""

    name = table_name = "slurm"
    settings = Settings
    is_opt_in = True
    formats = ("slurm",)

    def destination(self, settings: Settings) -> str:
        return "slurmctld" if settings["enabled"] else ""

    def publish(
        self, settings: Settings, places: Places, state: "State", last: Optional[Receipt]
    ) -> Receipt:
        if places.private:
            return Receipt(UNUSED, "this is not the node's own agent, so Slurm is told nothing")
        node, again = own_node(settings["node"]), settings["interval"]
        # A reconfigure drops the features, and then has each slurmd replace itself.
        known = last.daemons if last else []
        slurmd = find_batch_daemon(Host(), ("slurmd",), *known)
        try:
            record = f"{places.kept}/slurm.json"
            updates = leave_other_node(node, record) + update(node, record, features(state.advert))
        except (Problem, OSError) as error:
            return Receipt(UNCONFIRMED, str(error), again)
        detail = f"slurmctld has confirmed the features of {node}"
        if not slurmd:
            return Receipt(CONFIRMED, detail, again, updates)
        spread = last.spread if last and slurmd[0] in known else cluster_size() / NODES_A_SECOND
        return Receipt(CONFIRMED, detail, again, updates, daemons=[slurmd[0]], spread=spread)

    def render(self, form: str, settings: Settings, offer: Offer) -> list[str]:
        return [",".join(features(offer.advert))]


def cluster_size() -> int:
    """An estimate, high where partitions overlap. Listing the nodes would cost slurmctld more."""
    shown = run_tool("scontrol", "--all", "show", "partition").out
    return sum(map(int, re.findall(r"\bTotalNodes=(\d+)", shown))) or ASSUMED_NODES


def read_record(path: str) -> Record:
    try:
        stored: Record = json.loads(files.read(path) or b'{"added": []}')
        return {"node": "", **stored, "added": sorted(stored["added"])}
    except (ValueError, KeyError, TypeError):
        raise Problem(f"{path} is damaged; delete it and run `scontrol reconfigure`") from None


def leave_other_node(node: str, record: str) -> int:
    """If `node` has been changed in the config, take our features from the one that it was."""
    other = read_record(record)["node"]
    if other in ("", node):
        return 0
    try:
        return update(other, record, [])
    except Problem as problem:
        if "not found" not in str(problem):  # Slurm no longer has that node
            raise
    files.remove(record)
    return 0


def read_lists(node: str) -> list[list[str]]:
    shown = run_tool("scontrol", "show", "node", node).output(f"cannot read Slurm's node {node}")
    values = (re.search(rf"\b{name}=(\S*)", shown) for name in LISTS)
    return [
        [tag for tag in (v[1] if v else "").split(",") if tag not in ("", "(null)")] for v in values
    ]


def update(node: str, record: str, wanted: list[str]) -> int:
    """An update replaces the whole list. Ours are those that `record` says we added."""
    stored = read_record(record)
    added = set(stored["added"])

    def remember(tags: set[str]) -> None:
        if tags != added or stored["node"] != node:
            stored["node"] = node
            text = json.dumps(Record(format=FORMAT, added=sorted(tags), node=node))
            files.write(record, text.encode(), durable=True)
            added.clear()
            added.update(tags)

    current = read_lists(node)
    available, active = ([tag for tag in tags if tag not in added] for tags in current)
    ours = [tag for tag in wanted if tag not in available]
    goal = [available + ours, active + ours]
    if list(map(set, goal)) == list(map(set, current)):
        remember(set(ours))
        return 0

    def set_lists(lists: dict[str, list[str]]) -> None:
        settings = (f"{name}={','.join(tags)}" for name, tags in lists.items())
        run_tool("scontrol", "update", f"NodeName={node}", *settings).output(
            "scontrol update failed"
        )

    remember(added.union(ours))
    # Slurm wants the active ones to be among the available ones at every step.
    if not set(current[1]) <= set(goal[1]):
        set_lists({"ActiveFeatures": [tag for tag in current[1] if tag in goal[1]]})
    set_lists(dict(zip(LISTS, goal)))
    if list(map(set, read_lists(node))) != list(map(set, goal)):
        raise Problem(f"Slurm shows other features for {node} than were sent")
    remember(set(ours))
    return 1


OUTPUT = Slurm()
