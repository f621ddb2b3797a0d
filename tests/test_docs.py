import re
import runpy

import pytest

from nodeagent.cli import COMMANDS
from nodeagent.config.load import load
from tests.support import PROJECT, nodeagent

PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted((PROJECT / "docs").glob("*.md"))]
DEFAULT_FILE = (PROJECT / "config/nodeagent.toml").read_text()
EXAMPLES = {
    **{
        f"{page.name}-{at}": text
        for page in PAGES
        for at, text in enumerate(re.findall(r"(?s)```toml\n(.*?)```", page.read_text()))
    },
    **{path.name: path.read_text() for path in sorted(PROJECT.glob("config/examples/*.toml"))},
    "default file": DEFAULT_FILE,
    "default file, uncommented": re.sub(r"(?m)^#(?=\S)", "", DEFAULT_FILE),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_config_example_passes(config, name):
    done = nodeagent("check-config", "--config", config(EXAMPLES[name]))
    assert (done.returncode, done.stderr) == (0, "")
    assert "note" not in done.stdout.split()


def test_the_default_file_shows_the_defaults(config):
    shown = EXAMPLES["default file, uncommented"].partition("# Examples:")[0]
    loaded = load(config(re.sub(r".*# example.*", "", shown)))
    assert {**loaded, "loaded": None} == {**load(config("")), "loaded": None}


def test_the_references_have_not_drifted():
    for path, text in runpy.run_path(str(PROJECT / "packaging/reference.py"))["pages"]().items():
        assert path.read_text() == text, "run `make docs`"


def test_links_lead_somewhere_and_every_command_is_described():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
    assert all(f"`{name}" in (PROJECT / "docs/commands.md").read_text() for name in COMMANDS)
