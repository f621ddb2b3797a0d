"""Debian images with systemd and HTCondor, built once and kept in the user's cache."""

import fcntl
import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "nodeagent-tests"
COMMON = "minicondor systemd systemd-sysv dbus procps curl python3 python3-psutil libfaketime"
PACKAGES = {
    "trixie": f"{COMMON} slurmctld slurmd slurm-client munge lmod",  # HTCondor 23.9
    "forky": f"{COMMON} environment-modules",  # HTCondor 25.14
}
FILES = {
    # HTCondor waits minutes for DNS unless its own name is in /etc/hosts.
    "etc/hostname": "node\n",
    "etc/hosts": "127.0.0.1 localhost node\n",
    "etc/resolv.conf": "",
    # A production interval, so that only a pushed update reaches the collector in time.
    "etc/condor/config.d/10-tests.conf": (
        "UPDATE_INTERVAL = 300\nNUM_CPUS = 8\nMEMORY = 16384\nRUNBENCHMARKS = False\n"
        "NEGOTIATOR_INTERVAL = 1\nNEGOTIATOR_CYCLE_DELAY = 1\nNEGOTIATOR_MIN_INTERVAL = 1\n"
    ),
}
SETUP = """
mount -t proc proc /proc
apt-get install -qy --no-install-recommends "$@"
apt-get clean
mkdir /root/debs && cd /root/debs && apt-get download minicondor condor
useradd --create-home alice
for unit in slurmctld slurmd munge; do systemctl disable $unit || true; done
"""


def image(suite):
    return cached(suite, (PACKAGES[suite], FILES, SETUP), lambda root: build(suite, root))


def cached(name, recipe, make):
    """The folder that `make` creates, made again only when the recipe changes."""
    path = CACHE / f"{name}-{zlib.crc32(repr(recipe).encode()):08x}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            unfinished = CACHE / f"{name}-unfinished"
            shutil.rmtree(unfinished, ignore_errors=True)
            make(unfinished)
            unfinished.rename(path)
    return path


def build(suite, root):
    # Every Debian suite uses sid's script, and an old debootstrap lacks the newer names.
    script = "/usr/share/debootstrap/scripts/sid"
    subprocess.run(["debootstrap", "--variant=minbase", suite, root, "", script], check=True)
    set_up(root, SETUP, PACKAGES[suite], FILES)


def set_up(root, script, packages, files):
    """Run a script in a tree, with the packages as its arguments, and then write the files."""
    no_services = root / "usr/sbin/policy-rc.d"
    no_services.write_text("#!/bin/sh\nexit 101\n")
    no_services.chmod(0o755)
    subprocess.run(
        ["unshare", "--mount", "chroot", root, "sh", "-ec", script, "-", *packages.split()],
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "DEBIAN_FRONTEND": "noninteractive"},
        check=True,
    )
    no_services.unlink()
    for name, text in files.items():
        (root / name).write_text(text)


if __name__ == "__main__":
    print(image(sys.argv[1]))
