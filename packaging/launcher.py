#!/usr/bin/python3 -IS
# -I and -S: nothing in the environment, and nothing that pip installed, gets into a root daemon.
import sys

DISTRIBUTIONS_LIBRARIES = ("/usr/lib/python3/dist-packages", "/usr/lib64/python%s/site-packages")

if sys.version_info < (3, 9):  # noqa: UP036
    import os

    # EL8's python3 is 3.6; its AppStream has these. The package requires one of them.
    for version in ("3.12", "3.11", "3.9"):
        if os.path.isdir(DISTRIBUTIONS_LIBRARIES[1] % version + "/psutil"):
            os.execv(f"/usr/bin/python{version}", [f"/usr/bin/python{version}", "-IS", *sys.argv])
    sys.exit("nodeagent needs Python 3.9 or later, with psutil")

debian, el = DISTRIBUTIONS_LIBRARIES  # for psutil
sys.path += ["/usr/share/nodeagent/lib", debian, el % f"3.{sys.version_info[1]}"]

from nodeagent.cli import main  # noqa: E402

main()
