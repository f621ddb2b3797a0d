"""A node that is short of processes or memory is no evidence against what a probe looks for."""

import os
import resource

import pytest

from tests.fakes.nodes import lay_out
from tests.support import Probed, require

FLAGS = {"software": "HAS_TOOL", "container": "HAS_SINGULARITY", "site_probe": "HAS_THING"}


@pytest.fixture(params=FLAGS)
def flag_with(request, public, config):
    """The flag, and the reasons, of each kind of probe that runs a program."""
    settings = config(f"""
        [software.tool]
        command = "{public}/apptainer"
        [container]
        search_path = "{public}"
        [site_probe.thing]
        command = ["{public}/apptainer"]
        provides = ["HAS_THING"]
    """)

    def probe(script, **options):
        lay_out(public, {"apptainer": f"#!/bin/sh\n{script}\n"})
        found = Probed(request.param, "--config", settings, **options)
        return found.get(FLAGS[request.param]), " ".join(map(found.reason, found.readings))

    assert probe("echo HAS_THING = true")[0] is True
    return probe


def test_a_program_that_cannot_be_started_is_not_denied(flag_with):
    require(os.geteuid() == 0, "needs root, whose own forks the limit does not stop")
    flag, reasons = flag_with(
        "echo HAS_THING = true",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NPROC, (0, 0)),
    )
    assert flag is None
    assert "cannot start a process" in reasons


def test_a_program_that_is_killed_is_not_denied(flag_with):
    flag, reasons = flag_with("kill -KILL $$")
    assert flag is None
    assert "was killed" in reasons
