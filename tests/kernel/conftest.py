import pytest

from tests.kernel.machine import Machine
from tests.pool import conftest as pool_fixtures

deb = pool_fixtures.deb


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.slow)
    item.add_marker(pytest.mark.xdist_group("kernel"))  # one worker, so one boot


@pytest.fixture(scope="package")
def booted_machine(deb, tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("machine"))
    try:
        machine.boot()
        machine.install(deb)
        machine.reset()
        yield machine
    finally:
        machine.destroy()


@pytest.fixture
def machine(booted_machine):
    """A node with a real kernel, on which the agent and HTCondor are installed and stopped."""
    yield booted_machine
    booted_machine.reset()
