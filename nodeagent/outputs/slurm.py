"""The advert as a Slurm node's features."""

import json
import re
from typing import Optional

from nodeagent.advert.state import State
from nodeagent.model import Config, Problem, Values
from nodeagent.outputs import CONFIRMED, FAILED, UNUSED, Receipt
from nodeagent.outputs.names import node_name
from nodeagent.system import files
from nodeagent.system.files import Places
from nodeagent.system.programs import run_tool

FORMAT = 1
LISTS = ("AvailableFeatures", "ActiveFeatures")


def features(advert: Values) -> list[str]:
    tags = {re.sub("^has_(?=[a-z])", "", name.lower()) for name in advert if advert[name] is True}
    # A job that needs one level runs on every higher one.
    if isinstance(level := advert.get("CPU_X86_64_LEVEL"), int):
        tags.update(f"x86_64_v{each}" for each in range(1, min(level, 9) + 1))
    for name in ("OSG_OS_STRING", "CPU_ARCHSPEC"):
        tags.add(re.sub(r"\W", "", str(advert.get(name, "")).lower(), flags=re.ASCII))
    return sorted(tag for tag in tags if tag[:1].isalpha())


def publish(config: Config, places: Places, state: State, last: Optional[Receipt]) -> Receipt:
    if places.private:
        return Receipt(UNUSED, "this is not the node's own agent, so Slurm is told nothing")
    node, again = node_name(config["slurm"]), config["slurm"]["interval"]
    try:
        updates = update(node, f"{places.kept}/slurm.json", features(state.advert))
    except (Problem, OSError) as error:
        return Receipt(FAILED, str(error), again)
    return Receipt(CONFIRMED, f"slurmctld has confirmed the features of {node}", again, updates)


def withdraw(config: Config, places: Places) -> Receipt:
    return publish(config, places, State(), None)


def read_lists(node: str) -> list[list[str]]:
    shown = run_tool("scontrol", "show", "node", node).output(f"cannot read Slurm's node {node}")
    values = (re.search(rf"\b{name}=(\S*)", shown) for name in LISTS)
    return [
        [tag for tag in (v[1] if v else "").split(",") if tag not in ("", "(null)")] for v in values
    ]


def update(node: str, record: str, wanted: list[str]) -> int:
    """An update replaces the whole list. Ours are those that `record` says we added."""
    try:
        added = set(json.loads(files.read(record) or b'{"added": []}')["added"])
    except (ValueError, KeyError, TypeError):
        raise Problem(f"{record} is damaged; delete it and run `scontrol reconfigure`") from None

    def remember(tags: set[str]) -> None:
        if tags != added:
            text = json.dumps({"format": FORMAT, "added": sorted(tags)})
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

    def set_list(name: str, tags: list[str]) -> None:
        result = run_tool("scontrol", "update", f"NodeName={node}", f"{name}={','.join(tags)}")
        result.output("scontrol update failed")

    remember(added.union(ours))
    # Slurm wants the active ones to be among the available ones at every step.
    if not set(current[1]) <= set(goal[1]):
        set_list("ActiveFeatures", [tag for tag in current[1] if tag in goal[1]])
    for name, tags in zip(LISTS, goal):
        set_list(name, tags)
    if list(map(set, read_lists(node))) != list(map(set, goal)):
        raise Problem(f"Slurm shows other features for {node} than were sent")
    remember(set(ours))
    return 1
