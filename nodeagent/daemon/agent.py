"""Wires readings to the policy, and the advert to the outputs."""

import os
import signal
import time
from typing import Optional

from nodeagent import outputs
from nodeagent.advert import history, overrides, policy, state
from nodeagent.config.validate import load_checked
from nodeagent.daemon.first_round import FirstRound
from nodeagent.daemon.publishing import Publishing
from nodeagent.daemon.schedule import Schedule
from nodeagent.daemon.store import StateStore
from nodeagent.daemon.systemd import Systemd
from nodeagent.model import Reading
from nodeagent.probes.base import AnyTarget
from nodeagent.runtime.loop import Timer
from nodeagent.runtime.supervisor import Supervisor
from nodeagent.runtime.task import Outcome, Task
from nodeagent.settings import Config
from nodeagent.survey import Survey, probe_uid
from nodeagent.system import files
from nodeagent.system.files import Places
from nodeagent.system.host import Host
from nodeagent.text import log, show

# A change waits this long for readings that are under way, to be published with theirs.
GATHER_NEWS = 0.1
# HTCondor starts after we are ready, and must not wait longer than this.
READY_WITHIN = 10
HEARTBEAT = 30


def host_jitter() -> float:
    """Cloned images share a machine id, and unconfigured ones a name; few share both."""
    return policy.jitter_of(os.uname().nodename + Host().text("/etc/machine-id"))


class Agent:
    """The daemon. It owns the state, and passes each change on."""

    config: Config
    survey: Survey
    first_round: FirstRound

    def __init__(self, config_path: Optional[str], places: Places, supervisor: Supervisor) -> None:
        self.config_path, self.places, self.supervisor = config_path, places, supervisor
        self.loop, self.systemd, self.jitter = supervisor.loop, Systemd(), host_jitter()
        self.schedule = Schedule(self.loop, self.jitter)
        self.store = StateStore(places.state, supervisor)
        self.publishing = Publishing(places, supervisor, self.jitter, self.output_changed)
        self.state = state.load(places) or state.State(alive=time.monotonic(), boot=files.boot_id())
        if self.state.advert and self.state.is_expired:
            self.state = state.expired(self.state)
        self.overrides = self.state.overrides
        self.is_loading_overrides = False
        self.findings: dict[str, object] = {}  # by target: what its last reading came to
        self.has_news = self.is_running = True
        self.ready_deadline = Timer(self.loop, self.announce_ready)
        self.news_deadline = Timer(self.loop, self.decide)
        self.next_due = Timer(self.loop, self.falls_due)  # the end of a hold or an override

    def run(self, config: Config) -> None:
        self.loop.on_signals(
            {
                signal.SIGTERM: self.stop,
                signal.SIGINT: self.stop,
                signal.SIGHUP: self.reload,
                signal.SIGUSR1: self.load_overrides,
                signal.SIGCHLD: self.supervisor.reap,
            }
        )
        self.supervisor.reap()
        self.supervisor.adopt_stuck(probe_uid(config))
        self.ready_deadline.start(READY_WITHIN)
        self.state = self.state._replace(pid=os.getpid(), config_error="")
        try:
            is_same_config = config["loaded"]["digest"] == self.state.config_digest
            self.adopt(config, self.state.readings, keeps_holds=is_same_config)
            self.beat()
            while self.is_running:
                self.loop.turn()
        finally:
            self.systemd.notify("STOPPING=1")
            self.supervisor.cancel_all()
            self.store.post(self.state._replace(pid=0))

    def stop(self) -> None:
        self.is_running = False

    def adopt(self, config: Config, readings: dict[str, Reading], keeps_holds: bool) -> None:
        """Read everything anew under a config. Until then the earlier readings stand."""
        self.config = config
        self.publishing.follow(config, self.state)
        self.survey = Survey(config, Host(), self.supervisor, self.take_reading)
        self.survey.restore(readings)
        self.first_round = FirstRound(self.survey, self.state, keeps_holds, self.decide)
        self.has_news = True
        self.load_overrides()
        self.schedule.follow(self.survey)
        self.store.serve(config)

    def reload(self) -> None:
        self.systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        self.supervisor.start(
            Task("config", lambda: load_checked(self.config_path), 30, self.reloaded)
        )

    def reloaded(self, outcome: Outcome[Config]) -> None:
        self.state = self.state._replace(config_error=outcome.detail)
        if outcome.answer:
            self.survey.cancel(*self.survey.pending)
            self.first_round.stop_gathering()
            self.adopt(outcome.answer, self.survey.readings, keeps_holds=False)
        else:
            log(f"the old config stays in force: {outcome.detail}")
        self.post()
        self.systemd.notify("READY=1")

    def load_overrides(self) -> None:
        def loaded(outcome: Outcome[overrides.Overrides]) -> None:
            if outcome.answer is not None:
                self.overrides = outcome.answer
            else:
                log(f"overrides: {outcome.detail}")
            self.is_loading_overrides, self.has_news = False, True
            self.decide_soon()

        self.is_loading_overrides = True
        self.supervisor.start(Task("overrides", lambda: overrides.load(self.places), 10, loaded))

    def take_reading(self, target: AnyTarget, reading: Reading) -> None:
        self.schedule.plan(target, reading)
        is_unheld = self.first_round.note(target)
        finding = reading.status, reading.reason, repr(reading.values), reading.targets
        if is_unheld or self.findings.get(target.key) != finding:
            self.findings[target.key], self.has_news = finding, True
        self.decide_soon()

    def decide_soon(self) -> None:
        """Decide now if nothing more is on its way."""
        if not (self.survey.pending or self.is_loading_overrides):
            self.decide()
        elif self.has_news and not (self.first_round.is_gathering or self.news_deadline.is_set):
            self.news_deadline.start(GATHER_NEWS)

    def decide(self) -> None:
        self.first_round.stop_gathering()
        self.news_deadline.cancel()
        if self.has_news:
            self.advance()
        self.post()

    def advance(self) -> None:
        """Let the policy see the readings, and log what changes."""
        now, before = time.monotonic(), self.state
        self.overrides = {name: each for name, each in self.overrides.items() if each["ends"] > now}
        restore_after = self.config["agent"]["restore_after"]
        rules = policy.Rules(restore_after, outputs.min_gap(self.config), self.jitter)
        unheld = self.first_round.take_unheld()
        self.state = history.advance(before, self.survey, self.overrides, unheld, rules)
        self.state = self.state._replace(publishing=outputs.publishing(self.config))
        self.has_news = False
        for name in history.changes(before, self.state.advert):
            change = self.state.history[name][-1]
            log(f"{name}: {show(change['old'])} -> {show(change['new'])} ({change['reason']})")
        for name in self.state.refused.keys() - before.refused.keys():
            log(f"{name} is not published: {self.state.refused[name]}")
        times = [each["due"] for each in self.state.held.values()]
        times += [each["ends"] for each in self.overrides.values()]
        self.next_due.start(min(times, default=now + 86400) - now)

    def falls_due(self) -> None:
        self.has_news = True
        if not self.first_round.is_gathering:
            self.decide()

    def output_changed(self, is_new_daemon: bool) -> None:
        if is_new_daemon:
            self.schedule.happened("new batch daemon")
        self.post()

    def post(self) -> None:
        """Hand the state to the outputs, and to whoever reads it."""
        self.state = history.with_readings(self.state, self.survey)
        is_published = False
        if not self.first_round.is_gathering:
            self.state = self.publishing.send(self.state)
            is_published = self.publishing.has_tried_all
        # An agent that keeps crashing before it has read everything must let its claims expire.
        if is_published and self.first_round.is_complete:
            self.state = self.state._replace(alive=time.monotonic())
        self.store.post(self.state)
        if is_published and self.ready_deadline.is_set:
            self.announce_ready()

    def announce_ready(self) -> None:
        self.ready_deadline.cancel()
        self.systemd.notify("READY=1")

    def beat(self) -> None:
        self.systemd.notify("WATCHDOG=1")
        period = min(self.systemd.ping_every, self.config["agent"]["expire_after"] / 3, HEARTBEAT)
        self.loop.after(period, self.beat)
        if self.state.age > period / 2:
            self.post()
