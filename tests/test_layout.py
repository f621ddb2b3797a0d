"""The shape of the code, as docs/architecture.md gives it."""

import ast
import json
import shutil

import pytest

from nodeagent.outputs import OUTPUTS
from nodeagent.probes import PROBES
from tests.support import PROJECT, QUIET, eventually

SOURCE = PROJECT / "nodeagent"
TREES = {path.relative_to(SOURCE): ast.parse(path.read_text()) for path in SOURCE.rglob("*.py")}
ORDER = """
    __init__ gate_hook model text settings system runtime htcondor pool probes survey advert
    outputs config daemon doctor commands cli __main__
"""
CORE = ("model", "settings", "runtime", "survey", "advert", "config", "daemon")


def part_of(path):
    return path.parts[0].removesuffix(".py")


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{each.name}" for each in node.names)
        elif isinstance(node, ast.Import):
            yield from (each.name for each in node.names)


def test_imports_point_up_the_table_only():
    order = ORDER.split()
    assert {*map(part_of, TREES)} == {*order}
    for path, tree in TREES.items():
        allowed = {"__version__", *order[: order.index(part_of(path)) + 1]}
        used = {name.split(".")[1] for name in imports(tree) if name.startswith("nodeagent.")}
        assert used <= allowed, path


def test_the_core_names_no_probe_and_no_output():
    names = {each.name for each in (*PROBES, *OUTPUTS)}
    names |= {each.name for probe in PROBES for each in probe.attributes}
    modules = {type(each).__module__ for each in (*PROBES, *OUTPUTS)}
    modules.remove("nodeagent.outputs.prometheus")  # the daemon's metrics server serves its page
    for path, tree in TREES.items():
        # The migration has to know what an earlier release stored.
        if part_of(path) in CORE and path.name != "migration.py":
            texts = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
            assert names.isdisjoint(str(text).partition(":")[0] for text in texts), path
            assert modules.isdisjoint(".".join(n.split(".")[:3]) for n in imports(tree)), path


def test_every_class_has_a_docstring():
    for path, tree in TREES.items():
        for node in ast.walk(tree):
            assert not isinstance(node, ast.ClassDef) or ast.get_docstring(node), (path, node.name)


NEW_PROBE = """
from typing import Annotated
from nodeagent.model import OK, Attribute, Metric, Reading
from nodeagent.probes.base import Probe, ProbeSettings
from nodeagent.settings import Setting, count

SPEED = Metric("fan_speed", (), "Turns a minute.")

class Settings(ProbeSettings):
    fans: Annotated[int, Setting(1, count, "How many there are.")]

class Fans(Probe):
    name, settings, metrics = "fan", Settings, (SPEED,)
    attributes = (Attribute("FANS", "integer", "Fans that turn."),)

    def read(self, host, target, memo):
        return Reading(OK, "counted", {"FANS": target.settings["fans"]}, samples=[SPEED.sample(9)])

PROBE = Fans()
"""
NEW_OUTPUT = """
import json, os
from typing import Annotated, TypedDict
from nodeagent.model import CONFIRMED
from nodeagent.outputs.base import Output, Receipt
from nodeagent.settings import Setting, absolute_path

class Settings(TypedDict):
    path: Annotated[str, Setting(None, absolute_path, "Where to write.")]

class Dump(Output):
    name = table_name = "dump"
    settings, formats = Settings, ("dump",)

    def destination(self, settings):
        return settings["path"] or ""

    def publish(self, settings, places, state, last):
        with open(settings["path"], "w") as file:
            json.dump(state.advert, file)
        return Receipt(CONFIRMED, "dumped")

    def render(self, form, settings, offer):
        return sorted(offer.advert)

OUTPUT = Dump()
"""


@pytest.fixture
def extended(public):
    """The environment for a copy of the package that has one more probe and one more output."""
    copy = shutil.copytree(SOURCE, public / "later/nodeagent")
    for folder, text in (("probes", NEW_PROBE), ("outputs", NEW_OUTPUT)):
        (copy / folder / "new.py").write_text(text)
        listing = copy / folder / "__init__.py"
        listing.write_text(listing.read_text().replace("MODULES = (\n", 'MODULES = (\n"new",\n'))
    return {"PYTHONPATH": str(copy.parent)}


def test_a_new_probe_or_output_is_one_module_and_one_line(daemon, public, extended, monkeypatch):
    monkeypatch.chdir(public)
    daemon.env.update(extended)
    settings = f'{QUIET}[fan]\nfans = 3\n[dump]\npath = "{public}/dump.json"'
    daemon.configure(settings, f'textfile = "{public}/a.prom"')
    daemon.start()
    eventually(lambda: (public / "a.prom").exists() and (public / "dump.json").exists())
    assert json.loads((public / "dump.json").read_text())["FANS"] == 3
    assert "nodeagent_fan_speed 9.0" in (public / "a.prom").read_text()
    assert "Fans that turn." in daemon.command("explain", "fans").stdout
    assert daemon.command("probe", "fan", "--format", "dump").stdout == "FANS\n"


@pytest.mark.parametrize("command", ["run", "withdraw", "expire"])
def test_a_release_with_another_output_takes_over(daemon, public, extended, monkeypatch, command):
    monkeypatch.chdir(public)
    daemon.configure(f"[agent]\nexpire_after = 0.5\n{QUIET}")
    daemon.start().stop()
    daemon.env.update(extended)
    if command == "run":
        assert daemon.start().state["advert"]["FANS"] == 1
    else:
        done = daemon.command(command)
        assert (done.returncode, done.stderr.count("Traceback")) == (0, 0)
        assert not any("HAS_GCC" in file.read_text() for file in public.glob("run/startd.conf"))
