"""When to ask a server. The repositories on it take turns, and share what they learn."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple, Optional, TypedDict

from nodeagent.probes.cvmfs.routes import Reply, Route

ASK_EVERY = 60
# However many events there are, an answer stands for this long.
LEAST_GAP = 0.5
# A reading may come this much off its beat.
LEEWAY = 2
LONGEST_TURN = 15  # seconds, if every route hangs
NEVER = -1e9


class Turn(TypedDict):
    """What one repository learnt when it last asked. Routes go by their names."""

    at: float  # on the monotonic clock
    outages: dict[str, str]  # for each route that was tried: why it is down, or ""
    refusals: dict[str, str]  # routes that are up, and do not give this repository
    revision: Optional[int]  # the server's


class Standing(TypedDict):
    """How one repository's routes stood at its last reading."""

    turn: Turn
    seen_at: float
    relies_on: str  # a route
    fault: str
    changed_at: float  # when `is_refused` last changed


class Outage(NamedTuple):
    """The latest word on a route, from any repository."""

    at: float
    fault: str


UNKNOWN = Outage(NEVER, "not asked")


class Occasion(NamedTuple):
    """What, besides the time, bears on whether a reading asks."""

    interval: float
    is_prompted: bool
    last_error: float  # of the client's I/O


class Board:
    """What all repositories know. The daemon keeps one, and each child starts with a copy."""

    def __init__(self) -> None:
        self._routes: dict[str, Outage] = {}
        self._standings: dict[str, Standing] = {}

    def note(self, repository: str, standing: Standing) -> list[str]:
        """Returns the other repositories whose last reading this may outdate."""
        last, turn = self._standings.get(repository), standing["turn"]
        self._standings[repository] = standing
        changed = self._learn(turn)
        if standing["changed_at"] != (last["changed_at"] if last else NEVER):
            changed = set(turn["outages"])
        return [
            name
            for name, other in (self._standings.items() if changed else ())
            if name != repository and (other["relies_on"] in changed or other["fault"])
        ]

    def check(
        self,
        repository: str,
        routes: list[Route],
        occasion: Occasion,
        ask: Callable[[Route, list[Route]], dict[str, Reply]],
    ) -> Standing:
        """Asks, if it is time and this repository's turn, or if an event calls for it."""
        now, last = time.monotonic(), self._standings.get(repository)
        turn = last["turn"] if last else Turn(at=NEVER, outages={}, refusals={}, revision=None)
        standing = self._standing(routes, turn, now, last["changed_at"] if last else NEVER)
        if self._should_ask(repository, standing, occasion):
            first = next(route for route in routes if route.name == standing["relies_on"])
            # Like the client, try a route that has been working twice before giving it up.
            then = routes
            if standing["fault"]:
                lately = now - due_after(occasion.interval)
                then = [r for r in routes if r != first and not self._was_down(r.name, lately)]
            turn = after(turn, ask(first, then), now)
            self._learn(turn)
            before, standing = standing, self._standing(routes, turn, now, standing["changed_at"])
            if is_refused(standing) != is_refused(before):
                standing["changed_at"] = now
        self._standings[repository] = standing
        return standing

    def _learn(self, turn: Turn) -> set[str]:
        """Returns the routes that have gone down or come back."""
        changed = set()
        for route, fault in turn["outages"].items():
            known = self._routes.get(route, UNKNOWN)
            if turn["at"] > known.at:
                self._routes[route] = Outage(turn["at"], fault)
                if known.at != NEVER and bool(fault) != bool(known.fault):
                    changed.add(route)
        return changed

    def _was_down(self, route: str, since: float) -> bool:
        known = self._routes.get(route, UNKNOWN)
        return bool(known.fault) and known.at > since

    def _standing(self, routes: list[Route], turn: Turn, now: float, changed: float) -> Standing:
        known = {route.name: self._routes.get(route.name, UNKNOWN) for route in routes}
        faults = {name: each.fault or turn["refusals"].get(name) for name, each in known.items()}
        if working := [name for name in known if not faults[name]]:
            route, fault = max(working, key=lambda name: known[name].at), ""
        else:
            route = min(known, key=lambda name: known[name].at)
            fault = "; ".join(f"{name}: {faults[name]}" for name in sorted(known))
        return Standing(turn=turn, seen_at=now, relies_on=route, fault=fault, changed_at=changed)

    def _should_ask(self, repository: str, standing: Standing, occasion: Occasion) -> bool:
        now, route, asked_at = standing["seen_at"], standing["relies_on"], standing["turn"]["at"]
        age = now - self._routes.get(route, UNKNOWN).at
        if not standing["fault"]:
            if occasion.is_prompted and age > LEAST_GAP:
                return True
            # Another repository's answer would not do: a server can give one and lack the next.
            if occasion.last_error > asked_at and now - asked_at > LEAST_GAP:
                return True
        for other in self._standings.values():  # a proxy that refuses one may refuse them all
            is_news = other["changed_at"] > asked_at and route in other["turn"]["outages"]
            if is_news and is_refused(other) != is_refused(standing):
                return True
        overdue, one_round = age - due_after(occasion.interval), occasion.interval + LONGEST_TURN
        if not 0 < overdue < one_round:  # after a round, whoever's turn it was has missed it
            return overdue > 0
        return not any(
            (other["turn"]["at"], name) < (asked_at, repository)
            for name, other in self._standings.items()
            if other["relies_on"] == route and now - other["seen_at"] < one_round
        )


def due_after(interval: float) -> float:
    """An answer's age from which the next reading would come too late to ask in its place."""
    return (math.ceil(ASK_EVERY / interval) - 1) * interval + min(interval / 2, LEEWAY)


def is_refused(standing: Standing) -> bool:
    return bool(standing["fault"] and standing["turn"]["refusals"])


def after(last: Turn, replies: dict[str, Reply], now: float) -> Turn:
    refusals = {name: why for name, why in last["refusals"].items() if name not in replies}
    return Turn(
        at=now,
        outages={name: "" if each.is_refusal else each.fault for name, each in replies.items()},
        refusals=refusals | {name: each.fault for name, each in replies.items() if each.is_refusal},
        revision=next((each.revision for each in replies.values() if not each.fault), None),
    )
