"""The checks of a config that go beyond its own text."""

from typing import Optional

from nodeagent.advert import catalog
from nodeagent.config.load import load
from nodeagent.htcondor import classad
from nodeagent.htcondor.reserved import is_knob
from nodeagent.model import BadInput
from nodeagent.probes import configured_targets
from nodeagent.settings import Config


def check_expressions(config: Config) -> None:
    """In a child. Where HTCondor is not installed there is nothing to check with."""
    texts = {
        name: value["expression"]
        for name, value in config["expressions"].items()
        if isinstance(value, dict)
    }
    faults = classad.quote_all(config["expressions"])[1]
    if texts and not faults:
        from nodeagent.htcondor.tools import Installation

        condor = Installation()
        if condor.rejects(*texts.values()):
            faults = {n: "HTCondor cannot parse it" for n in texts if condor.rejects(texts[n])}
    for name, fault in faults.items():
        key = f"expressions.{name}"
        raise BadInput(
            f"{config['loaded']['origins'][key]}: {key}: expected a ClassAd expression; {fault}"
        )


def load_checked(path: Optional[str]) -> Config:
    config = load(path)
    check_expressions(config)
    return config


def warnings(config: Config) -> list[str]:
    """Settings that are valid, and still will not work."""
    refused = classad.quote_all(config["attributes"])[1]
    notes = {f"attributes.{name}": f"will not be published: {why}" for name, why in refused.items()}
    built_in = {}
    for each in catalog.declarations(config):
        if not each.is_sites:
            built_in[each.name.upper()] = each.key
        elif is_knob(each.name):
            notes[each.key] = f"{each.name} will not be published: it is an HTCondor config knob"
        elif probe := built_in.get(each.name.upper()) or catalog.discoverer(config, each.name):
            notes[each.key] = f"{each.name} takes the place of the one from {probe}"
    paths = {
        f"attributes.{name}": [value]
        for name, value in config["attributes"].items()
        if name.upper().endswith("_PATH") and isinstance(value, str)
    }
    for target in configured_targets(config):
        if target.is_entry:
            paths[f"{target.probe.name}.{target.name}"] = target.probe.paths(target)
    for key, candidates in paths.items():
        if any(path.startswith(("/tmp/", "/var/tmp/")) for path in candidates):
            notes[key] = "HTCondor gives jobs a /tmp and /var/tmp of their own, without this path"
        if any(" " in path for path in candidates):
            notes[key] = (
                "a path with a space breaks $$() in a job's environment; use a link with none"
            )
    return [f"{config['loaded']['origins'][key]}: {key}: {note}" for key, note in notes.items()]
