"""Reads the state file of release 0.1.0, which stored several records as bare lists."""

from typing import Any

from nodeagent.advert.policy import Memory, Wait
from nodeagent.advert.state import Change
from nodeagent.model import Sample

# For each output that format 1 knew: its table, and the key that turned it on.
OUTPUTS = {
    "htcondor": ("htcondor", "enabled"),
    "slurm": ("slurm", "enabled"),
    "textfile": ("metrics", "textfile"),
}


def from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    memory = Memory()
    if old["policy"]:
        advert, lost, waiting, last_change, _ = old["policy"]
        waits = {name: Wait(since=since, value=value) for name, (since, value) in waiting.items()}
        memory = Memory(advert=advert, lost=lost, waiting=waits, last_change=last_change)
    history = {
        name: [Change(time=when, old=was, new=new, reason=why) for when, was, new, why in changes]
        for name, changes in old["history"].items()
    }
    for reading in old["readings"].values():
        reading["samples"] = [
            Sample(metric=metric, labels=labels, value=value)
            for metric, labels, value in reading["samples"]
        ]
    tables = old["publishing"]
    return dict(
        old,
        policy=memory._asdict(),
        history=history,
        outputs={
            name: dict(output, light_updates=0, warnings=[], notes=[])
            for name, output in old["outputs"].items()
        },
        heard=old["alive"],
        lasting=[*old["lasting"], "NODE_GPU_OFFLINE"],  # it lasted without being listed
        publishing={n: tables[t] for n, (t, key) in OUTPUTS.items() if tables and tables[t][key]},
    )
