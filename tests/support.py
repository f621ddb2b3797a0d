"""Helpers that tests of every kind use."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parent.parent
CORPUS = PROJECT.parent / "shared/corpus"
NODEAGENT = [sys.executable, "-m", "nodeagent"]
# A config under which only what a test sets up is probed.
QUIET = "".join(
    f"[{p}]\nenabled = false\n" for p in ("cpu", "os", "gpu", "limits", "container", "infiniband")
)


def eventually(check, within=30, pause=0.05):
    """Poll until `check` returns something true, and return that."""
    deadline = time.monotonic() + within
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {within}s"
        time.sleep(pause)
    return result


def await_readings(state, key, count):
    """Wait until a target has been read so many times more. No two take exactly as long."""
    durations = set()

    def is_enough():
        durations.add(state()["readings"][key]["seconds"])
        return len(durations) > count

    eventually(is_enough, within=180, pause=0.02)


def require(condition, why):
    """In CI a test that cannot run fails."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


def tool(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    require(path, f"needs {name}")
    return path


def corpus(name):
    if not (CORPUS / name).exists():
        pytest.skip("the corpus of real nodes' files is not beside the checkout")
    return CORPUS / name


def nodeagent(*args, env=None, **options):
    return subprocess.run(
        [*NODEAGENT, *map(str, args)],
        env={**os.environ, "PYTHONPATH": str(PROJECT), **(env or {})},
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        **options,
    )


class Probed(dict):
    """The attributes of one `probe`, with its readings."""

    def __init__(self, *args, **options):
        done = nodeagent("probe", "--format", "json", *args, **options)
        assert done.returncode == 0, done.stderr
        report = json.loads(done.stdout)
        super().__init__(report["attributes"])
        self.readings = {f"{r['probe']}:{r['target']}": r for r in report["readings"]}

    def reason(self, key):
        return self.readings[key]["reason"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def fetch(url):
    """The page, or "" while nothing serves it."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            url, timeout=10
        ) as page:
            return page.read().decode()
    except OSError:
        return ""


class Daemon:
    """`nodeagent run` with a folder of its own, so that it tells no scheduler anything."""

    def __init__(self, folder, env=None):
        self.folder, self.port = Path(folder), free_port()
        self.config, self.log_file = self.folder / "agent.toml", self.folder / "log"
        self.env = {"NODEAGENT_DIR": str(self.folder / "run"), **(env or {})}
        self.url, self.process = f"http://127.0.0.1:{self.port}/metrics", None

    def configure(self, text, metrics=""):
        self.config.write_text(f'{text}\n[metrics]\nlisten = "127.0.0.1:{self.port}"\n{metrics}')

    def launch(self):
        self.started = time.monotonic()
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(
                [*NODEAGENT, "run", "--config", self.config],
                env={**os.environ, "PYTHONPATH": str(PROJECT), **self.env},
                stderr=log,
            )

    def start(self):
        self.launch()
        eventually(lambda: self.process.poll() is not None or self.is_ready())
        assert self.process.poll() is None, self.log
        return self

    def is_ready(self):
        """Whether this run has read every target and published."""
        state = self.state
        is_this_run = state.get("pid") == self.process.pid and state["alive"] > self.started
        return is_this_run and {each["status"] for each in state["outputs"].values()} & {"unused"}

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.terminate()
            assert self.process.wait(20) == 0, self.log

    def command(self, *args):
        return nodeagent(*args, "--config", self.config, env=self.env)

    @property
    def state(self):
        try:
            return json.loads((self.folder / "run/state.json").read_text())["state"]
        except (OSError, ValueError):
            return {}

    @property
    def log(self):
        return self.log_file.read_text()

    def await_readings(self, key, count):
        await_readings(lambda: self.state, key, count)

    def await_expiry(self):
        eventually(lambda: time.monotonic() > self.state["alive"] + self.state["expire_after"])

    def expect(self, name, value):
        eventually(lambda: self.state["advert"].get(name) == value)
