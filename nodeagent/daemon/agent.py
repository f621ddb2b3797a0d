"""Wires readings to the policy, and the advert to the outputs."""

import os
import signal
import time
from typing import Any, Optional

from nodeagent.advert import history as ledger
from nodeagent.advert import overrides, state
from nodeagent.config import validate as vetting
from nodeagent.daemon.events import ProcessWatches
from nodeagent.daemon.publishing import Dispatch
from nodeagent.daemon.schedule import Schedule
from nodeagent.daemon.store import Board
from nodeagent.daemon.systemd import Systemd
from nodeagent.model import OK, Config, Reading
from nodeagent.probes.base import Target
from nodeagent.runtime.child import Outcome, Task
from nodeagent.runtime.supervisor import Children
from nodeagent.survey import Survey, probe_uid
from nodeagent.system import files
from nodeagent.system.files import Places
from nodeagent.system.host import Host
from nodeagent.text import log, show

# First readings are awaited this long, so that they share one reconfig.
GATHER_FIRST = 4
GATHER_NEWS = 0.1
# HTCondor starts after we are ready, and must not wait longer than this.
READY_WITHIN = 10
HEARTBEAT = 30


class Agent:
    survey: Survey

    def __init__(self, config_path: Optional[str], places: Places, children: Children) -> None:
        self.config_path, self.places = config_path, places
        self.loop, self.systemd, self.jitter = children.loop, Systemd(), ledger.host_jitter()
        self.children, self.watches = children, ProcessWatches(self.loop)
        self.schedule = Schedule(self.loop, self.watches, self.jitter)
        self.board = Board(places.state, self.children)
        self.dispatch = Dispatch(
            places, self.children, self.watches, self.jitter, self.output_changed
        )
        self.state = state.load(places) or state.State(alive=time.monotonic(), boot=files.boot_id())
        if self.state.advert and self.state.is_expired:
            self.state = state.expired(self.state)
        self.overrides = self.state.overrides
        self.unread: set[str] = set()  # targets that this run, with this config, has yet to read
        self.trusted: set[str] = set()  # targets whose next reading is subject to holds
        self.fresh: set[str] = set()
        self.last_values: dict[str, Any] = {}
        self.has_news = self.is_running = True

    def run(self, config: Config) -> None:
        self.loop.on_signals(
            {
                signal.SIGTERM: self.stop,
                signal.SIGINT: self.stop,
                signal.SIGHUP: self.reload,
                signal.SIGUSR1: self.load_overrides,
                signal.SIGCHLD: self.children.reap,
            }
        )
        self.children.reap()
        self.children.adopt_stuck(probe_uid(config))
        self.loop.after(READY_WITHIN, "ready", self.announce_ready)
        self.state = self.state._replace(pid=os.getpid(), config_error="")
        try:
            readings = {key: Reading(**each) for key, each in self.state.readings.items()}
            self.adopt(config, readings, config["loaded"]["digest"] == self.state.config_digest)
            self.beat()
            while self.is_running:
                self.loop.turn()
        finally:
            self.systemd.notify("STOPPING=1")
            self.children.cancel_all()
            self.board.post(self.state._replace(pid=0))

    def stop(self) -> None:
        self.is_running = False

    def adopt(self, config: Config, readings: dict[str, Reading], is_restart: bool) -> None:
        """Start over with a config. Only after a mere restart do the holds go on."""
        self.config = config
        self.dispatch.retire(self.state.publishing, config)
        self.survey = Survey(config, Host(), self.children, self.take_reading)
        self.survey.restore(readings)
        self.unread = set(self.survey.targets)
        self.trusted = set(self.survey.readings) if is_restart else set()
        self.fresh = set() if is_restart else set(self.state.advert)
        self.has_news = True
        self.loop.after(GATHER_FIRST, "first", self.decide)
        self.load_overrides()
        self.schedule.follow(self.survey)
        self.board.serve(config)

    def reload(self) -> None:
        self.systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        self.children.start(
            Task("config", lambda: vetting.load_checked(self.config_path), 30, self.reloaded)
        )

    def reloaded(self, outcome: Outcome) -> None:
        self.state = self.state._replace(config_error=outcome.detail)
        if outcome.status == OK:
            self.survey.cancel(*self.survey.pending)
            self.adopt(outcome.answer, self.survey.readings, is_restart=False)
        else:
            log(f"the old config stays in force: {outcome.detail}")
        self.post()
        self.systemd.notify("READY=1")

    def load_overrides(self) -> None:
        def loaded(outcome: Outcome) -> None:
            if outcome.status == OK:
                self.overrides = outcome.answer
            else:
                log(f"overrides: {outcome.detail}")
            self.unread.discard("overrides")
            self.has_news = True
            self.settle()

        self.unread.add("overrides")
        self.children.start(Task("overrides", lambda: overrides.load(self.places), 10, loaded))

    def take_reading(self, target: Target, reading: Reading) -> None:
        self.schedule.plan(target, reading)
        self.unread.discard(target.key)
        if target.key not in self.trusted:
            self.trusted.add(target.key)
            self.fresh.update(target.attributes())
        content = reading.status, reading.reason, repr(reading.values), reading.targets
        if self.last_values.get(target.key) != content or self.fresh:
            self.last_values[target.key] = content
            self.has_news = True
        self.settle()

    def settle(self) -> None:
        """Decide now if nothing more is on its way, and soon otherwise."""
        if not self.survey.pending and "overrides" not in self.unread:
            self.decide()
        elif self.has_news and not (self.loop.is_set("first") or self.loop.is_set("news")):
            self.loop.after(GATHER_NEWS, "news", self.decide)

    def decide(self) -> None:
        self.loop.cancel("first")
        self.loop.cancel("news")
        if self.has_news:
            self.advance()
        self.post()

    def advance(self) -> None:
        now, before = time.monotonic(), self.state
        self.overrides = {name: each for name, each in self.overrides.items() if each["ends"] > now}
        self.state = ledger.advance(before, self.survey, self.overrides, self.fresh, self.jitter)
        self.fresh, self.has_news = set(), False
        for name in ledger.changes(before, self.state.advert):
            _, old, new, reason = self.state.history[name][-1]
            log(f"{name}: {show(old)} -> {show(new)} ({reason})")
        for name in self.state.refused.keys() - before.refused.keys():
            log(f"{name} is not published: {self.state.refused[name]}")
        times = [each["due"] for each in self.state.held.values()]
        times += [each["ends"] for each in self.overrides.values()]
        self.loop.after(min(times, default=now + 86400) - now, "due", self.falls_due)

    def falls_due(self) -> None:
        self.has_news = True
        if not self.loop.is_set("first"):
            self.decide()

    def output_changed(self, is_new_daemon: bool) -> None:
        if is_new_daemon:
            self.survey.request("limits:", outdated=True)
        self.post()

    def post(self) -> None:
        """Hand the state to the outputs, and to whoever reads it."""
        self.state = ledger.with_readings(self.state, self.survey)
        is_published = False
        if not self.loop.is_set("first"):
            self.state = self.dispatch.send(self.state)
            is_published = self.dispatch.has_tried_all
        # An agent that keeps crashing before it has read everything vouches for nothing.
        if is_published and self.unread.isdisjoint(self.survey.targets):
            self.state = self.state._replace(alive=time.monotonic())
        self.board.post(self.state)
        if is_published and self.loop.is_set("ready"):
            self.announce_ready()

    def announce_ready(self) -> None:
        self.loop.cancel("ready")
        self.systemd.notify("READY=1")

    def beat(self) -> None:
        self.systemd.notify("WATCHDOG=1")
        period = min(self.systemd.ping_every, self.config["agent"]["expire_after"] / 3, HEARTBEAT)
        self.loop.after(period, "beat", self.beat)
        if self.state.age > period / 2:
            self.post()
