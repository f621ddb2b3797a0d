"""Wires readings to the policy, and the advert to the outputs."""

import os
import signal
import time
from typing import Optional

from nodeagent import outputs
from nodeagent.advert import history, policy, state
from nodeagent.advert.compose import follow_conditions
from nodeagent.daemon.failed_jobs import FailedJobs
from nodeagent.daemon.first_round import FirstRound
from nodeagent.daemon.gate import Gate
from nodeagent.daemon.inputs import ConfigLoader, OverrideLoader
from nodeagent.daemon.publishing import Publishing
from nodeagent.daemon.schedule import Schedule
from nodeagent.daemon.store import StateStore
from nodeagent.daemon.systemd import Systemd
from nodeagent.model import Problem, Reading
from nodeagent.probes.base import AnyTarget
from nodeagent.runtime.loop import Timer
from nodeagent.runtime.supervisor import Supervisor
from nodeagent.settings import Config
from nodeagent.survey import Survey, probe_uid
from nodeagent.system import files
from nodeagent.system.files import Places
from nodeagent.system.host import Host
from nodeagent.text import log, show, span

# A change that is no loss waits this long for readings under way, to be published with theirs.
GATHER_NEWS = 0.1
# HTCondor starts after we are ready, and must not wait longer than this.
READY_WITHIN = 10
HEARTBEAT = 30


def host_jitter() -> float:
    """Cloned images share a machine id, and unconfigured ones a name; few share both."""
    return policy.jitter_of(os.uname().nodename + Host().text("/etc/machine-id"))


class Agent:
    """The daemon. It owns the state, and passes each change on."""

    def __init__(
        self,
        config: Config,
        config_path: Optional[str],
        places: Places,
        supervisor: Supervisor,
        systemd: Systemd,
    ) -> None:
        self.supervisor, self.loop, self.systemd = supervisor, supervisor.loop, systemd
        self.started, self.jitter = time.monotonic(), host_jitter()
        last = state.load(places) or state.State(alive=self.started, boot=files.boot_id())
        if last.advert and last.is_expired:
            last = state.expired(last)
        self.state = last._replace(pid=os.getpid(), config_path=config_path)

        self.survey = Survey(config, Host(), supervisor, self.take_reading)
        self.survey.restore(last.readings)
        self.first_round = FirstRound(self.survey, self.decide)
        if last.has_expired or config["loaded"]["digest"] != last.config_digest:
            self.first_round.end_holds(last)
        self.schedule = Schedule(self.survey, self.jitter)
        self.store = StateStore(places.state, supervisor, self.post)
        jobs = FailedJobs(self.survey)
        self.publishing = Publishing(places, supervisor, self.jitter, jobs, self.output_changed)
        self.gate = Gate(places.gate, self.survey, lambda: self.state, self.is_behind)
        self.config_loader = ConfigLoader(config_path, places, supervisor, self.reloaded)
        self.overrides = OverrideLoader(last.overrides, places, supervisor, self.overrides_loaded)

        self.findings: dict[str, object] = {}  # by target: what its last reading came to
        self.has_news = self.is_running = True
        self.has_decided = False  # until then the advert is the last run's
        self.ready_deadline = Timer(self.loop, self.announce_ready)
        self.news_deadline = Timer(self.loop, self.decide)
        self.next_due = Timer(self.loop, self.falls_due)  # the end of a hold or an override

    @property
    def config(self) -> Config:
        return self.survey.config

    def is_behind(self) -> bool:
        return self.publishing.is_behind_on_a_loss(self.state)

    def run(self) -> None:
        self.loop.on_signals(
            {
                signal.SIGTERM: self.stop,
                signal.SIGINT: self.stop,
                signal.SIGHUP: self.reload,
                signal.SIGUSR1: self.overrides.reload,
                signal.SIGCHLD: self.supervisor.reap,
            }
        )
        self.supervisor.reap()
        self.supervisor.adopt_stuck(probe_uid(self.config))
        self.ready_deadline.start(READY_WITHIN)
        try:
            self.follow_config()
            self.beat()
            while self.is_running:
                self.loop.turn()
        finally:
            self.systemd.notify("STOPPING=1")
            self.supervisor.cancel_all()
            self.store.post(self.state._replace(pid=0))

    def stop(self) -> None:
        self.is_running = False

    def follow_config(self) -> None:
        """Read everything anew. Until then the earlier readings stand."""
        self.has_news = True
        self.first_round.gather()
        self.overrides.reload()
        self.schedule.follow_config()
        self.publishing.follow_config(self.config)
        self.store.serve(self.config)
        try:
            self.gate.follow_config()
            self.store.complain("gate", "")
        except OSError as error:
            self.store.complain("gate", f"cannot listen at {self.gate.path}: {error}")

    def reload(self) -> None:
        self.systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        self.config_loader.reload()

    def reloaded(self, config: Optional[Config]) -> None:
        if config:
            self.survey.reconfigure(config)
            self.first_round.end_holds(self.state)
            self.follow_config()
        self.post()
        self.systemd.notify("READY=1")

    def overrides_loaded(self) -> None:
        self.has_news = True
        self.decide_soon()

    def take_reading(self, target: AnyTarget, reading: Reading) -> None:
        self.schedule.plan(target, reading)
        is_unheld = self.first_round.note(target, reading)
        finding = reading.status, reading.reason, repr(reading.values), reading.targets
        if is_unheld or self.findings.get(target.key) != finding:
            self.findings[target.key], self.has_news = finding, True
            if history.would_lose(self.state, target, reading):
                self.news_deadline.start(0)  # after the other answers that have come already
                return
        self.decide_soon()

    def decide_soon(self) -> None:
        """Decide now if nothing more is on its way."""
        if self.first_round.is_gathering and not self.survey.pending:
            follow_conditions(self.survey)
        if not (self.survey.pending or self.overrides.is_loading):
            self.decide()
        elif not self.news_deadline.is_set:
            self.gate.review()
            if self.has_news and not self.first_round.is_gathering:
                self.news_deadline.start(GATHER_NEWS)

    def decide(self) -> None:
        self.first_round.stop_gathering()
        self.news_deadline.cancel()
        if self.has_news:
            self.advance()
        self.gate.review()
        self.post()

    def advance(self) -> None:
        """Let the policy see the readings, and log what changes."""
        now, before = time.monotonic(), self.state
        overrides = {n: each for n, each in self.overrides.current.items() if each["ends"] > now}
        restore_after = self.config["agent"]["restore_after"]
        rules = policy.Rules(restore_after, outputs.min_gap(self.config), self.jitter)
        unheld = self.first_round.take_unheld()
        self.state = history.advance(before, self.survey, overrides, unheld, rules)
        self.state = outputs.with_destinations(self.state, self.config)
        self.has_news, self.has_decided = False, True
        for name in history.changes(before, self.state.advert):
            change = self.state.history[name][-1]
            log(f"{name}: {show(change['old'])} -> {show(change['new'])} ({change['reason']})")
        for name in self.state.refused.keys() - before.refused.keys():
            log(f"{name} is not published: {self.state.refused[name]}")
        times = [each["due"] for each in self.state.held.values()]
        times += [each["ends"] for each in overrides.values()]
        if follow_conditions(self.survey, self.state.advert):
            self.first_round.forget_dropped()
            times.append(now + GATHER_NEWS)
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
        now = time.monotonic()
        self.state = history.with_readings(self.state, self.survey)._replace(
            heard=now,
            gate_answers=dict(self.gate.answers),
            config_error=self.config_loader.error,
            overrides_error=self.overrides.error,
            complaints=dict(self.store.complaints),
        )
        if self.has_decided:
            self.state = self.publishing.send(self.state)
        is_published = self.has_decided and self.publishing.has_tried_all
        # The advert has to expire if this agent keeps crashing before it has read everything, or
        # if it cannot get a loss to the scheduler.
        if is_published and not (self.first_round.inherited or self.is_behind()):
            self.state = self.state._replace(alive=now)
        self.store.post(self.state)
        if is_published and self.ready_deadline.is_set:
            self.announce_ready()

    def announce_ready(self) -> None:
        self.ready_deadline.cancel()
        self.systemd.notify("READY=1")

    def beat(self) -> None:
        self.systemd.notify("WATCHDOG=1")
        expire_after = self.config["agent"]["expire_after"]
        period = min(self.systemd.ping_every, expire_after / 3, HEARTBEAT)
        self.loop.after(period, self.beat)
        is_near_expiry = self.has_decided and self.state.age + period >= expire_after
        if is_near_expiry and self.first_round.inherited:
            self.survey.forget(self.first_round.inherited)  # so that only their claims expire
            self.falls_due()
        elif time.monotonic() - self.state.heard > period / 2:
            self.post()
        is_overdue = min(self.state.age, time.monotonic() - self.started) > expire_after
        if is_overdue and self.is_behind():
            raise Problem(f"a loss could not be published for {span(expire_after)}; stopping")
