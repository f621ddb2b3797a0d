"""The advert over time: policy, overrides and the record of every change."""

import os
import time
from binascii import crc32
from collections.abc import Collection

from nodeagent.advert import catalog, policy
from nodeagent.advert.compose import compose, gather
from nodeagent.advert.overrides import Overrides
from nodeagent.advert.state import State
from nodeagent.model import Values, same
from nodeagent.outputs import publishers
from nodeagent.survey import Survey
from nodeagent.system import files
from nodeagent.system.host import Host

CHANGES_KEPT = 5


def host_jitter() -> float:
    """Cloned images share a machine id, and unconfigured ones a name; few share both."""
    return jitter_of(os.uname().nodename + Host().text("/etc/machine-id"))


def jitter_of(identity: str) -> float:
    # A CRC is linear, so similar names would bunch; the multiplication scatters them.
    return (crc32(identity.encode(errors="replace")) * 2654435761 % 2**32) / 2**32


def advance(
    state: State, survey: Survey, overrides: Overrides, fresh: Collection[str], jitter: float
) -> State:
    """The state after the policy has seen the survey's readings."""
    config, facts = survey.config, gather(survey)
    before = policy.Memory(*state.policy or ())
    rules = policy.Rules(
        config["agent"]["restore_after"], config["htcondor"]["min_reconfig_gap"], jitter
    )
    memory, due = policy.step(before, facts.values, facts.paces, fresh, time.monotonic(), rules)

    # NODE_STATUS quotes reasons, so a reason may change only when its value does.
    accepted = {}
    for name in {*facts.reasons, *before.advert}:
        is_unchanged = same(before.advert.get(name), memory.advert.get(name)) and name not in fresh
        reason = facts.reasons.get(name, "nothing reports it any more")
        accepted[name] = state.accepted.get(name, reason) if is_unchanged else reason
    advert, reasons = compose(config, memory.advert, accepted, overrides)

    overridden = {name.upper() for name in overrides}
    ended = {name.upper() for name in state.overrides} - overridden
    history = dict(state.history)
    for name in changes(state, advert):
        reason = reasons.get(name, "nothing sets it any more")
        reason = f"its override has ended; {reason}" if name.upper() in ended else reason
        change = [time.time(), state.advert.get(name), advert.get(name), reason]
        history[name] = [*history.get(name, [])[1 - CHANGES_KEPT :], change]
    latest = {name: why for name, why in facts.reasons.items() if name.upper() not in overridden}
    meanings: dict[str, list[str]] = {}
    for name, attribute in catalog.declared(config, survey.targets).items():
        meanings.setdefault(attribute.help, []).append(name)
    return state._replace(
        meanings=meanings,
        refused=facts.refused,
        advert=advert,
        reasons={**reasons, **latest},
        lasting=[name for name in facts.lasting if name.upper() not in overridden],
        held={name: {"value": facts.values.get(name), "due": when} for name, when in due.items()},
        history=history,
        overrides=overrides,
        policy=list(memory),
        accepted=accepted,
        config_digest=config["loaded"]["digest"],
        publishing=publishers.tables(config),
        expire_after=config["agent"]["expire_after"],
        boot=files.boot_id(),
    )


def at_once(state: State, survey: Survey, overrides: Overrides) -> State:
    """For a command: one reading is all there is, so nothing is held back."""
    fresh = {*state.advert, *gather(survey).reasons}
    return with_readings(advance(state, survey, overrides, fresh, jitter=0), survey)


def changes(state: State, advert: Values) -> list[str]:
    names = sorted({*state.advert, *advert}, key=str.lower)
    return [name for name in names if not same(state.advert.get(name), advert.get(name))]


def with_readings(state: State, survey: Survey) -> State:
    readings = ((key, survey.readings.get(key)) for key in survey.targets)
    return state._replace(readings={key: each._asdict() for key, each in readings if each})
