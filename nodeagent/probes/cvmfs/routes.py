"""Fetch a repository's manifest as its client would: from its hosts, through its proxies."""

import _thread
import time
from contextlib import suppress
from itertools import product
from typing import NamedTuple, Optional

from nodeagent.model import Overloaded
from nodeagent.system import http
from nodeagent.system.host import Host

MAX_ROUTES = 64
# The likeliest route has this long alone. Then all are tried at once, so that hangs do not add up.
HEAD_START = 1
# A proxy may answer from its cache, but only if it has heard from the server so lately.
FRESH_FOR = 5
NO_WAY_TO_THE_SERVER = (502, 503, 504)


class Route(NamedTuple):
    """One of a repository's hosts, and one of its proxies."""

    manifest: http.Address
    proxy: Optional[http.Address]
    name: str  # the same for all repositories on that server


class Reply(NamedTuple):
    """What came of one request."""

    fault: str = ""
    is_refusal: bool = False  # the server answered, and so may have other repositories
    revision: Optional[int] = None


def of_client(host: Host, path: str) -> list[Route]:
    """The one in use comes first. Empty if the client has any way that is not HTTP."""
    hosts = host.xattr(path, "user.host_list") or host.xattr(path, "user.host") or ""
    try:
        manifests = [http.parse(f"{url.rstrip('/')}/.cvmfspublished") for url in listed(hosts)]
        # Clients before 2.11 have no list. Unlike that of hosts, it is not in the order of use.
        texts = (host.xattr(path, f"user.{name}") or "" for name in ("proxy", "proxy_list"))
        proxies = [
            None if url == "DIRECT" else http.parse(url if "://" in url else f"http://{url}")
            for url in listed(" ".join(texts) if manifests else "")
        ]
    except ValueError:
        return []
    origins = [manifest.origin for manifest in manifests]
    ways = [f" through {proxy.origin}" if proxy else "" for proxy in proxies]
    # Ordered so that the limit leaves out no host and no proxy, only pairs of them.
    pairs = sorted(product(range(len(manifests)), range(len(proxies))), key=min)[:MAX_ROUTES]
    return [Route(manifests[h], proxies[p], origins[h] + ways[p]) for h, p in pairs]


def listed(text: str) -> list[str]:
    return list(dict.fromkeys(text.replace(";", " ").replace("|", " ").split()))


def fetch(route: Route, timeout: float) -> http.Response:
    def get(caching: str) -> http.Response:
        # The client checks a manifest by its signature, and has authorities of its own for TLS.
        headers = (f"Cache-Control: {caching}",)
        return http.get(route.manifest, route.proxy, timeout, headers, verify=False)

    response = get(f"max-age={FRESH_FOR}")
    # When Squid cannot reach the server, it goes on giving its old copy unless told not to.
    age = response.headers.get("age", "")[:9]
    is_old = route.proxy and age.isdecimal() and int(age) > FRESH_FOR + 2  # clocks differ a little
    return get("no-cache") if is_old else response


def ask(route: Route, timeout: float) -> Reply:
    try:
        response = fetch(route, timeout)
    except ImportError:  # of ssl, by a user who cannot read it: nothing is known against the route
        return Reply()
    except OSError as error:
        return Reply(error.strerror or str(error))
    if 300 <= response.status < 400:  # the client may be set to follow it
        return Reply()
    if response.status != 200:
        return Reply(f"HTTP {response.status}", response.status not in NO_WAY_TO_THE_SERVER)
    for line in response.body.partition(b"\n--\n")[0].split(b"\n"):
        if line.startswith(b"S") and line[1:].isdigit() and len(line) < 20:
            return Reply(revision=int(line[1:]))
    return Reply("the answer is no manifest", is_refusal=True)


def ask_until_one_works(first: Route, then: list[Route], timeout: float) -> dict[str, Reply]:
    """By the route's name. If none works, every route has a reply."""
    replies: list[tuple[str, Reply]] = []
    news = _thread.allocate_lock()  # threads, since the lookup of a name has no timeout

    def work(route: Route) -> None:
        replies.append((route.name, ask(route, timeout)))
        with suppress(RuntimeError):
            news.release()

    def has_worked(routes: list[Route], count: int, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        try:
            for route in routes:
                _thread.start_new_thread(work, (route,))
        except RuntimeError:
            raise Overloaded("cannot start a thread") from None
        while len(replies) < count and all(reply.fault for _, reply in replies):
            if not news.acquire(timeout=max(deadline - time.monotonic(), 0)):
                break
        return not all(reply.fault for _, reply in replies)

    if has_worked([first], 1, HEAD_START) or has_worked(then, 1 + len(then), timeout):
        return dict(sorted(replies, key=lambda each: not each[1].fault))  # a success stands
    return {route.name: Reply("timed out") for route in (first, *then)} | dict(replies)
