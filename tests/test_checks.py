"""Each check, with its fault caused for real. tests/kernel has those that need a kernel."""

import http.server
import os
import re
import socket
import subprocess
import sys
import threading
import time

import pytest

from nodeagent.model import Reading
from nodeagent.probes import load_check
from nodeagent.probes.base import Target
from nodeagent.probes.checks import amounts, kernel_log
from nodeagent.probes.checks.base import Findings
from nodeagent.runtime.task import Outcome
from nodeagent.survey import settle
from tests.support import NODEAGENT, PROJECT, QUIET, Probed, eventually, fetch, free_port

QUICK = (
    "[agent]\nrestore_after = 0\n[htcondor]\nmin_reconfig_gap = 0\n[software]\nenabled = false\n"
)


@pytest.fixture
def verdict(config):
    """The flag of the one check in a config, and its reason."""

    def probe(text):
        table = text[1:].partition("]")[0].partition(".")[0]
        found = Probed(table, "--config", config(text))
        ((_, reading),) = found.readings.items()
        return next(iter(found.values()), None), reading["reason"]

    return probe


@pytest.fixture
def script(public):
    def write(text):
        (path := public / "plugin").write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return f'[check.site]\ncommand = ["{path}"]\n'

    return write


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(int(self.path[-3:]))
            self.send_header("Location", "/200")
            self.end_headers()

        def log_message(self, *_):
            pass

    asked = []
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{running.server_port}", asked
        running.shutdown()


@pytest.mark.parametrize("text", ["20GB", "20 gb", "20G", " 20GiB", "20480MB"])
def test_sizes_as_people_type_them(text):
    assert amounts.size(text) == 20 << 30


def test_no_check_is_loaded_unless_it_is_configured(config):
    argv = [sys.executable, "-X", "importtime", *NODEAGENT[1:], "probe", "--config", config("")]
    imported = subprocess.run(argv, capture_output=True, text=True, cwd=PROJECT).stderr
    assert "nodeagent.survey" in imported
    assert not any(word in imported for word in ("checks", "psutil", "evaluation"))


def test_a_file_system_through_its_faults(verdict, mount, public):
    scratch = public / "scratch"
    table = f'[filesystem.scratch]\npath = "{scratch}"\nwritable = true\n'
    assert verdict(table) == (False, f"{scratch}: No such file or directory")
    scratch.mkdir()
    assert "set `user`" in verdict(table)[1]
    assert verdict(f"{table}mounted = true") == (False, f"nothing is mounted on {scratch}")
    mount(scratch)
    assert verdict(f'{table}mounted = true\ntype = "tmpfs"') == (True, f"{scratch} has 1 MB free")
    assert verdict(f'{table}type = ["xfs"]') == (False, f"{scratch} is tmpfs, not xfs")
    assert not os.listdir(scratch)

    (scratch / "big").write_bytes(bytes(1000 << 10))
    assert verdict(f'{table}min_free = "5%"') == (False, f"{scratch} has 24 KB free, under 51.2 KB")
    (scratch / "big").write_bytes(bytes(1024 << 10))
    assert "No space left" in verdict(table)[1]
    (scratch / "big").unlink()
    subprocess.run(["mount", "-o", "remount,nr_inodes=4,mode=755", scratch], check=True)
    assert "3 free inodes, under 10" in verdict(f"{table}min_inodes = 10")[1]
    scratch.chmod(0o755)
    assert [verdict(table)[0], verdict(f'{table}user = "root"')[0]] == [False, True]
    subprocess.run(["mount", "-o", "remount,ro", scratch], check=True)
    assert "Read-only" in verdict(f'{table}user = "root"')[1]


@pytest.mark.slow
def test_a_threshold_has_hysteresis_and_its_figure_is_only_a_metric(daemon, mount, public):
    scratch = mount(public / "scratch")
    table = f'[filesystem.scratch]\npath = "{scratch}"\nmin_free = "500KB"\ninterval = "0.1s"'
    daemon.configure(QUIET + QUICK + table)
    advert = daemon.start().state["advert"]
    for used, is_ok in ((500, True), (540, False), (500, False), (460, True), (500, True)):
        with open(scratch / "big", "ab") as file:  # the use never passes through zero
            file.write(bytes(max((used << 10) - file.tell(), 0)))
            file.truncate(used << 10)
        daemon.await_readings("filesystem:scratch", 2)
        assert daemon.state["advert"]["NODE_IS_HEALTHY"] is is_ok, used
    assert daemon.state["advert"] == advert
    assert 'nodeagent_filesystem_free_bytes{check="scratch"} 536576' in fetch(daemon.url)


def test_an_upper_limit_has_hysteresis_too():
    crossed = []
    for used, is_ok in ((100, True), (101, False), (91, False), (89, True), (100, True)):
        findings = Findings("", crossed)
        findings.at_most(used, 100, "swap", "100")
        assert (not findings.memo["faults"]) is is_ok, used
        crossed = findings.memo["crossed"]


def test_memory(verdict, captured):
    assert verdict('[memory]\nexpect = "1GB"\nmin_available = "1MB"')[0] is True
    assert "not 900 TB" in verdict('[memory]\nexpect = "900TB"')[1]
    assert "available, under" in verdict('[memory]\nmin_available = "100%"')[1]

    def node(total_gb=251, swap_free=100, errors=0):
        sizes = {"MemTotal": total_gb << 20, "SwapTotal": 100, "SwapFree": swap_free}
        sizes |= dict.fromkeys(("MemFree", "MemAvailable", "Buffers", "Cached", "Active"), 1 << 20)
        tree = {
            "proc/meminfo": "".join(f"{name}: {size} kB\n" for name, size in sizes.items()),
            "sys/devices/system/edac/mc/mc1/ue_count": f"{errors}\n",
        }
        found = captured("memory", tree, '[memory]\nexpect = "256GB"\nmax_swap_used = "80%"')
        return found["MEMORY_OK"] or found.reason("memory:")

    assert node() is True
    assert node(total_gb=236) == "there is 236 GB, not 256 GB"
    assert node(swap_free=10) == "90 KB of swap is used, over 80 KB"
    assert node(errors=2) == "2 uncorrected ECC errors since the boot"


def test_uptime(verdict):
    assert verdict('[uptime]\nmin = "1s"')[0] is True
    assert verdict('[uptime]\nmin = "365d"')[1].endswith("under 365d")


def test_files(verdict, public):
    table = f'[file.crls]\npath = "{public}/*.r0"\nmax_age = "1d"'
    assert verdict(table)[0] is False
    (old := public / "old.r0").touch()
    os.utime(old, (0, time.time() - 3 * 86400))
    assert verdict(table) == (False, f"{old} is 3d old, over 24h")
    (public / "new.r0").touch()
    assert verdict(table)[0] is True


def test_lookups(verdict):
    assert verdict('[lookup.a]\nuser = "root"\ngroup = "root"\nhost = "localhost"')[0] is True
    assert verdict('[lookup.a]\nuser = "nosuchuser"') == (False, "cannot find the user nosuchuser")
    assert verdict('[lookup.a]\nuser = "root"\ngroup = "nosuchgroup"')[0] is False


def test_endpoints(verdict, server):
    address, asked = server
    assert verdict(f'[endpoint.a]\naddress = "{address}"')[0] is True
    assert verdict(f'[endpoint.a]\nurl = "http://{address}/302"')[0] is True
    through = f'[endpoint.a]\nproxy = "{address}"\nurl = "http://me:secret@a.invalid/503"'
    assert verdict(through) == (False, f"http://a.invalid through {address} answers 503")
    assert asked == ["/302", "http://a.invalid/503"]
    assert "refused" in verdict(f'[endpoint.a]\naddress = "127.0.0.1:{free_port()}"')[1]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert verdict(f'[endpoint.a]\nurl = "{url}"\ntimeout = "1s"') == (
            False,
            f"{url}: timed out",
        )


def test_links(captured):
    port = "sys/class/infiniband/mlx5_0/ports"
    tree = {"sys/class/net/eth0/operstate": "up", "sys/class/net/eth0/speed": "1000"}
    tree |= {f"{port}/1/state": "1: DOWN", f"{port}/2/state": "4: ACTIVE"}
    tree |= {f"{port}/1/rate": "100 Gb/sec (4X EDR)", f"{port}/2/rate": "25 Gb/sec (1X EDR)"}
    settings = """[link]
        eth0 = { min_speed = "1000Mb/s" }
        slow = { interface = "eth0", min_speed = "10Gbps" }
        gone = {}
        fabric = { interface = "mlx5_0", min_speed = "100Gb/s" }
        first = { interface = "mlx5_0:1" }"""
    found = captured("link", tree, settings)
    assert {key: each["reason"] for key, each in found.readings.items()} == {
        "link:eth0": "eth0 is up at 1 Gb/s",
        "link:slow": "eth0 is up at 1 Gb/s, not 10 Gb/s",
        "link:gone": "gone is missing",
        "link:fabric": "mlx5_0 is up at 25 Gb/s, not 100 Gb/s",
        "link:first": "mlx5_0:1 is down",
    }
    assert [name for name, value in found.items() if value] == ["ETH0_OK"]


@pytest.mark.parametrize(
    ("line", "is_fault"),
    [
        ("mce: [Hardware Error]: CPU 3: Machine Check Exception: 5 Bank 4: b200000000070005", True),
        ("EDAC MC0: 1 UE memory read error on CPU_SrcID#0", True),
        ("blk_update_request: I/O error, dev sda, sector 2048", True),
        ("critical medium error, dev nvme0n1, sector 8", True),
        ("EXT4-fs error (device sda1): ext4_lookup:1855: inode #2", True),
        ("XFS (dm-0): Corruption of in-memory data detected", True),
        ("NVRM: Xid (PCI:0000:41:00): 79, pid=1, GPU has fallen off the bus.", True),
        ("mce: [Hardware Error]: Machine check events logged", False),
        ("EDAC MC0: 1 CE memory read error on CPU_SrcID#0", False),
        ("I/O error, dev loop3, sector 0", False),
        ("NVRM: Xid (PCI:0000:41:00): 31, pid=7, name=x): 79, MMU Fault", False),
        ("I/O error, dev [77]: segfault at 0 ip 0 sp 0 error 4", False),
        ("EDAC MC0: 1 UE [77]: segfault at 0 ip 0 sp 0 error 4", False),
        ("mce: [77]: segfault at 0 error 4 in Machine Check Exception[4000+1000]", False),
        ("Memory failure:[77]: segfault at 0 ip 0 sp 0 error 4", False),
    ],
)
def test_the_default_patterns_take_no_jobs_doing_for_the_nodes(line, is_fault):
    assert any(re.search(pattern, line) for pattern in kernel_log.PATTERNS) is is_fault


@pytest.mark.parametrize(
    ("text", "flag", "status", "warning"),
    [
        ("echo 'OK - fine | a=1'", True, "OK", None),
        ("echo 'WARNING - warm|t=70'; exit 1", True, "OK", "SITE_OK warns (WARNING - warm)"),
        ("printf 'hot\\r\\nmore'; exit 2", False, "SITE_OK is false (hot)", None),
        ("echo usage; exit 3", None, "SITE_OK is undefined (usage)", None),
        ("kill -SEGV $$", False, "signal 11", None),
        ("echo OK; sleep 60", False, "no answer", None),
    ],
)
def test_a_plugins_exit_codes(config, script, text, flag, status, warning):
    found = Probed("--config", config(QUIET + QUICK + script(text) + 'timeout = "1.5s"'))
    assert (found.get("SITE_OK"), found["NODE_IS_HEALTHY"]) == (flag, bool(flag))
    assert status in found["NODE_STATUS"]
    assert found.get("NODE_WARNINGS") == warning


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["exit 2", "sleep 60"])
def test_fail_after_counts_bad_readings_in_a_row(daemon, public, script, fault):
    (runs := public / "runs").touch()
    runs.chmod(0o666)
    text = f"echo >> {runs}; echo \"it | 'a b'=1.5s\"\n"
    text += f"case $(wc -l < {runs}) in 1|4) ;; *) {fault}; esac"
    settings = 'fail_after = 3\ninterval = "0.5s"\ntimeout = "1.5s"'
    daemon.configure(QUIET + QUICK + script(text) + settings)
    daemon.start().expect("SITE_OK", False)
    assert len(runs.read_text()) in (7, 8)
    assert len(daemon.state["history"]["SITE_OK"]) == 2
    if fault == "exit 2":
        assert 'nodeagent_check_figure{check="site",label="a b"} 1.5' in fetch(daemon.url)
        assert "it | 'a b'=1.5s" in daemon.command("explain", "SITE_OK").stdout


@pytest.mark.slow
def test_a_check_runs_only_when_it_applies_and_a_warning_closes_nothing(daemon, public, script):
    (runs := public / "runs").touch()
    runs.chmod(0o666)
    table = script(f"echo >> {runs}; exit 2") + 'when = "HAS_APP"\nseverity = "warning"\n'
    quick = QUICK.removesuffix("enabled = false\n")
    daemon.configure(f'{QUIET}{quick}[software.app]\npath = "{public}/app"\n{table}')
    assert daemon.start().state["advert"]["NODE_IS_HEALTHY"] is True
    assert (runs.read_text(), daemon.command("status").returncode) == ("", 0)
    (public / "app").write_text("here")
    eventually(lambda: "SITE_OK is false" in daemon.state["advert"].get("NODE_WARNINGS", ""))
    assert daemon.command("status").stdout.startswith("WARNING: SITE_OK is false")
    assert Probed("--config", daemon.config)["SITE_OK"] is False
    (public / "app").unlink()
    eventually(lambda: daemon.state["advert"].keys().isdisjoint(("SITE_OK", "NODE_WARNINGS")))
    assert len(daemon.state["history"]["NODE_IS_HEALTHY"]) == 1


@pytest.mark.slow
def test_a_check_that_applies_again_is_not_held(daemon):
    table = '[attributes]\nOn = true\n[uptime]\nmin = 0\nwhen = "On"'
    daemon.configure(f"{QUIET}{table}")
    daemon.start()
    for value, flag in (("false", None), ("true", True)):
        daemon.command("override", f"On={value}", "--for", "1h", "--reason", "test")
        daemon.expect("UPTIME_OK", flag)
    assert len(daemon.state["history"]["NODE_IS_HEALTHY"]) == 1


@pytest.mark.parametrize("status", ["failed", "timeout", "stuck"])
def test_a_check_that_gives_no_answer_turns_false_and_a_repeated_answer_counts_once(status):
    probe = load_check("uptime")
    target = Target(probe, "", {"fail_after": 2})
    last = Reading("ok", "", {"UPTIME_OK": True}, memo={"repeats": 1})
    for flag in (True, False):
        last = settle(target, Outcome(status, "no answer"), last)
        assert last.values == {"UPTIME_OK": flag}
    last = Reading("ok", "", {"UPTIME_OK": True})
    for repeats, flag in ((0, True), (1, True), (2, True), (0, False)):
        answer = Reading("failed", "", {"UPTIME_OK": False}, memo={"repeats": repeats})
        last = settle(target, Outcome("ok", answer=answer), last)
        assert last.values == {"UPTIME_OK": flag}


@pytest.mark.slow
def test_a_slow_new_check_closes_no_open_node(daemon, script):
    daemon.configure(f"{QUIET}{QUICK}[uptime]\nmin = 0")
    daemon.start()
    daemon.configure(f"{QUIET}{QUICK}{script('sleep 4')}[uptime]\nmin = 0")
    daemon.command("reload")
    daemon.expect("SITE_OK", True)
    assert len(daemon.state["history"]["NODE_IS_HEALTHY"]) == 1


@pytest.mark.slow
def test_a_node_opens_when_it_has_been_up_long_enough_and_not_an_interval_later(daemon):
    daemon.configure(
        f"{QUIET}{QUICK}[uptime]\nmin = {time.clock_gettime(time.CLOCK_BOOTTIME) + 5:.0f}"
    )
    daemon.start().expect("NODE_IS_HEALTHY", True)
