"""A PBS exechost_periodic hook that sets this node's resources. See schedulers.md in the manual.

It runs in PBS's own Python, which can be as old as 3.6.
"""

import json
import os
import subprocess

import pbs

FEED = ["/usr/bin/nodeagent", "feed", "pbs"]


def advertised():
    try:
        env = {"PATH": "/usr/bin:/bin"}  # PBS points PYTHONHOME at its own Python
        return json.loads(subprocess.check_output(FEED, env=env, timeout=20).decode())
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        pbs.logmsg(pbs.LOG_WARNING, f"nodeagent: no advert, so its resources are unset: {error}")
        return {}


def names_set_before(record):
    if not os.path.exists(record):
        return set()
    with open(record) as file:
        return set(file.read().split())


def update(vnode, record):
    """The server keeps a value until it is unset, so what was ever set is written down."""
    values, before = advertised(), names_set_before(record)
    if not before.issuperset(values):
        with open(record, "a") as file:
            file.writelines(f"{name}\n" for name in values if name not in before)
    for name in sorted(before.union(values)):
        try:
            vnode.resources_available[name] = values.get(name)
        except Exception as error:  # one resource that is not declared must not stop the others
            pbs.logmsg(pbs.LOG_DEBUG, f"nodeagent: {name} is not set: {error}")


event = pbs.event()
home = pbs.pbs_conf.get("PBS_MOM_HOME") or pbs.pbs_conf["PBS_HOME"]
update(event.vnode_list[pbs.get_local_nodename()], f"{home}/mom_priv/nodeagent.resources")
event.accept()
