import os

import pytest

from tests.pool.pool import Pool, build_package
from tests.support import require, tool

SUITES = [
    pytest.param(suite, marks=pytest.mark.xdist_group(suite)) for suite in ("trixie", "forky")
]


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.slow)


def pytest_collection_modifyitems(items):
    def applies(item):
        mark = item.get_closest_marker("only_on")
        return not mark or item.callspec.params["suite"] in mark.args

    items[:] = filter(applies, items)


@pytest.fixture(scope="session")
def deb(tmp_path_factory):
    require(os.geteuid() == 0, "pool tests need root, to boot a node under systemd-nspawn")
    for name in ("debootstrap", "systemd-nspawn", "dpkg-deb", "cc"):
        tool(name)
    return build_package("deb", tmp_path_factory.mktemp("deb"))


@pytest.fixture(scope="session", params=SUITES)
def suite(request):
    return request.param


@pytest.fixture(scope="session")
def booted(suite, deb):
    node = Pool(suite)
    try:
        node.boot()
        node.install(deb)
        node.await_confirmed()
        node.reset()
        yield node
    finally:
        node.destroy()


@pytest.fixture
def pool(booted):
    """A pool with the agent stopped and a job running, which has to survive the test."""
    if not booted.canary:
        booted.start_canary()
    yield booted
    try:
        booted.assert_canary_lives()
    finally:
        booted.reset()


@pytest.fixture
def fresh(booted):
    """A startd in which no earlier test's update masks the config. Name it before `pool`."""
    booted.restart_condor()


@pytest.fixture
def spare(suite, deb):
    """A node of its own, not yet booted, for tests that change more than `reset` undoes."""
    node = Pool(suite)
    yield node
    node.destroy()
