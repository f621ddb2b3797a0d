"""A PBS exechost_periodic hook that sets this node's resources. See schedulers.md in the manual.

It runs in PBS's own Python, which can be as old as 3.6. The server logs each value that it is sent
and each question, so the hook sends only what differs, and asks only when something may.
"""

import json
import math
import os
import subprocess
import time
from contextlib import suppress

import pbs

FEED = ["/usr/bin/nodeagent", "feed", "pbs"]
TRUST_FOR = 600  # seconds for which the server is taken to hold what it last showed
TYPES = {bool: "boolean", int: "long", float: "float", str: "string"}

PRIVATE = (pbs.pbs_conf.get("PBS_MOM_HOME") or pbs.pbs_conf["PBS_HOME"]) + "/mom_priv"
EVER_SET = f"{PRIVATE}/nodeagent.resources"
LAST_RUN = f"{PRIVATE}/nodeagent.json"


def warn(text):
    pbs.logmsg(pbs.LOG_WARNING, f"nodeagent: {text}")


def advertised():
    try:
        env = {"PATH": "/usr/bin:/bin"}  # PBS points PYTHONHOME at its own Python
        return json.loads(subprocess.check_output(FEED, env=env, timeout=20).decode())
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        warn(f"no advert, so its resources are unset: {error}")
        return {}


def read(path):
    if not os.path.exists(path):
        return ""
    with open(path) as file:
        return file.read()


def write(path, text):
    try:
        with open(f"{path}.new", "w") as file:
            file.write(text)
        os.rename(f"{path}.new", path)
    except OSError as error:  # a full disk is just when a loss has to get out
        warn(f"cannot write {path}: {error}")


def wanted_values():
    """None for one to unset. The server keeps a value until then, so every name is written down."""
    values, before = advertised(), read(EVER_SET).split()
    wanted = {**dict.fromkeys(before), **values}
    if wanted.keys() != set(before):
        write(EVER_SET, "".join(f"{name}\n" for name in wanted))
    return wanted


def as_text(value):
    return None if value is None else str(value)


def is_settled(text, value):
    """Whether a resource that the server shows as this text is to be left as it is."""
    # That is another vnode's value, and a hook that sets it crashes the server.
    if text and text.startswith("@"):
        return True
    if text is None or value is None:
        return text is value
    if isinstance(value, bool):
        return text in (str(value), str(int(value)))
    if isinstance(value, float):  # the server rounds it
        try:
            return math.isclose(float(text), value, rel_tol=1e-6, abs_tol=1e-3)
        except ValueError:
            return False
    return text == str(value)


def differences(held, wanted):
    """Each vnode, resource and value that is not known to be as wanted."""
    return [
        (vnode, name, value)
        for vnode, texts in sorted(held.items())
        for name, value in sorted(wanted.items())
        if name not in texts or not is_settled(texts[name], value)
    ]


def own_vnodes(event, known_before):
    """This host's vnodes as the server has them.

    pbs_mom lists the parent under the short host name, even if the server calls it otherwise.
    """
    server, host = pbs.server(), event.requestor_host
    if not server:
        raise OSError("it is down, or refuses this host (see acl_host_moms_enable)")
    likely = {pbs.get_local_nodename(), host, *known_before}
    found = {name: server.vnode(name) for name in likely.union(event.vnode_list)}
    if not any(found[name] for name in likely):  # listing the whole cluster is the last resort
        found = {each.name: each for each in server.vnodes() if host in str(each.Mom).split(",")}
    # A stale vnode is one that pbs_mom has given up. Setting a value on it would bring it back.
    return {name: each for name, each in found.items() if each and not each.state & pbs.ND_STALE}


def ask_server(event, known_before, names):
    """The text of these resources on each of this host's vnodes, or None if there is no answer."""
    try:
        return {
            vnode: {name: as_text(getattr(each.resources_available, name, None)) for name in names}
            for vnode, each in own_vnodes(event, known_before).items()
        }
    except Exception as error:  # PBS's errors have no common class
        warn(f"only vnodes known before are served, as the server cannot be asked: {error}")
        # A query that raises leaves PBS ignoring what the hook sets. This call is undocumented.
        with suppress(AttributeError):
            pbs.set_python_mode()
        return None


def qmgr(lines, *options):
    """Whether it ran to its end without an error."""
    try:
        command = [pbs.pbs_conf["PBS_EXEC"] + "/bin/qmgr", *options]
        script, quiet = "\n".join([*lines, ""]).encode(), subprocess.DEVNULL
        done = subprocess.run(command, input=script, stdout=quiet, stderr=quiet, timeout=10)
    except (KeyError, OSError, subprocess.SubprocessError):
        return False
    return done.returncode == 0


def send_by_qmgr(changes):
    """This works only where root on the node is one of the server's operators or managers."""
    lines = [
        f"unset node {vnode} resources_available.{name}"
        if value is None
        else f'set node {vnode} resources_available.{name} = "{value}"'
        for vnode, name, value in changes
    ]
    if qmgr(lines, "-a"):  # which stops at the first error
        return True
    types = {name: TYPES[type(value)] for _, name, value in changes if value is not None}
    qmgr(f"create resource {name} type={types[name]},flag=h" for name in types)
    return qmgr(lines, "-a")


def send_by_event(event, changes):
    for vnode, name, value in changes:
        if vnode not in event.vnode_list:
            event.vnode_list[vnode] = pbs.vnode(vnode)
        try:
            event.vnode_list[vnode].resources_available[name] = value
        except Exception as error:  # one value of the wrong type must not stop the others
            pbs.logmsg(pbs.LOG_DEBUG, f"nodeagent: {name} is not set: {error}")


def send(event, changes, is_named_alike):
    """Whatever the event carries, for any vnode, makes the server create one of pbs_mom's name."""
    if not is_named_alike:
        if send_by_qmgr(changes) or not pbs.server():  # if it is down, a later run does it
            return
        warn(
            "qmgr cannot set the resources, so the server will add an empty vnode "
            f"{pbs.get_local_nodename()}. Set PBS_MOM_NODE_NAME in pbs.conf to the server's name "
            "for this node, restart pbs_mom, and delete that vnode"
        )
    send_by_event(event, changes)


def last_run():
    try:
        return json.loads(read(LAST_RUN))
    except ValueError:
        return {"time": 0, "listed": [], "held": {}, "is_confirmed": False}


def update(event):
    wanted, last, now = wanted_values(), last_run(), time.time()
    listed, is_recent = sorted(event.vnode_list), 0 <= now - last["time"] < TRUST_FOR
    is_unchanged = listed == last["listed"] and not differences(last["held"], wanted)
    if is_recent and is_unchanged and last["is_confirmed"]:
        return

    local, answer = pbs.get_local_nodename(), ask_server(event, last["held"], wanted)
    held = answer
    if answer is None:  # go by what was sent: pbs_mom keeps an update until the server takes it
        held = last["held"] or {local: {}}
        if is_recent:
            now = last["time"]
        elif local in held:
            held[local] = {}
    changes = differences(held, wanted)
    for vnode, name, value in changes:
        held[vnode][name] = as_text(value)
    is_confirmed = answer is not None and not changes
    record = {"time": now, "listed": listed, "held": held, "is_confirmed": is_confirmed}
    with suppress(OSError):  # an outdated record must not outlive a failed write
        os.remove(LAST_RUN)
    write(LAST_RUN, json.dumps(record))
    if changes:
        send(event, changes, is_named_alike=local in held)


update(pbs.event())
pbs.event().accept()
