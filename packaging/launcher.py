#!/usr/bin/python3 -IS
# -I and -S: nothing in the environment or in site-packages gets into a root daemon.
import sys

if sys.version_info < (3, 9):  # noqa: UP036
    import os

    # EL8's python3 is 3.6; its AppStream has these. The package requires one of them.
    for python in ("/usr/bin/python3.12", "/usr/bin/python3.11", "/usr/bin/python3.9"):
        if os.access(python, os.X_OK):
            os.execv(python, [python, "-IS", *sys.argv])
    sys.exit("nodeagent needs Python 3.9 or later")

sys.path.append("/usr/share/nodeagent/lib")

from nodeagent.cli import main

main()
