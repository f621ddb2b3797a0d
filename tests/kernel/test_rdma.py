"""MPI_READY beside a job that really moves data over RDMA, on the kernel's soft-RoCE."""

import pytest

CABLE = """
modprobe rdma_rxe; ip link add near type veth peer name far; ip address add 192.0.2.1/24 dev near
ip link set near up; ip link set far up
"""
PLUG_IN = "rdma link add rxe0 type rxe netdev near"
DROP_IN = "/etc/systemd/system/condor.service.d/memlock.conf"
# With the default intervals, only an event brings a change in time.
SETTINGS = '[agent]\nrestore_after = "1s"\n[htcondor]\nmin_reconfig_gap = 0\n'
# Prints the sizes, in MiB, of the buffers that it could register and send.
JOB = """
for size in 1 9; do
    ping="timeout 60 ibv_rc_pingpong --gid-idx 1 --iters 1 --size $((size << 20))"
    $ping > /dev/null & server=$!
    until ss -Hltn sport 18515 | grep -q . || ! kill -0 $server; do sleep 0.2; done
    $ping 127.0.0.1 > /dev/null && wait $server && echo $size
done; true
"""


@pytest.fixture
def node(machine):
    machine.sh(CABLE)
    machine.write("/usr/local/bin/mpirun", "#!/bin/sh\necho 'mpirun (Open MPI) 5.0.7'\n", "755")
    yield machine
    machine.sh(f"ip link del near; rm -f /usr/local/bin/mpirun {DROP_IN}")


def limit_memlock(node, limit):
    node.write(DROP_IN, f"[Service]\nLimitMEMLOCK={limit}\n")
    node.sh("systemctl daemon-reload")


def test_a_job_at_three_memlock_limits_and_a_link_that_drops(node):
    limit_memlock(node, "64K")
    node.start_agent(SETTINGS)
    node.expect("MPI_READY && HAS_RDMA =?= undefined && MEMLOCK_KB == 64")
    node.sh(PLUG_IN)
    node.expect("HAS_ROCE && !HAS_INFINIBAND && !MPI_READY")
    assert node.run_job(script=JOB) == ""

    # A fault must not make the node more attractive.
    with node.fault("ip link set far down", "ip link set far up"):
        node.expect("!HAS_RDMA && !HAS_ROCE && !MPI_READY")
        node.assert_idle("requirements = MPI_READY")
    node.expect("HAS_ROCE")

    limit_memlock(node, "8M")
    node.restart_condor()
    node.expect("MEMLOCK_KB == 8192 && HAS_RDMA && !MPI_READY")
    assert node.run_job(script=JOB) == "1"
    assert [change["new"] for change in node.state["history"]["MPI_READY"]] == [True, False]

    limit_memlock(node, "infinity")
    node.restart_condor()
    node.expect("HAS_UNLIMITED_MEMLOCK && MPI_READY")
    *sizes, stack = node.run_job("requirements = MPI_READY", f"{JOB}ulimit -s").split()
    assert sizes == ["1", "9"]
    assert (stack, node.value("ULIMIT_STACK_SIZE")) == ("unlimited", "-1")

    with node.fault("ip link set far down", "ip link set far up"):
        node.expect("MPI_READY", "false")
    node.expect("MPI_READY")
    node.sh("rdma link delete rxe0")
    node.expect("MPI_READY", "false")
    node.sh("systemctl restart nodeagent")
    node.until(lambda: "have gone" in node.state["readings"]["infiniband:"]["reason"])
    assert node.value("MPI_READY") == "false"
