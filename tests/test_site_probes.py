import os

import pytest

from tests.fakes.nodes import lay_out
from tests.support import Probed, require


@pytest.fixture
def site(public, config):
    def probe(body=None, command=None):
        if body:
            lay_out(public, {"bin/check": f"#!/bin/sh\n{body}"})
        command = command or [f"{public}/bin/check"]
        text = f"[site_probe.s]\ncommand = {command}\nprovides = ['HAS_A', 'Size', 'NODE_STATUS']"
        return Probed("site_probe", "--config", config(text + "\ntimeout = 3"))

    return probe


def test_a_startd_cron_script_works_unchanged(site):
    lines = r"# note\r\nhas_a=TRUE\r\n\n Size = 1.5e3\n"
    lines += r'NODE_STATUS = "a \\"b\\" $(LOG)"\n- update:true\n'
    found = site(f"printf '{lines}'")
    assert found == {"HAS_A": True, "Size": 1500.0, "NODE_STATUS": 'a "b" $(LOG)'}
    assert found.readings["site_probe:s"]["status"] == "ok"


@pytest.mark.parametrize(
    "line",
    ["START = False", "Size = Memory * 2", 'Size = "a" + "b"', "Size = $(LOG)", "include : /x"],
)
def test_undeclared_names_and_expressions_are_ignored_and_reported(site, line):
    found = site(f"echo HAS_A = true; echo '{line}'")
    assert found == {"HAS_A": True}
    assert found.reason("site_probe:s").startswith(f"ignored {line.split()[0]}")


@pytest.mark.parametrize("ending", ["exit 1", "sleep 100", "yes", "kill -SEGV $$"])
def test_a_script_that_fails_vouches_for_nothing(site, ending):
    assert site(f"echo HAS_A = true; {ending}") == {}


@pytest.mark.parametrize("path", ["bin/check", "bin"])
def test_a_program_that_others_can_change_is_refused(site, public, path):
    assert site("echo HAS_A = true")
    (public / path).chmod(0o775)
    (public / "link").symlink_to("bin/check")
    for command in ([f"{public}/link"], ["/bin/sh", f"{public}/bin/check"]):
        found = site(command=command)
        assert found == {}
        assert f"{public / path} is writable" in found.reason("site_probe:s")


def test_a_program_of_another_user_is_refused(site, public):
    require(os.geteuid() == 0, "needs root")
    assert site("echo Size = $(id -u)")["Size"] != 0
    os.chown(public / "bin/check", 1234, 0)
    assert "belongs to user 1234" in site().reason("site_probe:s")
