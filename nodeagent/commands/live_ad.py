"""What the agent finds, beside what the running startd advertises."""

import re
from contextlib import suppress
from typing import Any, Optional

from nodeagent.advert.state import State
from nodeagent.htcondor import classad, evaluation, fragment
from nodeagent.htcondor.reserved import is_reserved
from nodeagent.htcondor.site_config import SiteConfig
from nodeagent.htcondor.startd import main_startd
from nodeagent.model import Expression, Found, Value
from nodeagent.outputs.htcondor.delivery import OWN_FLAGS, arrived, right_hand_side
from nodeagent.text import shorten


def compare(old: State, new: State) -> list[str]:
    """In a child. Raises Problem if there is no startd to ask."""
    startd = main_startd()
    ad = {name.upper(): (name, value) for name, value in startd.written_slot_ad().items()}
    site = SiteConfig(startd.dump(fragment.SITE_ONLY))
    agreement = site.agree(new.advert)
    published = startd.loaded_macros(fragment.NAMES)[fragment.NAMES].text.split()
    # What the agent has set or looks after goes, unless the site's config sets it too.
    gone = (name for name in (*published, *old.advert, *new.reasons) if name not in new.advert)
    staying = {*site.listed, fragment.LAST_LOSS}
    found: Found = {name: None for name in gone if name.upper() not in staying}
    spelling = {name.upper(): name for name in (*found, *agreement.ours)}
    found.update(agreement.ours)

    lines, agreeing = [], 0
    for upper, name in sorted(spelling.items()):
        theirs, ours = ad.get(upper, ("", None))[1], found[name]
        if is_alike(ours, theirs) or (ours is None and OWN_FLAGS.fullmatch(name)):
            agreeing += ours is not None
            continue
        lines += [f"-{name} = {shown(theirs)}"] if theirs is not None else []
        lines += [f"+{name} = {right_hand_side(ours)}"] if ours is not None else []
        if theirs is not None and name in new.reasons:
            lines.append(f" # {new.reasons[name]}")
    if lines:
        lines = [f"--- {startd.title}'s live ad", "+++ what the agent finds", *lines]
    lines.append(f"{agreeing} attributes are the same" if lines else "the live ad would not change")
    lines += (f"{name}: {note}" for name, note in agreement.notes.items())
    lines += (f"{name} is not published: {why}" for name, why in agreement.refused.items())
    # condor_update_machine_ad leaves `Command` behind.
    accounted_for = {"COMMAND", *spelling, *site.listed, *map(str.upper, new.advert)}
    others = [
        name
        for upper, (name, value) in sorted(ad.items())
        if value is not None
        and not (upper in accounted_for or is_reserved(name) or OWN_FLAGS.fullmatch(name))
    ]
    if others:
        lines.append(f"set by something else, such as a STARTD_CRON job: {', '.join(others)}")
    return lines


def as_value(read_back: Any) -> Any:
    """JSON has an expression as a string."""
    if isinstance(read_back, str) and (found := re.fullmatch(r"/Expr\((.*)\)/", read_back)):
        return Expression(expression=found[1])
    return read_back


def is_alike(ours: Optional[Value], read_back: Any) -> bool:
    """A constant counts as its value. HTCondor rewrites the spacing of other expressions."""
    mine, theirs = _plain(ours), _plain(as_value(read_back))
    if isinstance(mine, dict):
        return isinstance(theirs, dict) and _words(mine) == _words(theirs)
    return arrived(mine, read_back if isinstance(theirs, dict) else theirs)


def _plain(value: Any) -> Any:
    with suppress(ValueError):
        if isinstance(value, dict) and "expression" in value:
            rule = evaluation.parse(value["expression"], is_rule=False)
            return value if rule.names else rule.evaluate(lambda name: None)
    return value


def _words(value: Any) -> list[str]:
    tokens = re.findall(rf"{classad.STRING}|\S", value.get("expression", ""))
    return [token if token.startswith('"') else token.lower() for token in tokens]


def shown(read_back: Any) -> str:
    with suppress(ValueError, KeyError, TypeError):  # a nested ad, or what we would not publish
        return classad.quote(as_value(read_back))
    return shorten(str(read_back))
