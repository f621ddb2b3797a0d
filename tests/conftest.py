import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.fakes.nodes import build_nvml, lay_out
from tests.support import Daemon, Probed, eventually, require, tool

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.umask(0o022)


@pytest.fixture
def public():
    """A folder that the probe user can reach, which pytest's own are not."""
    folder = Path(tempfile.mkdtemp(prefix="nodeagent-test-", dir="/tmp"))
    folder.chmod(0o755)
    yield folder
    # The children of a daemon that was killed can go on writing for a moment.
    eventually(lambda: shutil.rmtree(folder, ignore_errors=True) or not folder.exists())


@pytest.fixture
def mount(public):
    """Mount a small tmpfs, until the test ends."""
    require(os.geteuid() == 0, "needs root, to mount")
    points = []

    def mount_at(point, size="1m"):
        point.mkdir(parents=True, exist_ok=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", point], check=True)
        points.append(point)
        return point

    yield mount_at
    for point in reversed(points):
        subprocess.run(["umount", "--lazy", "--quiet", point], check=False)


@pytest.fixture
def site():
    """Start a server or a proxy of tests/fakes/web.py, until the test ends."""
    sites = []

    def start(kind, **options):
        sites.append(kind(**options))
        return sites[-1]

    yield start
    for each in sites:
        each.stop()


@pytest.fixture
def config(tmp_path):
    def write(text):
        path = tmp_path / "nodeagent.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def captured(tmp_path, config):
    """Probe a made-up node."""
    roots = (tmp_path / f"node{number}" for number in itertools.count())

    def probe(name, tree, settings="", **options):
        root = lay_out(next(roots), {"/": "", **tree})
        return Probed(*name.split(), "--root", root, "--config", config(settings), **options)

    return probe


@pytest.fixture
def daemon(public):
    daemon = Daemon(public)
    yield daemon
    daemon.stop()


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    tool("cc")
    return build_nvml(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def nvml(nvml_library, public):
    """Set what the stub library says; returns the environment that loads it."""
    for library in nvml_library.parent.iterdir():
        shutil.copy(library, public)

    def scenario(text=""):
        (public / "scenario").write_text(text)
        return {"LD_LIBRARY_PATH": str(public)}

    return scenario
