"""Faults that the daemon learns of at once. No interval here is shorter than a day."""

import subprocess

from tests.fakes.nodes import lay_out
from tests.support import QUIET

NO_POLLING = (
    f'[agent]\ninterval = "300d"\nrestore_after = 0\n[htcondor]\nmin_reconfig_gap = 0\n{QUIET}'
)


def test_a_repository_that_is_mounted_and_unmounted(daemon, public, mount):
    daemon.configure(f'{NO_POLLING}[cvmfs]\nbase = "{public}/cvmfs"\ninterval = "300d"')
    daemon.start()
    files = lay_out(mount(public / "files"), {"file": "x"})
    repository = mount(public / "cvmfs/a.org")
    daemon.expect("HAS_CVMFS_a_org", False)
    subprocess.run(["mount", "--bind", files, repository], check=True)
    try:
        daemon.expect("HAS_CVMFS_a_org", True)
    finally:
        subprocess.run(["umount", "--lazy", repository], check=True)
    daemon.expect("HAS_CVMFS_a_org", False)
