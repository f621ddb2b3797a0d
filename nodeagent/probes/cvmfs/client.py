"""One repository's client. It answers from its cache while jobs fail, so more than it is asked."""

import errno
import os
import time
from typing import Any, Optional, TypedDict, cast

from nodeagent.model import ABSENT, FAILED, OK, Found, Reading
from nodeagent.probes.base import Target
from nodeagent.probes.cvmfs import (
    ERRORS_METRIC,
    LAG_METRIC,
    PROBE,
    REVISION_METRIC,
    Memo,
    Settings,
    cache,
    client_config,
    routes,
    spelled,
)
from nodeagent.probes.cvmfs.servers import NEVER, Board, Occasion, Standing
from nodeagent.system import mounts
from nodeagent.system.host import NOT_THERE, Host

# So many bursts of I/O errors within `error_window` are errors that keep coming.
BURSTS_THAT_DENY = 3
# Reading the client's config costs more than the rest of a reading.
CONFIG_STANDS_FOR = 3600
LONGEST_WAIT = 10  # for a server, so that one that hangs is noticed within 75 s
BOARD = Board()


class Client(TypedDict):
    """What is remembered of a repository's client. Times are on the monotonic clock."""

    pid: int
    errors: int  # its count of I/O errors
    last_error: float
    bursts: list[float]  # when the latest bursts of them began
    cache: str
    config_read_at: float
    server: Optional[Standing]  # None if the reading did not get as far


def share(target: Target[Settings], reading: Reading) -> list[str]:
    client = client_in(reading.memo)
    return BOARD.note(target.name, client["server"]) if client and client["server"] else []


def read(host: Host, target: Target[Settings], memo: Optional[Memo]) -> Reading:
    (path,) = PROBE.paths(target)
    try:
        reading = read_repository(host, target, path, client_in(memo))
    except OSError as error:
        if error.errno == errno.EACCES and is_refused_by_client(host, path):
            reason = f"{path} needs authorisation, which only a job can have"
            return Reading(ABSENT, reason, PROBE.denial(target, memo))
        status = ABSENT if isinstance(error, NOT_THERE) else FAILED
        is_dead = error.errno in (errno.ENOTCONN, errno.ECONNABORTED)
        cause = "the client is dead" if is_dead else error.strerror
        reading = Reading(status, f"{path}: {cause}", memo=memo)
    if reading.status == OK:
        return reading
    # Unlike other things that are absent, a repository that is absent is a fault.
    remedy = reading.remedy or PROBE.remedy(target, has_hung=False)
    return reading._replace(values=PROBE.denial(target, memo), remedy=remedy)


def read_repository(
    host: Host, target: Target[Settings], path: str, last: Optional[Client]
) -> Reading:
    revision = host.number_xattr(path, "user.revision")
    pid = host.number_xattr(path, "user.pid")
    is_fuse = (revision, pid) != (None, None)
    has_files = host.touch(path)
    if not is_fuse:  # an NFS export, or no repository at all
        if not has_files:
            return Reading(ABSENT, f"{path} is an empty mount point")
        table = mounts.parse(host.text(mounts.MOUNTINFO))
        is_local = table and mounts.holder(table, host.resolve(path)).point == "/"
        if is_local and target.name not in target.settings["canary"]:
            reason = f"nothing is mounted on {path}; for a local copy, name a canary file"
            return Reading(ABSENT, reason)

    errors = host.number_xattr(path, "user.nioerr")
    client = remembered(last, pid or 0, errors or 0, target)
    fault, remedy = first_fault(host, target, client, is_fuse)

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
    host: Host, target: Target[Settings], client: Client, is_fuse: bool
) -> tuple[str, str]:
    """Why a job would fail although the client answers, and the remedy; or two blanks."""
    (path,) = PROBE.paths(target)
    if is_fuse:  # a capture holds each verdict, and so names no server
        fault = host.ask(f"cache {path}", lambda: cache_fault(target, client))
        remedy = "free or mend that disk; CVMFS_QUOTA_LIMIT must fit on it"
        if not fault:
            fault = host.ask(f"server {path}", lambda: server_fault(host, target, client))
            remedy = f"check the servers and proxies in `cvmfs_config stat -v {target.name}`"
        if fault:
            client["bursts"] = []  # this explains them, so they must not outlast it
            return fault, remedy
    try:
        if canary := target.settings["canary"].get(target.name):
            host.touch(f"{path}/{canary}")
    except OSError as error:
        return f"cannot read {path}/{canary}: {error.strerror}", ""
    if len(client["bursts"]) >= BURSTS_THAT_DENY:
        return "the client keeps having I/O errors", f"see `attr -g logbuffer {path}`"
    return "", ""


def server_fault(host: Host, target: Target[Settings], client: Client) -> str:
    (path,), settings, node = PROBE.paths(target), target.settings, Host()
    if not (ways := routes.of_client(node, path) if settings["ask_server"] else []):
        return ""

    def ask(first: routes.Route, then: list[routes.Route]) -> dict[str, routes.Reply]:
        name = "user.timeout" if all(way.proxy for way in ways) else "user.timeout_direct"
        patience = node.number_xattr(path, name) or LONGEST_WAIT
        timeout = min(patience, LONGEST_WAIT, settings["timeout"] / 3)
        return routes.ask_until_one_works(first, then, timeout)

    occasion = Occasion(settings["interval"], target.is_prompted, client["last_error"])
    client["server"] = standing = BOARD.check(target.name, ways, occasion, ask)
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


def is_refused_by_client(host: Host, path: str) -> bool:
    """After EACCES, which a closed folder on the way gives too."""
    real = host.resolve(path)
    holder = mounts.holder(mounts.parse(host.text(mounts.MOUNTINFO)), real)
    is_reachable = host.is_folder(f"{os.path.dirname(real)}/.")
    return is_reachable and holder.point == real and holder.type.startswith("fuse")
