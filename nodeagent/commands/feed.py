"""PBS and LSF ask the node, so they are served from the daemon's state."""

import json
import os
import time
from argparse import Namespace

from nodeagent.advert import state
from nodeagent.advert.catalog import declared
from nodeagent.config.load import load
from nodeagent.model import Config, Problem
from nodeagent.outputs import lsf, pbs
from nodeagent.system import files
from nodeagent.text import log


def main(arguments: Namespace) -> int:
    config, scheduler = load(arguments.config), arguments.scheduler
    if not config[scheduler]["enabled"]:
        complaint = f"the config has no [{scheduler}] table, so nothing is served to it"
        if scheduler == "pbs":
            raise Problem(complaint)
        log(f"nodeagent: {complaint}")
        return abort_value()
    if scheduler == "pbs":
        now = current()
        unset = dict.fromkeys(map(pbs.resource_name, declared(config, now.readings)))
        print(json.dumps({**unset, **pbs.resources(now.advert)}))
        return 0
    return be_elim(config)


def current() -> state.State:
    now = state.load(files.places_to_read()) or state.State()
    return now._replace(advert={}) if now.is_expired else now


def abort_value() -> int:
    """The exit code after which LSF does not start an ELIM again."""
    value = os.environ.get("ELIM_ABORT_VALUE", "")
    return int(value) if value.isdecimal() else 1


def be_elim(config: Config) -> int:
    asked = os.environ.get("LSF_RESOURCES", "").split() or None
    ours = declared(config, ())
    while True:
        now = current()
        ours.update(declared(config, now.readings))  # what was once reported goes on being reported
        line = lsf.elim_line(now.advert, ours, asked)
        if line != "0":
            print(line, flush=True)
        elif not any(name.startswith(("has_cvmfs_", "cvmfs_")) for name in asked or ()):
            return abort_value()
        time.sleep(lsf.INTERVAL)
