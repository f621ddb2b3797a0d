"""Commands, scrapes and memory on a node of one size. Runs in namespaces of its own."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import world
from benchmarks.table import command, in_turns, ms, row
from nodeagent import probes
from tests.support import eventually, fetch

# Left alone, facter asks cloud metadata addresses.
FACTER = ["unshare", "--net", "facter", "os", "processors", "kernel", "mountpoints", "memory"]
NAMES = {0: "small", 1: "large", 10: "10 x large"}
CHECKS = """
filesystem.a = { path = "/run", mounted = true, writable = true, user = "root" }
service.b = {}
endpoint.c = { address = "127.0.0.1:9" }
lookup.d = { user = "root" }
file.e = { path = "/etc/*.conf" }
link.lo = {}
check.f = { command = ["/bin/true"] }
memory = {}
clock = {}
uptime = {}
kernel_log = {}
jobs = {}
"""


def scrape(port):
    def run():
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            assert client.makefile("rb").read()[9:12] == b"200"

    return run


def family(pid):
    return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]


def resident(*pids):
    """Pages in memory that these processes map; one that two of them share counts once."""
    is_present, is_a_file = 1 << 63, 1 << 61
    pages = set()
    for pid in pids:
        with open(f"/proc/{pid}/pagemap", "rb") as pagemap:
            for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
                start, end = (int(each, 16) // 4096 for each in line.split()[0].split("-"))
                if line.split()[1] != "---p" and "[vsyscall]" not in line:
                    entries = os.pread(pagemap.fileno(), (end - start) * 8, start * 8)
                    found = (entry for (entry,) in struct.iter_unpack("Q", entries))
                    pages.update((e % 2**55, e & is_a_file) for e in found if e & is_present)
    heap = sum(not file for _, file in pages)
    return f"{len(pages) / 256:.1f} MiB ({heap / 256:.1f} heap)"


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def start_daemon(agent):
    daemon = subprocess.Popen(
        [agent, "run"], stderr=subprocess.DEVNULL, env={**os.environ, "NOTIFY_SOCKET": "/none"}
    )
    status = [agent, "status"]
    eventually(
        lambda: (
            b"unused" in (out := subprocess.run(status, capture_output=True).stdout)
            and b"not running" not in out
        ),
        90,
        0.5,
    )
    return daemon


def one_shots(agent, venv, size, rounds):
    # Without ruby-sys-filesystem, facter skips the mounts and does not say so.
    assert b"available" in subprocess.check_output([*FACTER[:3], "mountpoints"])
    ours, facter, wrapper = in_turns(
        rounds, command(agent, "probe"), command(*FACTER), command(*FACTER[:2], "true")
    )
    facter -= wrapper
    goal = {"small": "; 5", "large": "; 4"}.get(size, "")
    row(
        f"{size}: `probe`", ms(ours), f"facter {ms(facter)}", f"{facter / ours:.1f} x as fast{goal}"
    )
    from_venv, again = in_turns(rounds, command(venv, "probe"), command(*FACTER))
    ratio = f"{(again - wrapper) / from_venv:.1f} x as fast{goal}"
    row(f"{size}: `probe` from a venv", ms(from_venv), f"facter {ms(again - wrapper)}", ratio)
    checks = Path("/run/checks.toml")
    checks.write_text(CHECKS)
    answer = subprocess.run(
        [agent, "probe", "--config", checks, "--format=json"], capture_output=True
    )
    for each in json.loads(answer.stdout)["readings"]:
        if each["probe"] in probes.CHECKS:
            row(f"{size}: one reading of [{each['probe']}]", ms(each["seconds"]), each["status"])
    formats = ("json", "classad", "config", "slurm", "pbs", "lsf")
    times = in_turns(
        rounds // 3 + 1, *(command(agent, "probe", "--format", each) for each in formats)
    )
    row(f"{size}: `probe`, slowest of the other formats", ms(max(times)))
    archive = Path("/run/capture.tar.gz")
    others = {
        "apply --dry-run": command(agent, "apply", "--dry-run"),
        "apply": command(agent, "apply"),
        "doctor": command(agent, "doctor", codes=(0, 1)),
        "capture": lambda: (command(agent, "capture", archive)(), archive.unlink()),
    }
    for name, taken in zip(others, in_turns(rounds // 3 + 1, *others.values())):
        row(f"{size}: `{name}`", ms(taken))


def beside_the_daemon(agent, size, rounds):
    daemon = start_daemon(agent)
    eventually(lambda: len(family(daemon.pid)) == 1)
    unscraped = resident(daemon.pid)
    exporter = subprocess.Popen(
        ["prometheus-node-exporter", "--web.listen-address=127.0.0.1:9100"],
        stderr=subprocess.DEVNULL,
    )
    eventually(
        lambda: fetch("http://127.0.0.1:10618/metrics") and fetch("http://127.0.0.1:9100/metrics"),
        120,
    )
    queries = {"status": (), "explain": ("HAS_GCC",), "check-config": ()}
    asks = (command(agent, name, *args, codes=(0, 1)) for name, args in queries.items())
    bare, *times = in_turns(rounds * 2, command("/usr/bin/python3", "-c", "pass"), *asks)
    for name, taken in zip(queries, times):
        row(
            f"{size}: `{name}`",
            ms(taken),
            f"bare Python {ms(bare)}",
            f"{taken / bare:.1f} x the time{'; 4' if size == 'small' else ''}",
        )

    def after_a_change():
        """Every scrape in the field follows a new reading, and has to be rendered."""
        daemon.send_signal(signal.SIGUSR1)
        time.sleep(0.05 if size == "small" else 1)
        started = time.perf_counter()
        scrape(10618)()
        rendered.append(time.perf_counter() - started)

    rendered = []
    _, peer, cached = in_turns(rounds, after_a_change, scrape(9100), scrape(10618))
    ours = sorted(rendered)[len(rendered) // 2]
    row(
        f"{size}: scrape of a new state",
        ms(ours),
        f"node_exporter {ms(peer)}",
        f"{peer / ours:.1f} x as fast; 5",
    )
    row(
        f"{size}: scrape of the same state",
        ms(cached),
        f"node_exporter {ms(peer)}",
        f"{peer / cached:.0f} x as fast; 5",
    )
    pids = eventually(lambda: len(found := family(daemon.pid)) == 2 and found)
    peer_memory = f"node_exporter {resident(exporter.pid)}"
    row(
        f"{size}: memory when scraped",
        resident(*pids),
        peer_memory,
        "25" if size == "small" else "",
    )
    row(f"{size}: memory before the first scrape", unscraped, "", "15" if size == "small" else "")
    exporter.kill()
    if size == "large":
        before = cpu_seconds(daemon.pid)
        time.sleep(300)
        row(
            f"{size}: daemon CPU, children included",
            f"{(cpu_seconds(daemon.pid) - before) * 12:.0f} s an hour",
        )


def main(deb, folder, scale):
    folder, scale = Path(folder), int(scale)
    world.mount("tmpfs", folder, "tmpfs")
    folder.chmod(0o755)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    agent = world.install(deb, folder)
    if scale:
        world.grow(folder, scale)
    if scale > 1:
        agent_limited = folder / "capped"
        agent_limited.write_text(f'#!/bin/sh\nulimit -v 524288 -t 60\nexec {agent} "$@"\n')
        agent_limited.chmod(0o755)
        agent = str(agent_limited)
    rounds = {0: 21, 1: 7, 10: 3}[scale]
    one_shots(agent, folder.parent / "venv/bin/nodeagent", NAMES[scale], rounds)
    beside_the_daemon(agent, NAMES[scale], rounds)


if __name__ == "__main__":
    main(*sys.argv[1:])
