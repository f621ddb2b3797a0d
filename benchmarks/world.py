"""Make the current namespaces look like a node of some size. Scale 1 is a large node."""

import ctypes
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from tests.fakes.nodes import build_nvml, lay_out, nvidia_cards
from tests.support import PROJECT, eventually

LIBC = ctypes.CDLL(None, use_errno=True)
BIND = 4096
# Each also takes a process id of the machine, which may have only 32,768.
MOST_PROCESSES = 20_000


def mount(source, target, kind="", flags=0):
    if not os.path.exists(target):
        os.makedirs(target)
    failed = LIBC.mount(
        os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), None
    )
    assert not failed, os.strerror(ctypes.get_errno())


def install(deb, folder):
    """The package's files in their real places, over this machine's own."""
    subprocess.run(["dpkg-deb", "-x", deb, folder / "deb"], check=True)
    subprocess.run(
        ["/usr/bin/python3", "-m", "compileall", "-q", folder / "deb/usr/share/nodeagent/lib"],
        check=True,
    )
    for place in ("/usr/share", "/etc"):
        layers = f"lowerdir={folder}/deb{place}:{place}"
        subprocess.run(["mount", "-t", "overlay", "-o", layers, "overlay", place], check=True)
    mount("tmpfs", "/run", "tmpfs")
    mount("tmpfs", "/etc/nodeagent/conf.d", "tmpfs")
    return str(folder / "deb/usr/bin/nodeagent")


def grow(folder, scale):
    processor = Path("/proc/cpuinfo").read_text().split("\n\n")[0].partition("\n")[2]
    tree = {"cpuinfo": "".join(f"processor\t: {n}\n{processor}\n\n" for n in range(512 * scale))}
    tree |= {f"modules/m{n // 10}/1.{n % 10}.lua": "--" for n in range(10_000 * scale)}
    tree |= {f"bin/c{n}": "#!/bin/sh\necho 1.2.3\n" for n in range(100 * scale)}
    lay_out(
        folder, {**tree, **nvidia_cards(8 * scale), "scenario": f"count {8 * scale}", "fuse/": ""}
    )
    mount(folder / "cpuinfo", "/proc/cpuinfo", flags=BIND)
    mount(folder / "sys/bus/pci/devices", "/sys/bus/pci/devices", flags=BIND)
    os.environ["LD_LIBRARY_PATH"] = str(build_nvml(folder).parent)

    client = [sys.executable, PROJECT / "tests/fakes/fuse_client.py", folder / "fuse", "/none"]
    subprocess.Popen(client)
    eventually((folder / "fuse/tool").exists)
    for number in range(40 * scale):
        mount(folder / "fuse", folder / f"cvmfs/r{number}.example.org", flags=BIND)
    for number in range(2000 * scale):
        mount("tmpfs", folder / f"mounts/{number}", "tmpfs")
    # Processes that have exited and are not reaped fill /proc at almost no cost in memory.
    for _ in range(min(5000 * scale, MOST_PROCESSES)):
        os.posix_spawn("/bin/true", ["true"], {})
    threading.Thread(target=churn, args=[folder / "job"], daemon=True).start()

    kinds = ('command = "{0}/bin/c{1}"', 'path = "{0}/modules/m{1}/1.*"')
    entries = "".join(
        f"[software.s{n}]\n{kinds[n % 2].format(folder, n)}\n" for n in range(100 * scale)
    )
    settings = f'[cvmfs]\nbase = "{folder}/cvmfs"\n'
    Path("/etc/nodeagent/conf.d/large.toml").write_text(settings + entries)


def churn(point):
    while True:
        mount("tmpfs", point, "tmpfs")
        time.sleep(0.05)
        LIBC.umount(os.fsencode(point))
        time.sleep(0.05)
