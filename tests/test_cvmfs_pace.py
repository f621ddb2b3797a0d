"""When servers are asked and when I/O errors deny, over hours of a made-up clock."""

import copy
import time
from collections import Counter

import pytest

from nodeagent.probes import cvmfs
from nodeagent.probes.base import Target
from nodeagent.probes.cvmfs.client import BURSTS_THAT_DENY, remembered
from nodeagent.probes.cvmfs.routes import Reply, Route
from nodeagent.probes.cvmfs.servers import NEVER, Board, Occasion
from nodeagent.system.http import parse

DOWN, NOT_FOUND = Reply("Connection refused"), Reply("HTTP 404", is_refusal=True)


class Node:
    """Reads each repository in a child of its own, all at once: none sees another's answer."""

    def __init__(self, monkeypatch, hosts, interval=30):
        self.hosts, self.interval, self.now = hosts, interval, 1000
        self.board, self.faults, self.replies = Board(), {}, {}
        self.requests, self.askers = Counter(), Counter()
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        self.read(hosts)
        self.requests.clear()

    def ask(self, first, then):
        replies = {}
        for route in (first, *then):
            host, name = route.manifest.host, route.manifest.path[1:]
            self.requests[host] += 1
            self.askers[name] += 1
            replies[route.name] = self.replies.get((host, name), self.replies.get(host, Reply()))
            if not replies[first.name].fault:
                break
        return replies

    def read(self, names, is_prompted=False, last_error=NEVER):
        occasion, found = Occasion(self.interval, is_prompted, last_error), {}
        for name in names:
            routes = [Route(parse(f"http://{at}/{name}"), None, at) for at in self.hosts[name]]
            found[name] = copy.deepcopy(self.board).check(name, routes, occasion, self.ask)
        self.faults.update((name, each["fault"]) for name, each in found.items())
        outdated = {other for name, each in found.items() for other in self.board.note(name, each)}
        if outdated & self.hosts.keys():
            self.now += 0.01
            self.read(sorted(outdated & self.hosts.keys()), is_prompted=True)

    def run(self, seconds):
        for _ in range(round(seconds / self.interval)):
            self.now += self.interval
            self.read(self.hosts)

    @property
    def denied(self):
        return {name for name, fault in self.faults.items() if fault}


EIGHT = {f"r{number}": "a" for number in range(8)}


@pytest.mark.parametrize("interval", [5, 20, 30, 45, 60, 300])
@pytest.mark.parametrize("reply", [Reply(), DOWN, NOT_FOUND])
def test_one_request_a_minute_for_all_on_a_server(monkeypatch, interval, reply):
    node = Node(monkeypatch, EIGHT, interval)
    node.replies["a"] = reply
    node.run(300)
    node.requests.clear(), node.askers.clear()
    node.run(2400)
    assert 2400 // max(interval, 90) <= node.requests["a"] <= 40
    assert node.askers.keys() == EIGHT.keys()  # so that each has a figure for its lag


@pytest.mark.parametrize("reply", [DOWN, Reply("HTTP 403", is_refusal=True)])
@pytest.mark.parametrize("phase", [0, 7, 29, 30, 60])
def test_all_go_within_a_minute_and_stay_away_until_it_is_back(monkeypatch, reply, phase):
    node = Node(monkeypatch, EIGHT)
    node.now += phase - 30 if phase else 0  # the first readings are not on the interval's beat
    node.run(30 * bool(phase))
    node.replies["a"] = reply
    node.run(60)
    for _ in range(40):
        assert node.denied == EIGHT.keys()
        node.run(30)
    node.replies.clear()
    node.run(60)
    assert not node.denied


def test_a_repository_that_one_server_lacks(monkeypatch):
    node = Node(monkeypatch, {"both": "ab", "only_b": "ab", "only_a": "a", "none": "a"})
    node.replies = {("a", "only_b"): NOT_FOUND, ("a", "none"): NOT_FOUND}
    node.run(300)
    for _ in range(20):
        node.run(30)
        assert node.denied == {"none"}
    node.replies["b"] = DOWN
    node.run(60)
    assert node.denied == {"none", "only_b"}
    node.replies.clear()
    node.run(240)
    assert not node.denied


def test_one_that_is_no_longer_read_does_not_keep_its_turn(monkeypatch):
    node = Node(monkeypatch, dict(EIGHT))
    del node.hosts["r0"], node.hosts["r1"]
    node.run(600)
    assert node.requests["a"] == 10


def test_events_ask_at_once_but_not_without_limit(monkeypatch):
    node = Node(monkeypatch, {"r": "a"})
    for _ in range(100):
        node.now += 0.1
        node.read("r", is_prompted=True, last_error=node.now)
    assert node.requests["a"] in range(15, 21)


@pytest.mark.parametrize(
    ("errors_at", "denied"),
    [
        ([10], []),
        (range(10, 20), []),  # a job that is retried at once
        (range(10, 900, 180), []),  # a new catalog that cannot be loaded, while reads succeed
        (range(10, 80), range(66, 310)),
    ],
)
def test_only_io_errors_that_keep_coming_deny(monkeypatch, errors_at, denied):
    target = Target(cvmfs.PROBE, "a.org", {"interval": 30, "error_window": 300})
    client, found = None, []
    for second in range(1000):
        monkeypatch.setattr(time, "monotonic", lambda now=second: now)
        client = remembered(client, 1, sum(at <= second for at in errors_at), target)
        found += [second] * (len(client["bursts"]) >= BURSTS_THAT_DENY)
    assert found == list(denied)
