"""CVMFS repositories. A client answers from its cache while jobs fail, so more than it is asked."""

import errno
import os
import time
from collections.abc import Iterator
from typing import Annotated, Any, Optional, TypedDict, Union, cast

from nodeagent.model import ABSENT, FAILED, MEASURE, OK, Attribute, Found, Metric, Reading
from nodeagent.probes.base import HUNG_MOUNT, Probe, ProbeSettings, Target, filled
from nodeagent.probes.cvmfs import cache, client_config, routes
from nodeagent.probes.cvmfs.discovery import MAX_REPOSITORIES, REPOSITORY, discover
from nodeagent.probes.cvmfs.servers import NEVER, Board, Occasion, Standing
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
from nodeagent.system import mounts
from nodeagent.system.host import NOT_THERE, Host
from nodeagent.text import suggestion

OASIS = "oasis.opensciencegrid.org"
# So many bursts of I/O errors within `error_window` are errors that keep coming.
BURSTS_THAT_DENY = 3
# Reading the client's config costs more than the rest of a reading.
CONFIG_STANDS_FOR = 3600
LONGEST_WAIT = 10  # for a server, so that one that hangs is noticed within 75 s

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


class Client(TypedDict):
    """What is remembered of a repository's client. Times are on the monotonic clock."""

    pid: int
    errors: int  # its count of I/O errors
    last_error: float
    bursts: list[float]  # when the latest bursts of them began
    cache: str
    config_read_at: float
    server: Optional[Standing]  # None if the reading did not get as far


# The target with no name remembers the repositories that it has seen mounted.
Memo = Union[Client, list[str]]


class Cvmfs(Probe[Settings, Memo]):
    """Each repository is a target. Unless they are listed, a target with no name finds them."""

    name = "cvmfs"
    settings = Settings
    attributes = ATTRIBUTES
    metrics = (REVISION_METRIC, ERRORS_METRIC, LAG_METRIC)
    is_light = True

    def __init__(self) -> None:
        self.board = Board()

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
        client = client_in(reading.memo)
        return self.board.note(target.name, client["server"]) if client and client["server"] else []

    def read(self, host: Host, target: Target[Settings], memo: Optional[Memo]) -> Reading:
        if not target.name:
            return discover(host, target.settings["base"], memo if isinstance(memo, list) else [])
        (path,) = self.paths(target)
        try:
            reading = self.read_repository(host, target, path, client_in(memo))
        except OSError as error:
            if error.errno == errno.EACCES and is_refused_by_client(host, path):
                reason = f"{path} needs authorisation, which only a job can have"
                return Reading(ABSENT, reason, self.denial(target, memo))
            status = ABSENT if isinstance(error, NOT_THERE) else FAILED
            is_dead = error.errno in (errno.ENOTCONN, errno.ECONNABORTED)
            cause = "the client is dead" if is_dead else error.strerror
            reading = Reading(status, f"{path}: {cause}", memo=memo)
        if reading.status == OK:
            return reading
        # Unlike other things that are absent, a repository that is absent is a fault.
        remedy = reading.remedy or self.remedy(target, has_hung=False)
        return reading._replace(values=self.denial(target, memo), remedy=remedy)

    def read_repository(
        self, host: Host, target: Target[Settings], path: str, last: Optional[Client]
    ) -> Reading:
        revision = host.number_xattr(path, "user.revision")
        pid = host.number_xattr(path, "user.pid")
        is_fuse = (revision, pid) != (None, None)
        if is_fuse:
            look_into(host, path)
        else:  # an NFS export, or no repository at all
            if not host.touch(path):
                return Reading(ABSENT, f"{path} is an empty mount point")
            table = mounts.parse(host.text(mounts.MOUNTINFO))
            is_local = table and mounts.holder(table, host.resolve(path)).point == "/"
            if is_local and target.name not in target.settings["canary"]:
                reason = f"nothing is mounted on {path}; for a local copy, name a canary file"
                return Reading(ABSENT, reason)

        errors = host.number_xattr(path, "user.nioerr")
        client = remembered(last, pid or 0, errors or 0, target)
        fault, remedy = self.first_fault(host, target, client, is_fuse)

        latest = client["server"]["turn"]["revision"] if client["server"] else None
        lag = None if latest is None or revision is None else max(latest - revision, 0)
        numbers = ((REVISION_METRIC, revision), (ERRORS_METRIC, errors), (LAG_METRIC, lag))
        samples = [metric.sample(n, target.name) for metric, n in numbers if n is not None]
        name = f"CVMFS_{spelled(target.name)}_REVISION"
        values: Found = {**dict.fromkeys(target.false_flags(), True), name: revision}
        reading = Reading(OK, f"{path} answers", values, {}, samples, client, client["pid"])
        if fault:
            return reading._replace(status=FAILED, reason=fault, remedy=remedy)
        if revision is None:
            return reading._replace(why={name: "there are no xattrs, as over NFS"})
        return reading

    def first_fault(
        self, host: Host, target: Target[Settings], client: Client, is_fuse: bool
    ) -> tuple[str, str]:
        """Why a job would fail although the client answers, and the remedy; or two blanks."""
        (path,) = self.paths(target)
        if is_fuse:  # a capture holds each verdict, and so names no server
            fault = host.ask(f"cache {path}", lambda: cache_fault(target, client))
            remedy = "free or mend that disk; CVMFS_QUOTA_LIMIT must fit on it"
            if not fault:
                fault = host.ask(f"server {path}", lambda: self.server_fault(host, target, client))
                remedy = f"check the servers and proxies in `cvmfs_config stat -v {target.name}`"
            if fault:
                client["bursts"] = []  # this explains them, so they must not outlast it
                return fault, remedy
        try:
            if canary := target.settings["canary"].get(target.name):
                look_into(host, f"{path}/{canary}")
        except OSError as error:
            return f"cannot read {path}/{canary}: {error.strerror}", ""
        if len(client["bursts"]) >= BURSTS_THAT_DENY:
            return "the client keeps having I/O errors", f"see `attr -g logbuffer {path}`"
        return "", ""

    def server_fault(self, host: Host, target: Target[Settings], client: Client) -> str:
        (path,), settings, node = self.paths(target), target.settings, Host()
        if not (ways := routes.of_client(node, path) if settings["ask_server"] else []):
            return ""

        def ask(first: routes.Route, then: list[routes.Route]) -> dict[str, routes.Reply]:
            name = "user.timeout" if all(way.proxy for way in ways) else "user.timeout_direct"
            patience = node.number_xattr(path, name) or LONGEST_WAIT
            timeout = min(patience, LONGEST_WAIT, settings["timeout"] / 3)
            return routes.ask_until_one_works(first, then, timeout)

        occasion = Occasion(settings["interval"], target.is_prompted, client["last_error"])
        client["server"] = standing = self.board.check(target.name, ways, occasion, ask)
        return standing["fault"] and f"no server gives {path}: {host.quote(standing['fault'])}"


def client_in(memo: Any) -> Optional[Client]:
    """The memo in a stored state may be another release's."""
    is_ours = isinstance(memo, dict) and memo.keys() == Client.__required_keys__
    return cast(Client, memo) if is_ours else None


def remembered(last: Optional[Client], pid: int, errors: int, target: Target[Settings]) -> Client:
    """The memo after this count of I/O errors, which a reload of the client resets."""
    now, window = time.monotonic(), target.settings["error_window"]
    if not last or last["pid"] != pid:
        return Client(
            pid=pid,
            errors=errors,
            last_error=now if errors else NEVER,
            bursts=[],
            cache="",
            config_read_at=NEVER,
            server=None,
        )
    client = last.copy()
    bursts = [began for began in last["bursts"] if now - began < window]
    if errors and errors != last["errors"]:
        client["last_error"] = now
        # Failed jobs prompt readings in between, which must not make one burst count as several.
        if not bursts or now - bursts[-1] > 0.9 * min(target.settings["interval"], window / 10):
            bursts.append(now)
    client["errors"], client["bursts"], client["server"] = errors, bursts[-BURSTS_THAT_DENY:], None
    return client


def cache_fault(target: Target[Settings], client: Client) -> str:
    node, now = Host(), time.monotonic()
    fault = client["cache"] and cache.fault(node, client["cache"], client["pid"])
    # `cvmfs_config reload` can move the cache, so the old place is never what denies.
    is_in_doubt = fault or client["last_error"] > client["config_read_at"]
    if is_in_doubt or now - client["config_read_at"] > CONFIG_STANDS_FOR:
        client["cache"] = client_config.cache_folder(node, target.name)
        client["config_read_at"] = now
        fault = client["cache"] and cache.fault(node, client["cache"], client["pid"])
    return fault


def look_into(host: Host, path: str) -> None:
    """Without the statvfs of `Host.touch`, which aborts a client that cannot write to its cache."""
    if not host.is_folder(path):
        host.read(path, 1)
        return
    with os.scandir(host.locate(path)) as entries:
        next(entries, None)


def is_refused_by_client(host: Host, path: str) -> bool:
    """After EACCES, which a closed folder on the way gives too."""
    real = host.resolve(path)
    holder = mounts.holder(mounts.parse(host.text(mounts.MOUNTINFO)), real)
    is_reachable = host.is_folder(f"{os.path.dirname(real)}/.")
    return is_reachable and holder.point == real and holder.type.startswith("fuse")


PROBE = Cvmfs()
