import pytest

from tests.fakes.nodes import pci, process, rdma_port
from tests.support import Probed, corpus


def test_limits_of_the_startd(captured):
    found = captured("limits", process(50, "condor_startd"))
    assert found == {"MEMLOCK_KB": 64, "HAS_UNLIMITED_MEMLOCK": False, "ULIMIT_STACK_SIZE": -1}
    assert captured("limits", process(50, "pbs_mom"))["ULIMIT_STACK_SIZE"] == 8192


@pytest.mark.parametrize("daemon", ["slurmd", "pbs_mom", "sbatchd"])
def test_unlimited(captured, daemon):
    found = captured("limits", process(50, daemon, memlock="unlimited"))
    assert (found["MEMLOCK_KB"], found["HAS_UNLIMITED_MEMLOCK"]) == (2**53 - 1, True)


@pytest.mark.parametrize(
    "impostor",
    [
        process(20, "condor_startd", uid=1000),
        process(20, "condor_startd", nested=True),
        process(20, "condor_startd", parent=10) | process(10, "bash", uid=1000),
        process(20, "condor_startd", parent=10) | process(10, "slurmstepd"),
    ],
)
def test_a_jobs_own_daemon_does_not_count(captured, impostor):
    assert captured("limits", impostor) == {}
    assert captured("limits", impostor | process(50, "slurmd", memlock=1024))["MEMLOCK_KB"] == 1


def test_the_config_picks_between_two_daemons(captured):
    both = process(20, "slurmd", memlock=1024) | process(50, "condor_startd")
    assert captured("limits", both)["MEMLOCK_KB"] == 64
    assert captured("limits", both, '[limits]\ndaemon = "slurmd"')["MEMLOCK_KB"] == 1


@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        ({}, (False, False, None)),
        (rdma_port(), (True, False, 100.0)),
        (rdma_port(state="2: INIT"), (False, False, None)),
        (
            rdma_port(state="1: DOWN") | rdma_port("b", layer="Ethernet", rate="2.5 Gb/sec"),
            (False, True, 2.5),
        ),
        (
            rdma_port(layer="Ethernet") | {"sys/class/infiniband/mlx5_0/node_type": "4: RNIC"},
            (False, False, 100.0),
        ),
        (rdma_port(layer="Unknown"), (False, False, 100.0)),
        (
            rdma_port() | {"answers.json": '{"open /dev/infiniband/uverbs": false}'},
            (False, False, None),
        ),
    ],
)
def test_rdma(captured, tree, expected):
    found = captured("infiniband", tree)
    assert (found["HAS_INFINIBAND"], found["HAS_ROCE"], found.get("RDMA_RATE_GBPS")) == expected
    assert found.get("HAS_RDMA") == (bool(expected[2]) if tree else None)


@pytest.mark.parametrize("memlock", [65536, "unlimited"])
def test_a_link_that_goes_down_makes_no_node_ready_for_mpi(captured, memlock):
    tree = process(50, "condor_startd", memlock=memlock) | {"usr/bin/mpirun": "#!"}
    assert captured("", tree | rdma_port(state="1: DOWN"))["MPI_READY"] is False


@pytest.mark.parametrize(
    ("kind", "driver", "is_ready"),
    [
        ("0x020700", "", False),
        ("0x020700", "mlx5_core", False),
        ("0x020700", "mlx5_vfio_pci", True),
        ("0x020000", "mlx5_core", True),
    ],
)
def test_a_card_whose_driver_did_not_load_is_a_lost_fabric(captured, kind, driver, is_ready):
    tree = process(50, "condor_startd", memlock="unlimited") | {"usr/bin/mpirun": "#!"}
    assert captured("", tree | pci(3, "0x15b3", kind, driver))["MPI_READY"] is is_ready


@pytest.mark.parametrize(("name", "rate"), [("procfs", 100.0), ("node_exporter", 40.0)])
def test_corpus_of_rdma_devices(name, rate):
    found = Probed("infiniband", "--root", corpus(f"infiniband/{name}"))
    assert (found["HAS_INFINIBAND"], found["RDMA_RATE_GBPS"]) == (True, rate)


@pytest.mark.parametrize(
    ("has_mpirun", "has_rdma", "memlock", "is_ready"),
    [
        (1, 0, 65536, True),
        (1, 1, 65536, False),
        (1, 1, "unlimited", True),
        (0, 0, "unlimited", False),
    ],
)
def test_mpi_ready(captured, has_mpirun, has_rdma, memlock, is_ready):
    tree = process(50, "condor_startd", memlock=memlock)
    tree |= {"usr/bin/mpirun": "#!"} if has_mpirun else {}
    tree |= rdma_port() if has_rdma else {}
    found = captured("", tree, '[health]\nrequire = ["mpi_ready"]')
    assert found["MPI_READY"] is found["NODE_IS_HEALTHY"] is is_ready
    assert ("LimitMEMLOCK=infinity" in found["NODE_STATUS"]) == (has_rdma and not is_ready)
    assert (found["NODE_STATUS"] == "OK") == is_ready
