"""A PBS server and pbs_mom as a periodic hook meets them. Each quirk was seen on OpenPBS 23.06."""

import re
import runpy
import subprocess
from types import SimpleNamespace

from tests.support import PROJECT

HOST, LOCAL = "n1.example.org", "n1"
READERS = {"boolean": "True".__eq__, "long": int, "float": float, "string": str}


def shown(value):
    """As the server prints it."""
    if isinstance(value, bool):
        return str(int(value))
    return f"{value:.3f}".rstrip("0").rstrip(".") if isinstance(value, float) else str(value)


class Pbs:
    """Stands in for the `pbs` module too. Vnodes hold text, as the server's do."""

    LOG_DEBUG, LOG_WARNING, ND_STALE = 0, 1, 1

    def __init__(self, home, parent=LOCAL, children=(), is_operator=False):
        (home / "mom_priv").mkdir()
        self.pbs_conf = {"PBS_HOME": str(home), "PBS_MOM_HOME": "", "PBS_EXEC": "/opt/pbs"}
        self.vnodes = {name: {} for name in (parent, *children, "other")}
        self.listed = {LOCAL, *children}  # by pbs_mom, whatever the server calls the parent
        self.is_operator, self.stale, self.types = is_operator, set(), {}
        self.is_up = self.answers = True
        self.is_new_to_mom = False  # a resource that pbs_mom has not yet been told of
        self.log, self.warnings, self.queued = [], [], []

    def run_hook(self):
        """Returns the lines that this run cost the server's log."""
        self.log, self.is_recording = [], True
        listed = {name: self.vnode(name) for name in self.listed}
        self.now = SimpleNamespace(vnode_list=listed, requestor_host=HOST, accept=int)
        runpy.run_path(str(PROJECT / "contrib/pbs/nodeagent_hook.py"))
        if self.is_recording:
            for vnode, each in listed.items():
                self.queued += [(vnode, *pair) for pair in each.resources_available.items()]
        while self.is_up and self.queued:
            self.take(*self.queued.pop(0))
        return self.log

    def take(self, vnode, name, value):
        self.vnodes.setdefault(LOCAL, {})  # each update names pbs_mom's vnode as its sender
        self.listed.add(vnode)
        self.stale.discard(vnode)
        old = self.vnodes.setdefault(vnode, {}).get(name, "")
        assert not old.startswith("@"), "pbs_server crashes"
        self.store(vnode, name, value)

    def store(self, vnode, name, value):
        self.log.append(f"set {vnode} {name}")
        self.vnodes[vnode].pop(name, None)
        if value is not None:
            self.vnodes[vnode][name] = shown(value)

    def qmgr(self, argv, input, **_):
        code = 0
        for line in input.decode().splitlines():
            form = r'(?:un)?set node (\S+) resources_available\.(\w+)(?: = "([^"&]*)")?'
            if not (self.is_up and self.is_operator):
                code = 2
            elif line.startswith("create resource "):
                self.types.setdefault(line.split()[2], READERS[re.search(r"type=(\w+)", line)[1]])
            elif (command := re.fullmatch(form, line)) and command[2] in self.types:
                value = command[3] and self.types[command[2]](command[3])
                self.store(command[1], command[2], value)
            else:
                code = 2
            if code and "-a" in argv:
                break
        return subprocess.CompletedProcess(argv, code)

    def status(self, name):
        self.log.append(f"asked about {name}")
        if name not in self.vnodes:
            return None
        if self.is_new_to_mom:
            self.is_recording = False
            raise AttributeError("'pbs_resource' object has no attribute 'new'")
        return SimpleNamespace(
            name=name,
            Mom="other.example.org" if name == "other" else HOST,
            state=self.ND_STALE if name in self.stale else 0,
            resources_available=SimpleNamespace(**self.vnodes[name]),
        )

    # The module's functions.

    def event(self):
        return self.now

    def get_local_nodename(self):
        return LOCAL

    def vnode(self, name):
        return SimpleNamespace(resources_available={})

    def server(self):
        if not (self.is_up and self.answers):
            return None
        return SimpleNamespace(vnode=self.status, vnodes=lambda: map(self.status, self.vnodes))

    def set_python_mode(self):
        self.is_recording = True

    def logmsg(self, level, text):
        if level == self.LOG_WARNING:
            self.warnings.append(text)
