"""python -m benchmarks [small] [large] [huge] [pool] [trixie] [forky] [fleet] [collector] [holes]

Prints one table; by default, of all parts. trixie and forky count jobs on HTCondor 23.9 and 25.14.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import black_holes, collector, fleet, jobs, pool
from benchmarks.table import heading
from tests.pool.image import PACKAGES
from tests.pool.pool import build_package
from tests.support import PROJECT

SCALES = {"small": 0, "large": 1, "huge": 10}
PARTS = (*SCALES, "pool", *PACKAGES, "fleet", "collector", "holes")


def install_in_a_venv(folder):
    """As a user would. The checkout's own is an editable install, which starts more slowly."""
    shutil.copytree(PROJECT / "nodeagent", folder / "source/nodeagent")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(PROJECT / name, folder / "source")
    subprocess.run(["/usr/bin/python3", "-m", "venv", folder / "venv"], check=True)
    subprocess.run([folder / "venv/bin/pip", "install", "--quiet", folder / "source"], check=True)


def main(parts):
    if os.geteuid() != 0 or not set(parts) <= set(PARTS):
        sys.exit(f"as root: {__doc__}")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        os.chmod(scratch, 0o755)
        deb = build_package("deb", Path(scratch))
        if not SCALES.keys().isdisjoint(parts):
            install_in_a_venv(Path(scratch))
        heading()
        for part in parts:
            if part in SCALES:
                namespaces = [
                    "unshare",
                    "--mount",
                    "--net",
                    "--pid",
                    "--fork",
                    "--kill-child",
                    "--mount-proc",
                ]
                node = [
                    sys.executable,
                    "-m",
                    "benchmarks.node",
                    deb,
                    f"{scratch}/node",
                    str(SCALES[part]),
                ]
                # The shell stands in for init. Unreaped, each run's children would slow the next.
                subprocess.run([*namespaces, "sh", "-c", '"$@"; exit', "sh", *node], check=True)
            elif part == "pool":
                pool.main(deb)
            elif part == "collector":
                collector.main(deb)
            elif part == "holes":
                black_holes.main()
            elif part in PACKAGES:
                jobs.main(deb, part)
            else:
                fleet.main()


main(sys.argv[1:] or PARTS)
