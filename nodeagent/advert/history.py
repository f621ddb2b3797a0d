"""The advert over time: readings pass the policy and the overrides, and each change is recorded."""

import time
from collections.abc import Collection

from nodeagent.advert import catalog, health, identity, policy
from nodeagent.advert.compose import Facts, compose, gather
from nodeagent.advert.overrides import Overrides
from nodeagent.advert.state import Change, Hold, State
from nodeagent.model import CAPABILITY, MEASURE, Reading, Values, same
from nodeagent.probes import DERIVED, probes_of
from nodeagent.probes.base import AnyTarget
from nodeagent.survey import Survey
from nodeagent.system import files

CHANGES_KEPT = 5


def advance(
    state: State, survey: Survey, overrides: Overrides, unheld: Collection[str], rules: policy.Rules
) -> State:
    """The state after the policy has seen the survey's readings."""
    config, facts, before = survey.config, gather(survey), state.policy
    # An input that appears can take a derived flag away, so its first value is not held.
    inputs = {name for each in DERIVED for name in each.inputs[1:]} & facts.values.keys()
    unheld = {*unheld, *inputs.difference(before.advert, before.lost)}
    memory, due = policy.step(before, facts.values, facts.paces, unheld, time.monotonic(), rules)

    # NODE_STATUS quotes these reasons. If one changed without its value, so would the advert.
    accepted, gone = {}, why_gone(survey, before.advert.keys() - facts.reasons.keys())
    for name in {*facts.reasons, *before.advert}:
        is_unchanged = same(before.advert.get(name), memory.advert.get(name)) and name not in unheld
        reason = facts.reasons.get(name) or gone.get(name, "nothing reports it any more")
        accepted[name] = state.accepted.get(name, reason) if is_unchanged else reason
    # A name that has just gone must not keep a derived attribute from taking it over.
    current = {n: why for n, why in accepted.items() if n in facts.reasons or n in memory.advert}
    was_healthy = state.advert.get(health.HEALTHY.name) is True
    advert, reasons = compose(survey, memory.advert, current, overrides, was_healthy)
    reasons = {**accepted, **reasons}

    held = {name: Hold(value=facts.values.get(name), due=when) for name, when in due.items()}
    held.update(held_in_turn(survey, facts, overrides, advert, due))
    overridden = {name.upper() for name in overrides}
    ended = {name.upper() for name in state.overrides} - overridden
    history, losses, last_loss = dict(state.history), dict(state.losses), state.last_loss
    declared = catalog.declared(config, survey.readings)
    for name in changes(state, advert):
        reason = reasons.get(name, "nothing sets it any more")
        reason = f"its override has ended; {reason}" if name.upper() in ended else reason
        old, new = state.advert.get(name), advert.get(name)
        losses.pop(name, None)
        pace = declared[name].pace if name in declared else facts.paces.get(name, CAPABILITY)
        if policy.takes_away(old, new, pace):
            losses[name], last_loss = time.monotonic(), time.time()
        change = Change(time=time.time(), old=old, new=new, reason=reason)
        history[name] = [*history.get(name, [])[1 - CHANGES_KEPT :], change]
    latest = {name: why for name, why in facts.reasons.items() if name.upper() not in overridden}
    meanings: dict[str, list[str]] = {}
    for name, attribute in declared.items():
        meanings.setdefault(attribute.help, []).append(name)
    return state._replace(
        meanings=meanings,
        refused=facts.refused,
        advert=advert,
        reasons={**reasons, **latest},
        lasting=[n for n in (*facts.lasting, *identity.LASTING) if n.upper() not in overridden],
        held=held,
        history=history,
        losses=losses,
        last_loss=last_loss,
        has_gate=config["gate"]["enabled"],
        has_expired=False,
        overrides=overrides,
        policy=memory,
        accepted=accepted,
        config_digest=config["loaded"]["digest"],
        expire_after=config["agent"]["expire_after"],
        boot=files.boot_id(),
    )


def held_in_turn(
    survey: Survey, facts: Facts, overrides: Overrides, advert: Values, due: dict[str, float]
) -> dict[str, Hold]:
    """Flags that follow from others, and are false only because those are held."""
    flags = (health.HEALTHY, *(each.attribute for each in DERIVED))
    false = [each.name for each in flags if advert.get(each.name) is False and each.name not in due]
    if not false or all(facts.paces.get(name) == MEASURE for name in due):
        return {}
    unheld, _ = compose(survey, facts.values, facts.reasons, overrides)
    inputs, holds = catalog.inputs(survey.config), {}
    for name in (name for name in false if unheld.get(name) is True):
        sources = catalog.reached({name.upper()}, inputs)
        if times := [when for source, when in due.items() if source.upper() in sources]:
            holds[name] = Hold(value=True, due=max(times))
    return holds


def why_gone(survey: Survey, names: set[str]) -> dict[str, str]:
    """For names that a target has stopped giving, such as the path of software that is lost."""
    return {
        name: reading.reason
        for key, reading in (survey.readings.items() if names else ())
        for name in names.intersection(survey.targets[key].attributes())
    }


def at_once(state: State, survey: Survey, overrides: Overrides) -> State:
    """For a command, which takes one reading and exits, and so can hold nothing back."""
    unheld = {*state.advert, *state.policy.advert, *gather(survey).reasons}
    return with_readings(advance(state, survey, overrides, unheld, policy.Rules(0, 0, 0)), survey)


def would_lose(state: State, target: AnyTarget, reading: Reading) -> bool:
    """Whether a reading takes something from the advert."""
    last = state.readings.get(target.key)
    names = {*reading.values, *(last.values if last else ())}
    return any(
        policy.takes_away(state.policy.advert.get(name), reading.values.get(name), attribute.pace)
        for name, attribute in target.attributes(names).items()
        if name in names
    )


def changes(state: State, advert: Values) -> list[str]:
    names = sorted({*state.advert, *advert}, key=str.lower)
    return [name for name in names if not same(state.advert.get(name), advert.get(name))]


def with_readings(state: State, survey: Survey) -> State:
    keys = (key for key in survey.targets if key in survey.readings)
    checks = (probe for probe in probes_of(survey.config) if probe.is_check)
    return state._replace(
        readings={key: survey.readings[key] for key in keys},
        check_metrics=[metric for check in checks for metric in check.metrics],
    )
