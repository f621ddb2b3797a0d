"""CVMFS repositories. `stat` and the mount table succeed on a dead client, so each is asked."""

import errno
import re
import time
from collections.abc import Iterator
from typing import Annotated, Any, Optional, TypedDict, Union

from nodeagent.model import ABSENT, FAILED, MEASURE, OK, Attribute, Found, Metric, Reading
from nodeagent.probes.base import HUNG_MOUNT, Probe, ProbeSettings, Target, filled
from nodeagent.settings import (
    AgentSettings,
    Setting,
    absolute_path,
    duration,
    list_of,
    matching,
    period,
)
from nodeagent.system import mounts
from nodeagent.system.host import NOT_THERE, Host
from nodeagent.system.shell_text import without_commands
from nodeagent.text import suggestion

MAX_REPOSITORIES = 500
REPOSITORY = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}"
OASIS = "oasis.opensciencegrid.org"
CLIENT_CONFIG = ("default.conf", "default.d/*.conf", "default.local")

ATTRIBUTES = (
    Attribute(
        "HAS_CVMFS_<repo>",
        "boolean",
        "The repository answers now and has had no recent I/O error. `.` and `-` become `_`.",
    ),
    Attribute("CVMFS_<repo>_REVISION", "integer", "The revision that the client serves.", MEASURE),
    Attribute("HAS_oasis_opensciencegrid_org", "boolean", "OASIS, as OSG's user guide spells it."),
)
REVISION_METRIC = Metric("cvmfs_revision", ("repository",), "Revision that the client serves.")
ERRORS_METRIC = Metric("cvmfs_io_errors_total", ("repository",), "I/O errors since the mount.")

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
        float, Setting("5m", duration, "How long an I/O error keeps a repository false.")
    ]


class IoErrors(TypedDict):
    """What a repository's client has said of its I/O errors."""

    errors: int
    stamp: Optional[int]  # of the last one, as the client gives it
    at: Optional[float]  # the same on the monotonic clock, which cannot be stepped


# The target with no name remembers the repositories that it has seen mounted.
Memo = Union[IoErrors, list[str]]


class Cvmfs(Probe[Settings, Memo]):
    """Each repository is a target. Unless they are listed, a target with no name finds them."""

    name = "cvmfs"
    settings = Settings
    attributes = ATTRIBUTES
    metrics = (REVISION_METRIC, ERRORS_METRIC)
    is_light = True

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

    def read(self, host: Host, target: Target[Settings], memo: Optional[Memo]) -> Reading:
        if not target.name:
            return discover(host, target.settings["base"], memo if isinstance(memo, list) else [])
        (path,) = self.paths(target)
        try:
            reading = ask_client(host, target, path, None if isinstance(memo, list) else memo)
        except OSError as error:
            status = ABSENT if isinstance(error, NOT_THERE) else FAILED
            cause = "the client is dead" if error.errno == errno.ENOTCONN else error.strerror
            reading = Reading(status, f"{path}: {cause}", target.false_flags(), memo=memo)
        if reading.status == ABSENT:  # unlike other things that are absent, it is a fault
            return reading._replace(remedy=self.remedy(target, has_hung=False))
        return reading


def ask_client(
    host: Host, target: Target[Settings], path: str, memo: Optional[IoErrors]
) -> Reading:
    revision = host.number_xattr(path, "user.revision")
    has_files = host.touch(path)
    canary = target.settings["canary"].get(target.name)
    denied = target.false_flags()
    if revision is None:  # an NFS export, or no repository at all
        if not has_files:
            return Reading(ABSENT, f"{path} is an empty mount point", denied)
        table = mounts.parse(host.text(mounts.MOUNTINFO))
        if table and not canary and mounts.holder(table, host.resolve(path)).point == "/":
            reason = f"nothing is mounted on {path}; for a local copy, name a canary file"
            return Reading(ABSENT, reason, denied)

    client = host.number_xattr(path, "user.pid") or 0
    errors = host.number_xattr(path, "user.nioerr")
    numbers = ((REVISION_METRIC, revision), (ERRORS_METRIC, errors))
    samples = [metric.sample(n, target.name) for metric, n in numbers if n is not None]
    memo = last_error(host, path, errors, memo)
    fault = ""
    window = target.settings["error_window"]
    if memo and memo["at"] is not None and time.monotonic() - memo["at"] < window:
        fault = f"the client had an I/O error in the last {window:g}s; see `cvmfs_config stat`"
    elif canary:
        try:
            host.touch(f"{path}/{canary}")
        except OSError as error:
            fault = f"cannot read {path}/{canary}: {error.strerror}"
    if fault:
        return Reading(FAILED, fault, denied, samples=samples, memo=memo, watch=client)

    values: Found = dict.fromkeys(denied, True)
    name = f"CVMFS_{spelled(target.name)}_REVISION"
    values[name] = revision
    why = {name: "there are no xattrs, as over NFS"} if revision is None else {}
    return Reading(OK, f"{path} answers", values, why, samples, memo, watch=client)


def last_error(
    host: Host, path: str, errors: Optional[int], memo: Optional[IoErrors]
) -> Optional[IoErrors]:
    if errors is None:
        return None
    stamp = host.number_xattr(path, "user.timestamp_last_ioerr") if errors else None
    at = memo["at"] if memo and errors else None
    if memo and errors > memo["errors"]:
        at = time.monotonic()
    elif stamp and (not memo or stamp != memo["stamp"]):
        now = host.ask("time", time.time, anywhere=True) or 0
        at = time.monotonic() - max(0, now - stamp)
    return {"errors": errors, "stamp": stamp, "at": at}


def discover(host: Host, base: str, known: list[str]) -> Reading:
    """Leaves out what autofs mounted for a job: probing it would keep it mounted for ever."""
    table = mounts.parse(host.text(mounts.MOUNTINFO))
    automatic = {mount.id for mount in table if mount.type == "autofs"}
    folder = host.resolve(base)
    mounted = []
    for mount in table:
        parent, _, name = mount.point.rpartition("/")
        if parent == folder and "." in name and automatic.isdisjoint((mount.id, mount.parent)):
            mounted.append(name)
    # A repository that was mounted once stays a target, so that it turns false if it goes.
    names = {*configured_repositories(host), *mounted, *known}
    found = sorted(name for name in names if re.fullmatch(REPOSITORY, name))
    if len(found) > MAX_REPOSITORIES:
        return Reading(FAILED, f"more than {MAX_REPOSITORIES} repositories; list them in `repos`")
    if not found:
        return Reading(ABSENT, "no repository is listed in CVMFS_REPOSITORIES or mounted for good")
    memo = sorted({*mounted, *known})
    return Reading(OK, f"{len(found)} listed or mounted", memo=memo, targets=found)


def configured_repositories(host: Host) -> list[str]:
    """The client's files are shell, but only plain assignments are followed, and none is run."""
    variables = {"CVMFS_REPOSITORIES": "", "CVMFS_DEFAULT_DOMAIN": "cern.ch"}
    assignment = r"""(?m)^[ \t]*(?:export +)?(\w+)=((?:"[^"]*"|'[^']*'|\\\n|[^\s"';#])*)"""
    for pattern in CLIENT_CONFIG:
        for path in sorted(host.glob(f"/etc/cvmfs/{pattern}")):
            for name, value in re.findall(
                assignment, without_commands(host.text(path).replace("\r\n", "\n"))
            ):
                bare = re.sub(r"""["']|\\\n""", "", value)
                expanded = re.sub(r"\$\{?(\w+)\}?", lambda use: variables.get(use[1], ""), bare)
                variables[name] = expanded[:1_000_000]
    names = variables["CVMFS_REPOSITORIES"].replace(",", " ").split()
    return [
        name if "." in name else f"{name}.{variables['CVMFS_DEFAULT_DOMAIN']}" for name in names
    ]


PROBE = Cvmfs()
