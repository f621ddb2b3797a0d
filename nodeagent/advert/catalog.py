"""Every attribute that a config can give rise to, and the rules for their names."""

from collections.abc import Iterable, Iterator

from nodeagent.advert import health as derived
from nodeagent.htcondor.reserved import is_reserved
from nodeagent.model import DIRECT, Attribute, Config, type_of
from nodeagent.probes import configured_targets, cvmfs, target_of
from nodeagent.text import suggestion

MAX_ATTRIBUTES = 6000
FIXED_TABLES = ("attributes", "expressions")


def claims(config: Config) -> Iterator[tuple[str, Attribute, str, bool]]:
    """Each name, its declaration, the config key behind it, and whether the site chose the name."""
    if config["health"]["require"] is not None:
        yield from ((each.name, each, "health.require", False) for each in derived.ATTRIBUTES[1:])
    for target in sorted(configured_targets(config), key=lambda t: t.name in t.settings["entries"]):
        probe = target.probe.name
        if (probe, target.name.lower()) == ("software", "mpirun"):
            yield derived.MPI_READY.name, derived.MPI_READY, "software.mpirun", False
        is_entry = target.name in target.settings["entries"]
        key = f"{probe}.{target.name}" if is_entry else probe
        yield from ((name, each, key, is_entry) for name, each in target.attributes().items())
    for table in FIXED_TABLES:
        for name, value in config[table].items():
            fixed = Attribute(name, type_of(value), f"Set under [{table}] in the config.", DIRECT)
            yield name, fixed, f"{table}.{name}", True


def declared(config: Config, target_keys: Iterable[str]) -> dict[str, Attribute]:
    """What the config declares, and what the repositories among these targets do."""
    found = {name: attribute for name, attribute, _, _ in claims(config)}
    for probe, _, name in (key.partition(":") for key in target_keys):
        if probe == cvmfs.PROBE.name:
            found.update(target_of(config, cvmfs.PROBE, name).attributes())
    return found


def may_be_discovered(config: Config, name: str) -> bool:
    """Repositories that the config does not list have names that are known only on the node."""
    name = name.upper()
    is_repository = name.startswith("HAS_CVMFS_") or name == "HAS_OASIS_OPENSCIENCEGRID_ORG"
    is_revision = name.startswith("CVMFS_") and name.endswith("_REVISION")
    discovers = config["cvmfs"]["enabled"] and config["cvmfs"]["repos"] is None
    return discovers and (is_repository or is_revision)


def conflicts(config: Config) -> Iterator[tuple[str, str]]:
    """Config keys that cannot stand, each with the reason."""
    owners: dict[str, str] = {}
    names = []
    for name, _, key, is_chosen in claims(config):
        if is_chosen and is_reserved(name):
            yield key, f"{name} is HTCondor's own name, and setting it could stop the node"
        if name.upper() in owners or (is_chosen and may_be_discovered(config, name)):
            owner = owners.get(name.upper(), "cvmfs")
            yield key, f"{name} is already set by {owner}; rename this, or turn that off"
        owners[name.upper()] = key
        names.append(name)
        if len(names) > MAX_ATTRIBUTES:
            yield key, f"more than the limit of {MAX_ATTRIBUTES} attributes"
    for name in config["health"]["require"] or ():
        if owners.get(name.upper()) == "health.require":
            yield "health.require", f"{name} cannot depend on itself"
        if name.upper() not in owners and not may_be_discovered(config, name):
            yield "health.require", f"nothing sets {name}{suggestion(name, names)}"
    listed = config["cvmfs"]["repos"]
    for name in config["cvmfs"]["canary"]:
        if listed is not None and name not in listed:
            yield "cvmfs.canary", f"{name} is not in `repos`{suggestion(name, listed)}"
