"""The checks of a config that go beyond its own text."""

from collections.abc import Iterator
from typing import NamedTuple, Optional

from nodeagent.advert import catalog, health
from nodeagent.config.load import BadConfig, load, located, ordinary_user
from nodeagent.htcondor import classad
from nodeagent.htcondor.reserved import is_knob
from nodeagent.model import BadInput
from nodeagent.probes import configured_targets
from nodeagent.settings import Config
from nodeagent.system import users
from nodeagent.system.host import Host
from nodeagent.text import nearest


class Review(NamedTuple):
    """Messages, each with its file and key."""

    errors: list[str]
    warnings: list[str]  # valid, and still will not work
    unchecked: list[str]  # this machine cannot tell


def load_checked(path: Optional[str]) -> Config:
    config = load(path)
    require_sound_expressions(config)
    return config


def require_sound_expressions(config: Config) -> None:
    """In a child."""
    if errors := of_expressions(config).errors:
        raise BadConfig(errors)


def review(config: Config) -> Review:
    found = Review([], [], [])
    if config["expressions"]:
        from nodeagent.runtime.supervisor import Supervisor

        found = Supervisor().call("HTCondor's tools", lambda: of_expressions(config), 60, Review)
    notes = dict(warnings(config))
    if health.is_configured(config):
        from nodeagent.config import rules

        notes.update(rules.notes(config))
        add_discovered_names(config, found)
    found.warnings.extend(located(config, key, note) for key, note in notes.items())
    add_users(config, found)
    return found


def of_expressions(config: Config) -> Review:
    found = Review([], [], [])
    if not config["expressions"]:
        return found
    from nodeagent.config import rules
    from nodeagent.htcondor import grammar, slips
    from nodeagent.htcondor.tools import Installation

    condor, faults = Installation(), classad.quote_all(config["expressions"])[1]
    texts = {
        name: value["expression"]
        for name, value in config["expressions"].items()
        if isinstance(value, dict) and name not in faults
    }
    if not condor.is_installed:
        for name, text in texts.items():
            try:
                grammar.Parser(text, is_rule=False)
            except ValueError:
                if fault := slips.first_in(text):
                    faults[name] = fault
                else:
                    why = "only HTCondor can parse it, and it is not installed"
                    found.unchecked.append(located(config, f"expressions.{name}", why))
    else:
        faults.update(condor.syntax_faults(texts))
    for name, fault in faults.items():
        why = f"expected a ClassAd expression; {fault}"
        found.errors.append(located(config, f"expressions.{name}", why))
    found.errors.extend(
        located(config, use.key, why) for use, why in rules.beyond_the_agent(config)
    )
    return found


def named_users(config: Config) -> Iterator[tuple[str, str, bool]]:
    """Each `user` setting's key and value, and whether its target is read on every node."""
    for target in configured_targets(config):
        if user := target.probe.user_of(target):
            yield f"{target.config_key}.user", user, not target.probe.condition(target)


def require_users(config: Config) -> None:
    """So that a typo in a check's `user` closes no node."""
    for key, user, is_needed in named_users(config):
        try:
            if is_needed:
                users.look_up(user)
        except users.UnknownUser as problem:
            raise users.UnknownUser(located(config, key, problem)) from None


def add_users(config: Config, found: Review) -> None:
    """A user who is unknown here may be known on the nodes."""
    named = {key: user for key, user, _ in named_users(config)}
    for key, user in {"agent.probe_user": config["agent"]["probe_user"], **named}.items():
        try:
            users.look_up(user) if key in named else ordinary_user(user)
        except users.UnknownUser as problem:
            found.unchecked.append(located(config, key, f"{problem} on this machine"))
        except BadInput as problem:
            found.errors.append(located(config, key, problem))


def add_discovered_names(config: Config, found: Review) -> None:
    """Names in rules that only the node can give, such as those of repositories not in `repos`."""
    from nodeagent.config import rules
    from nodeagent.runtime.supervisor import Supervisor

    declared = rules.by_name(config)
    open_uses = [
        use
        for use in rules.uses(config)
        if use.name.upper() not in declared and catalog.discoverer(config, use.name)
    ]
    here = Supervisor().call("the node", lambda: names_found(config), 60) if open_uses else []
    for _, key, name in open_uses:
        probe, like = catalog.discoverer(config, name), nearest(name, here, rules.SLIP)
        if not like:
            why = f"only the node can tell whether [{probe}] sets {name}; list it there to be sure"
            found.unchecked.append(located(config, key, why))
        elif like.upper() != name.upper():
            hint = f"did you mean {like}? If not, list it under [{probe}]"
            found.errors.append(located(config, key, f"nothing here sets {name}; {hint}"))


def names_found(config: Config) -> list[str]:
    """In a child. Only the targets that search for others are read, so nothing is mounted."""
    searches = (t for t in configured_targets(config) if not (t.is_entry or t.attributes()))
    return [
        name
        for search in searches
        for each in search.probe.read(Host(), search, None).targets
        for name in search.probe.target(search.probe.table(config), each).attributes()
    ]


def warnings(config: Config) -> Iterator[tuple[str, str]]:
    for name, why in classad.quote_all(config["attributes"])[1].items():
        yield f"attributes.{name}", f"will not be published: {why}"
    built_in = {}
    for each in catalog.declarations(config):
        if not each.is_sites:
            built_in[each.name.upper()] = each.key
        elif is_knob(each.name):
            yield each.key, f"{each.name} will not be published: it is an HTCondor config knob"
        elif probe := built_in.get(each.name.upper()) or catalog.discoverer(config, each.name):
            yield each.key, f"{each.name} takes the place of the one from {probe}"
    paths = {
        f"attributes.{name}": [value]
        for name, value in config["attributes"].items()
        if name.upper().endswith("_PATH") and isinstance(value, str)
    }
    for target in configured_targets(config):
        if target.is_entry and not target.probe.is_check:
            paths[target.config_key] = target.probe.paths(target)
    for key, candidates in paths.items():
        if any(path.startswith(("/tmp/", "/var/tmp/")) for path in candidates):
            yield key, "HTCondor gives jobs a /tmp and /var/tmp of their own, without this path"
        if any(" " in path for path in candidates):
            yield (
                key,
                "a path with a space breaks $$() in a job's environment; use a link with none",
            )
