import json
import mmap
import os
import re
import signal
import socket
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest

from nodeagent.advert.state import State
from nodeagent.daemon import metrics_server, store
from nodeagent.daemon.metrics_port import MetricsPort
from nodeagent.daemon.metrics_server import Page, respond
from nodeagent.outputs.prometheus import METRICS, PREFIX, render
from nodeagent.probes import CHECKS, load_check
from nodeagent.runtime.supervisor import Supervisor
from nodeagent.system.files import boot_id
from tests.support import PROJECT, QUIET, eventually, fetch, free_port, tool

ODD = '[attributes]\nOdd = "a\\"b\\\\c\\nd\\u001b"\nFloor = 3\nHuge = 1' + "0" * 400


@pytest.fixture
def serving(daemon):
    daemon.configure(QUIET + ODD, f'textfile = "{daemon.folder}/text/agent.prom"')
    daemon.start()
    eventually(lambda: fetch(daemon.url))
    return daemon


def children_of(daemon):
    pid = daemon.process.pid
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def server_of(daemon):
    return eventually(lambda: len(found := children_of(daemon)) == 1 and int(found[0]))


def exchange(daemon, request):
    with socket.create_connection(("127.0.0.1", daemon.port), timeout=20) as client:
        client.sendall(request)
        return client.recv(12)


def test_promtool_accepts_the_page_and_the_textfile(serving):
    textfile = serving.folder / "text/agent.prom"
    eventually(textfile.exists)
    for text in (fetch(serving.url), textfile.read_text()):
        assert 'nodeagent_attribute{name="Floor"} 3.0' in text
        assert 'nodeagent_probe_status{probe="cvmfs",status="absent",target=""} 1.0' in text
        subprocess.run([tool("promtool"), "check", "metrics"], input=text, text=True, check=True)


def test_the_first_scrape_starts_the_server_and_is_answered(daemon):
    daemon.configure(QUIET)
    daemon.start()
    eventually(lambda: not children_of(daemon))
    assert "nodeagent_build_info" in fetch(daemon.url)
    assert "_ssl" not in Path(f"/proc/{server_of(daemon)}/maps").read_text()


def test_an_idle_server_ends_and_the_next_client_starts_another(monkeypatch):
    monkeypatch.setattr(metrics_server, "IDLE_SECONDS", 0.5)
    supervisor, complaints, number = Supervisor(), [], free_port()
    port = MetricsPort(supervisor, mmap.mmap(-1, 64), complaints.append)

    def turn_until(check):
        eventually(lambda: (supervisor.loop.after(0.01, int), supervisor.loop.turn(), check())[2])

    port.follow(f"localhost:{number}", None)
    turn_until(lambda: complaints)
    for _ in range(2):
        with socket.create_connection(("127.0.0.1", number), timeout=20) as client:
            client.sendall(b"GET /other HTTP/1.1\r\n\r\n")
            turn_until(lambda: supervisor._running)
            assert client.recv(12) == b"HTTP/1.1 404"
        turn_until(lambda: not supervisor._running)
    port.follow("", None)
    assert not any(complaints)


@pytest.mark.parametrize("is_scraped", [False, True])
def test_a_reload_moves_the_port(daemon, is_scraped):
    daemon.configure(QUIET)
    daemon.start()
    assert not is_scraped or fetch(daemon.url)
    old, daemon.port = daemon.url, free_port()
    daemon.configure(QUIET)
    assert daemon.command("reload").returncode == 0
    eventually(lambda: fetch(f"http://127.0.0.1:{daemon.port}/metrics"))
    assert not fetch(old)


def test_a_page_is_the_same_with_the_cache_of_another_state(monkeypatch):
    monkeypatch.setattr(State, "age", 0)
    monkeypatch.setattr("time.time", lambda: 1000)
    cache = {}
    for advert in ({"A": 1, "B": "x"}, {"A": 2, "B": "x"}, {"A": 2}, {}, {"B": "y"}):
        assert render(State(advert=advert), cache) == render(State(advert=advert))


def test_a_scrape_starts_no_probe(serving):
    before = serving.state["readings"]
    assert all(fetch(serving.url) for _ in range(20))
    assert serving.state["readings"] == before


@pytest.mark.slow
def test_the_server_is_not_root_and_comes_back_if_killed(serving):
    server = server_of(serving)
    assert "Uid:\t0\t" not in Path(f"/proc/{server}/status").read_text()
    os.kill(server, signal.SIGKILL)
    eventually(lambda: "metrics: crashed" in serving.log)
    assert eventually(lambda: fetch(serving.url))


def test_the_server_ends_with_the_daemon(serving):
    serving.process.kill()
    serving.process.wait()
    assert eventually(lambda: not fetch(serving.url))


def test_idle_slow_and_oversized_clients_starve_nothing(serving):
    server = server_of(serving)
    clients = [socket.create_connection(("127.0.0.1", serving.port)) for _ in range(400)]
    for client in clients[-100:]:
        client.sendall(b"GET /met")
    assert exchange(serving, b"GET /" + b"x" * 9000) == b"HTTP/1.1 431"
    assert exchange(serving, b"POST /metrics HTTP/1.1\r\n\r\n") == b"HTTP/1.1 405"
    assert exchange(serving, b"GET /other HTTP/1.1\r\n\r\n") == b"HTTP/1.1 404"
    serving.command("override", "Floor=4", "--for", "1h", "--reason", "test")
    eventually(lambda: 'name="Floor"} 4.0' in fetch(serving.url))
    assert server_of(serving) == server
    assert clients[0].recv(1) == b""  # the oldest made room
    for client in clients:
        client.close()


@pytest.mark.slow
def test_a_port_that_is_taken_does_not_stop_the_advert(daemon):
    daemon.configure(QUIET)
    with socket.create_server(("127.0.0.1", daemon.port)):
        assert daemon.start().state["advert"]
        eventually(lambda: "cannot listen" in daemon.log)
    assert eventually(lambda: fetch(daemon.url))


def test_a_state_past_the_limit_is_not_answered_with_an_old_page(tmp_path, capfd):
    posting = store.StateStore(str(tmp_path / "state.json"), Supervisor())
    page, small = Page(posting._memory), State(advert={"Floor": 3}, boot=boot_id())
    posting.post(small)
    assert b"Floor" in page.current()
    posting.post(small._replace(config_error="x" * store.MAX_STATE_BYTES))
    assert respond(b"GET /metrics HTTP/1.1", page.current).startswith(b"HTTP/1.1 503")
    assert "over 32 MiB" in capfd.readouterr().err
    posting.post(small)
    assert b"Floor" in page.current()


def test_alert_rules():
    subprocess.run(
        [tool("promtool"), "test", "rules", PROJECT / "tests/alerts.test.yml"], check=True
    )


def test_alerts_name_only_real_metrics():
    text = (PROJECT / "contrib/prometheus/alerts.yml").read_text()
    metrics = (*METRICS, *(metric for check in map(load_check, CHECKS) for metric in check.metrics))
    assert set(re.findall(r"nodeagent_\w+", text)) <= {PREFIX + metric.name for metric in metrics}


@pytest.mark.slow
def test_a_real_prometheus_scrapes_it(serving, tmp_path):
    scrape = {
        "job_name": "nodeagent",
        "scrape_interval": "1s",
        "static_configs": [{"targets": [f"127.0.0.1:{serving.port}"]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    address = f"127.0.0.1:{free_port()}"
    options = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen([tool("prometheus"), *options], cwd=tmp_path) as prometheus:

        def query(text):
            answer = fetch(f"http://{address}/api/v1/query?query={quote(text)}")
            return answer and json.loads(answer)["data"]["result"]

        try:
            (odd,) = eventually(lambda: query('nodeagent_attribute_info{name="Odd"}'), 60)
            assert odd["metric"]["value"] == 'a"b\\c\\nd\\x1b'
        finally:
            prometheus.terminate()
