"""python -m benchmarks [small] [large] [huge] [pool] [trixie] [forky] [fleet] [collector] [holes]

Prints one table; by default, of all parts. trixie and forky count jobs on HTCondor 23.9 and 25.14.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import black_holes, collector, fleet, jobs, pool
from benchmarks.table import heading
from tests.pool.image import PACKAGES
from tests.pool.pool import build_package

SCALES = {"small": 0, "large": 1, "huge": 10}
PARTS = (*SCALES, "pool", *PACKAGES, "fleet", "collector", "holes")


def main(parts):
    if os.geteuid() != 0 or not set(parts) <= set(PARTS):
        sys.exit(f"as root: {__doc__}")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        os.chmod(scratch, 0o755)
        deb = build_package("deb", Path(scratch))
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
                subprocess.run([*namespaces, *node], check=True)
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
