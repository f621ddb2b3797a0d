"""The stand-in client on a real FUSE mount, with real servers and proxies on loopback."""

import json
import os
import subprocess
import sys
import tarfile

import pytest

from nodeagent.probes.cvmfs import cache
from nodeagent.system.host import Host
from tests.fakes.web import Proxy, Server
from tests.support import PROJECT, QUIET, Probed, eventually, fetch, nodeagent, require

FLAG, KEY = "HAS_CVMFS_a_org", "cvmfs:a.org"


class Clients:
    def __init__(self, folder):
        self.base, self.processes = folder / "cvmfs", {}
        self.config = (
            f"[agent]\nrestore_after = 0\n[htcondor]\nmin_reconfig_gap = 0\n{QUIET}"
            f'[software]\nenabled = false\n[cvmfs]\nbase = "{self.base}"\n'
        )

    def mount(self, name="a.org", servers=(), proxies=(), **control):
        point, control_file = self.base / name, self.base.parent / f"{name}.json"
        point.mkdir(parents=True)
        control["hosts"] = [f"{each.url}/cvmfs/{name}" for each in servers]
        control["proxies"] = [getattr(each, "url", each) for each in proxies] or ["DIRECT"]
        control_file.write_text(json.dumps(control))
        command = [sys.executable, PROJECT / "tests/fakes/fuse_client.py", point, control_file]
        self.processes[point] = subprocess.Popen(command)
        eventually(point.is_mount)
        return point

    def probe(self, settings=""):
        (config := self.base.parent / "probe.toml").write_text(self.config + settings)
        return Probed("cvmfs", "--config", config)


@pytest.fixture
def clients(public):
    require(os.geteuid() == 0 and os.path.exists("/dev/fuse"), "needs root and /dev/fuse")
    clients = Clients(public)
    yield clients
    for point, process in clients.processes.items():
        subprocess.run(["umount", "--lazy", point], check=False)
        process.kill()
        process.wait()


def is_readable(path):
    return subprocess.run(["cat", path], capture_output=True).returncode == 0


@pytest.mark.parametrize("broken", ["server", "proxy", "repository", "manifest"])
def test_false_while_only_the_cache_answers(clients, site, broken):
    server, proxy = site(Server), site(Proxy)
    point, canary = clients.mount(servers=[server], proxies=[proxy]), 'canary = {"a.org" = "tool"}'
    assert clients.probe(canary)[FLAG] is True
    assert [len(server.requests), len(proxy.requests)] == [1, 1]
    assert is_readable(point / "uncached")
    if broken in ("server", "proxy"):
        {"server": server, "proxy": proxy}[broken].stop()
    else:
        server.statuses["a.org"] = 404 if broken == "repository" else 200
    found = clients.probe(canary)
    assert found == {FLAG: False}
    assert f"{server.url} through {proxy.url}" in found.reason(KEY)
    assert is_readable(point / "tool")
    assert broken == "manifest" or not is_readable(point / "uncached")
    assert clients.probe("ask_server = false")[FLAG] is True


def test_any_host_and_proxy_that_the_client_could_move_to_will_do(clients, site):
    servers, proxies = [site(Server) for _ in range(3)], [site(Proxy) for _ in range(3)]
    point = clients.mount(servers=servers, proxies=proxies)
    servers[0].stop(), proxies[0].stop()
    servers[1].statuses["a.org"], proxies[1].hangs = 404, True
    assert clients.probe()[FLAG] is True
    proxies[1].stop()
    assert is_readable(point / "uncached")


@pytest.mark.slow
def test_hangs_do_not_add_up(clients, site):
    servers = [site(Server) for _ in range(8)]
    clients.mount(servers=servers)
    for server in servers:
        server.hangs = True
    reading = clients.probe("timeout = 6").readings[KEY]
    assert (reading["status"], "timed out" in reading["reason"]) == ("failed", True)


@pytest.mark.parametrize("host", [None, "internal error: no hosts defined", "file:///srv/a.org"])
def test_a_client_that_names_no_server(clients, host):
    clients.mount(xattrs={"host": host, "proxy": "DIRECT"})
    assert clients.probe()[FLAG] is True


def test_no_password_is_shown_and_no_server_captured(clients, site, public):
    server, proxy = site(Server), site(Proxy)
    clients.mount(servers=[server], proxies=[proxy.url.replace("//", "//me:secret@")])
    server.stop()
    assert "secret" not in str(clients.probe().readings)
    assert nodeagent("capture", "--config", public / "probe.toml", cwd=public).returncode == 0
    with tarfile.open(public / "node-capture.tar.gz") as archive:
        answers = archive.extractfile("node/answers.json").read().decode()
    assert ("no server gives" in answers, "127.0.0.1" in answers) == (True, False)


def test_many_repositories_share_one_request_and_its_answer(clients, site, daemon):
    server, names = site(Server), [f"{letter}.org" for letter in "abcd"]
    server.revision = 103
    points = [clients.mount(name, [server]) for name in names]
    daemon.configure(f"{clients.config}interval = 0.2\nrepos = {json.dumps(names)}")
    daemon.start().await_readings(KEY, 3)
    asked = len(server.requests)
    daemon.await_readings(KEY, 15)
    assert len(server.requests) == asked
    assert 'nodeagent_cvmfs_revisions_behind{repository="a.org"} 3.0' in fetch(daemon.url)

    server.stop()
    assert not is_readable(points[2] / "uncached")
    for letter in "abcd":
        daemon.expect(f"HAS_CVMFS_{letter}_org", False)
    assert "CVMFS_a_org_REVISION: 100 -> undefined (no server gives" in daemon.log


def test_one_missing_file_prompts_the_checks_and_errors_that_keep_coming_deny(
    clients, site, daemon
):
    server = site(Server)
    point = clients.mount(servers=[server])
    daemon.configure(f"{clients.config}interval = 0.2\nerror_window = 6")
    daemon.start().expect(FLAG, True)
    asked = len(server.requests)
    assert not is_readable(point / "missing")
    eventually(lambda: len(server.requests) > asked)
    daemon.await_readings(KEY, 3)
    assert [change["new"] for change in daemon.state["history"][FLAG]] == [True]
    eventually(lambda: is_readable(point / "missing") or daemon.state["advert"][FLAG] is False)
    assert "keeps having I/O errors" in daemon.log
    daemon.expect(FLAG, True)


def test_a_repository_that_needs_authorisation_is_no_fault(clients, daemon):
    clients.mount(authz=True)
    daemon.configure(clients.config)
    daemon.start().expect(FLAG, False)
    assert "needs authorisation" in daemon.state["reasons"][FLAG]
    assert not daemon.state["readings"][KEY]["remedy"]
    assert "cvmfs" not in daemon.command("status").stdout.splitlines()[0]
    clients.base.chmod(0o700)  # which is a fault, with the same errno
    assert clients.probe('repos = ["a.org"]').readings[KEY]["status"] == "failed"


def test_a_client_with_a_read_only_cache_outlives_the_probe(clients, public, mount):
    point = clients.mount(cache=str(mount(public / "cache")))
    subprocess.run(["mount", "-o", "remount,ro", public / "cache"], check=True)
    clients.probe('canary = {"a.org" = "tool"}')
    assert (is_readable(point / "tool"), is_readable(point / "uncached")) == (True, False)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("true", ""),
        ("chmod 770 shared; chown 0 shared", ""),
        ("head -c 2M /dev/zero > filler", "is full"),
        ("mount -o remount,nr_inodes=2 .", "no inodes"),
        ("mount -o remount,ro .", "read-only"),
        ("chmod 500 shared", "may not write"),
        ("chown 0 shared", "may not write"),
    ],
)
def test_the_disk_of_the_cache(public, mount, fault, words):
    (folder := mount(public / "cache") / "shared").mkdir(0o700)
    os.chown(folder, 1234, 1234)
    subprocess.run(["sh", "-c", fault], cwd=folder.parent, check=False)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=1234) as client:
        found = cache.fault(Host(), str(folder), client.pid)
    assert words in found if words else not found
