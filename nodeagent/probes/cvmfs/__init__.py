"""CVMFS repositories."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Optional, Union

from nodeagent.model import MEASURE, Attribute, Found, Metric, Reading
from nodeagent.probes.base import HUNG_MOUNT, Probe, ProbeSettings, Target, filled
from nodeagent.probes.cvmfs.discovery import MAX_REPOSITORIES, REPOSITORY, discover
from nodeagent.settings import (
    AgentSettings,
    Setting,
    absolute_path,
    boolean,
    duration,
    list_of,
    matching,
    period,
)
from nodeagent.system.host import Host
from nodeagent.text import suggestion

if TYPE_CHECKING:
    from nodeagent.probes.cvmfs.client import Client

OASIS = "oasis.opensciencegrid.org"

ATTRIBUTES = (
    Attribute(
        "HAS_CVMFS_<repo>",
        "boolean",
        "A job can read from the repository, also what is not cached. `.` and `-` become `_`.",
    ),
    Attribute("CVMFS_<repo>_REVISION", "integer", "The revision that the client serves.", MEASURE),
    Attribute("HAS_oasis_opensciencegrid_org", "boolean", "OASIS, as OSG's user guide spells it."),
)
REVISION_METRIC = Metric("cvmfs_revision", ("repository",), "Revision that the client serves.")
ERRORS_METRIC = Metric("cvmfs_io_errors_total", ("repository",), "I/O errors since the mount.")
LAG_METRIC = Metric(
    "cvmfs_revisions_behind", ("repository",), "How far the client is behind its server."
)

repository = matching(REPOSITORY, 'a repository name such as "oasis.opensciencegrid.org"')


def canaries(value: Any) -> dict[str, str]:
    expected = 'a table of "repository" = "path/inside/it", with the name in quotes'
    if not isinstance(value, dict):
        raise ValueError(expected)
    inside = matching(r"[^/\0][^\0]*", expected)
    return {repository(name): inside(path) for name, path in value.items()}


def spelled(name: str) -> str:
    return name.replace(".", "_").replace("-", "_")


class Settings(ProbeSettings):
    """The [cvmfs] table."""

    interval: Annotated[float, Setting("30s", period, "Time between readings of a repository.")]
    base: Annotated[str, Setting("/cvmfs", absolute_path, "Where repositories are mounted.")]
    repos: Annotated[
        Optional[list[str]],
        Setting(
            None,
            list_of(repository, MAX_REPOSITORIES),
            "Repositories to probe. Unset: CVMFS_REPOSITORIES, and mounts not made by autofs.",
        ),
    ]
    canary: Annotated[
        dict[str, str],
        Setting({}, canaries, "For each repository, a file in it that must be readable."),
    ]
    error_window: Annotated[
        float,
        Setting("5m", duration, "Three bursts of I/O errors within this make a repository false."),
    ]
    ask_server: Annotated[
        bool, Setting(True, boolean, "Whether a repository is false while no server gives it.")
    ]


# The target with no name remembers the repositories that it has seen mounted.
Memo = Union["Client", list[str]]


class Cvmfs(Probe[Settings, Memo]):
    """Each repository is a target. Unless they are listed, a target with no name finds them."""

    name = "cvmfs"
    settings = Settings
    attributes = ATTRIBUTES
    metrics = (REVISION_METRIC, ERRORS_METRIC, LAG_METRIC)
    is_light = True
    runs_programs = False

    def config_errors(self, settings: Settings) -> Iterator[tuple[str, str]]:
        listed = settings["repos"]
        for name in settings["canary"]:
            if listed is not None and name not in listed:
                yield "canary", f"{name} is not in `repos`{suggestion(name, listed)}"

    def target_names(self, settings: Settings) -> list[str]:
        return [""] if settings["repos"] is None else settings["repos"]

    def attributes_of(self, target: Target[Settings]) -> dict[str, Attribute]:
        if not target.name:
            return {}
        templates = ATTRIBUTES if target.name == OASIS else ATTRIBUTES[:2]
        return filled(templates, "<repo>", spelled(target.name))

    def may_discover(self, settings: Settings, name: str) -> bool:
        name = name.upper()
        is_flag = name.startswith("HAS_CVMFS_") or name == ATTRIBUTES[2].name.upper()
        is_revision = name.startswith("CVMFS_") and name.endswith("_REVISION")
        return settings["repos"] is None and (is_flag or is_revision)

    def paths(self, target: Target[Settings]) -> list[str]:
        return [f"{target.settings['base']}/{target.name or '*'}"]

    def interval(self, target: Target[Settings], agent: AgentSettings) -> float:
        # New mounts are events, so the search is repeated only for edits of the client's config.
        return max(target.settings["interval"], 0 if target.name else agent["interval"])

    def remedy(self, target: Target[Settings], has_hung: bool) -> str:
        check = f"cvmfs_config probe {target.name}; cvmfs_config chksetup"
        return HUNG_MOUNT if has_hung else check

    def denial(self, target: Target[Settings], memo: Optional[Memo]) -> Found:
        """The revision is named too, so that its loss is logged with the reason."""
        return {**dict.fromkeys(target.attributes()), **target.false_flags()}

    def share(self, target: Target[Settings], reading: Reading) -> list[str]:
        if not target.name:
            return []
        from nodeagent.probes.cvmfs import client

        return client.share(target, reading)

    def preload(self, target: Target[Settings]) -> None:
        if target.name:  # a node with no repository is spared its start-up time
            from nodeagent.probes.cvmfs import client  # noqa: F401

    def read(self, host: Host, target: Target[Settings], memo: Optional[Memo]) -> Reading:
        if not target.name:
            return discover(host, target.settings["base"], memo if isinstance(memo, list) else [])
        from nodeagent.probes.cvmfs import client

        return client.read(host, target, memo)


PROBE = Cvmfs()
