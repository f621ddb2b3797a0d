"""The real NVML bindings, on a stub library."""

import json
import subprocess
import sys

import pytest

from tests.fakes.nodes import amd_card, lay_out, nvidia_cards, pci
from tests.support import PROJECT

SECOND_CARD = "GPU-b1223334-4445-5667-899a-abbccddeeff0"


@pytest.fixture
def gpus(captured, nvml):
    def probe(scenario="", settings="", tree=None):
        return captured("gpu", tree or nvidia_cards(), f"[gpu]\n{settings}", env=nvml(scenario))

    return probe


def summary(found):
    return [found.get(f"NODE_GPU_{name}") for name in ("COUNT", "USABLE", "HEALTHY")]


def test_the_lowest_of_mixed_cards(gpus):
    assert gpus("major.1 7 memory_mb.1 16384") == {
        "HAS_CUDA": True,
        "HAS_ROCM": False,
        "NODE_GPU_COUNT": 2,
        "NODE_GPU_USABLE": 2,
        "NODE_GPU_HEALTHY": True,
        "NODE_GPU_MODEL": "NVIDIA A100, Tesla V100",
        "NODE_GPU_CAPABILITY": 7.0,
        "NODE_GPU_MEMORY_MB": 16384,
        "NODE_GPU_DRIVER_VERSION": "570.86.15",
        "NODE_GPU_CUDA_VERSION": 12.8,
    }


def test_what_is_no_gpu_is_not_counted_and_loads_no_library(gpus):
    tree = pci(1, kind="0x040300") | pci(2, kind="0x068000") | pci(3, "0x1a03", "0x030000")
    found = gpus("crash 1", tree=tree | pci(4, "0x1002", "0x030000", "radeon", "0x515e"))
    assert summary(found) == [0, 0, None]
    assert list(found.readings) == ["gpu:"]


@pytest.mark.parametrize(
    ("scenario", "reason"),
    [
        ("init_error 9", "driver is not loaded"),
        ("init_error 18", "differ in version"),
        ("init_error 4242", "NVML error 4242"),
        ("count 4000000000", "NVML claims"),
        ("garbage 1", "nothing sensible"),
        ("cuda_error 802", "the fabric is not ready"),
        ("cuda_error 999", "CUDA does not start: error 999"),
        ("crash 1", "signal 11"),
        ("hang 1", "no answer"),
    ],
)
def test_cards_with_no_working_driver_are_present_and_unusable(gpus, scenario, reason):
    found = gpus(scenario, 'timeout = "3s"')
    assert (summary(found), found["HAS_CUDA"]) == ([2, 0, False], False)
    assert reason in found.reason("gpu:drivers")
    assert found.keys().isdisjoint(("NODE_GPU_CAPABILITY", "NODE_GPU_MEMORY_MB"))


@pytest.mark.parametrize(
    ("scenario", "reason"),
    [
        ("open_error.1 15", "fallen off"),
        ("temperature_error.1 15", "fallen off"),
        ("uncorrected.1 2", "uncorrected ECC"),
        ("remap_failed.1 1", "row remapping"),
        ("compute_mode.1 2", "PROHIBITED"),
        ("recovery.1 1", "needs a reset"),
        ("licence.1 0", "no licence"),
        ("memory_error.1 999", "fails to answer"),
        ("temperature_error.1 10 ecc_error.1 999", "fails to answer"),
        ("count 1", "does not offer it"),
    ],
)
def test_one_failed_card(gpus, scenario, reason):
    found = gpus(scenario)
    assert (summary(found), found["HAS_CUDA"]) == ([2, 1, False], True)
    assert found.reason("gpu:drivers").startswith("GPU 0000:41:00.0")
    assert reason in found.reason("gpu:drivers")
    assert "NODE_GPU_OFFLINE" not in found


def test_a_field_that_a_card_lacks_is_no_fault(gpus):
    found = gpus("ecc_error 3 memory_error 3 temperature_error 999 remap_pending 1")
    assert summary(found) == [2, 2, True]
    assert "NODE_GPU_MEMORY_MB" not in found


def test_exclusive_mode_a_licence_and_no_recovery_action_are_no_fault(gpus):
    assert summary(gpus("compute_mode 3 licence 1 recovery 0")) == [2, 2, True]


def test_with_no_libcuda_no_card_is_usable(gpus, public):
    (public / "libcuda.so.1").write_text("")  # so that the machine's own is not found either
    assert "libcuda.so.1 cannot be loaded" in gpus().reason("gpu:drivers")


def test_a_virtual_function_is_no_card(gpus):
    function = pci(9) | {"sys/bus/pci/devices/0000:09:00.0/physfn": "-> ../0000:40:00.0"}
    assert summary(gpus(tree=nvidia_cards() | function)) == [2, 2, True]


def test_a_display_card_can_be_ignored(gpus):
    tree = nvidia_cards() | pci(10, driver="nouveau")
    found = gpus("compute_mode.1 2", 'ignore = ["0000:0A:00.0", "0000:41:00.0"]', tree)
    assert summary(found) == [1, 1, True]


def test_mig(gpus):
    assert gpus("mig.0 2")["NODE_GPU_MEMORY_MB"] == 5120
    assert summary(gpus("mig.0 0")) == [2, 1, True]


def test_fewer_than_expected(gpus):
    assert summary(gpus(settings="expect = 4")) == [2, 2, False]
    assert summary(gpus(settings="expect = 1", tree={"proc/": ""})) == [0, 0, False]


def test_only_the_failed_card_goes_offline(gpus):
    assert gpus("uncorrected.1 1", "offline_failed = true")["NODE_GPU_OFFLINE"] == [SECOND_CARD]


@pytest.mark.parametrize("driver", ["vfio-pci", "nvgrace_gpu_vfio_pci"])
def test_a_card_that_is_passed_through_is_no_fault(gpus, driver):
    assert summary(gpus(tree=nvidia_cards() | pci(9, driver=driver))) == [3, 2, True]


@pytest.mark.parametrize("seen", ["uncorrected.1 1", "lifetime.1 100"])
@pytest.mark.parametrize("reset", ["in persistence mode", "by a new driver"])
def test_an_ecc_fault_outlasts_the_drivers_count_until_a_reset(nvml, tmp_path, seen, reset):
    root = lay_out(tmp_path / "node", nvidia_cards() | {"sys/module/nvidia/": ""})
    script = (
        "import json, sys; from nodeagent.probes.gpu import *; "
        "from nodeagent.probes.gpu.drivers import read; host = Host(sys.argv[1]); "
        "table = dict(ignore=[], expect=0, offline_failed=False); "
        "got = read(host, table, on_the_bus(host), json.loads(sys.argv[2])); "
        "print(json.dumps([got.values['NODE_GPU_USABLE'], got.memo]))"
    )
    memo = {"ids": {}, "offline": []}

    def usable(scenario):
        nonlocal memo
        argv = [sys.executable, "-c", script, root, json.dumps(memo)]
        count, memo = json.loads(subprocess.check_output(argv, env=nvml(scenario), cwd=PROJECT))
        return count

    later = "lifetime.1 100" if "lifetime" in seen else ""
    assert usable("persistence 0") == 2
    assert usable(f"persistence 0 {seen}") == 1
    assert usable("init_error 9") == 0
    assert usable(f"persistence 0 {later}") == 1
    if reset == "by a new driver":
        (root / "sys/module/nvidia").rename(root / "sys/module/old")
        (root / "sys/module/nvidia").mkdir()
    else:
        assert usable(f"persistence 1 {later}") == 2
    assert usable(f"persistence 0 {later}") == 2


def test_amd(gpus):
    processor = {"sys/class/kfd/kfd/topology/nodes/0/properties": "simd_count 0\n"}
    found = gpus(tree=processor | amd_card(0x20, 1) | pci(0x21, "0x1002", "0x038000", driver=None))
    assert (summary(found), found["HAS_ROCM"], found["HAS_CUDA"]) == ([2, 1, False], True, False)
    assert (found["NODE_GPU_MODEL"], found["NODE_GPU_MEMORY_MB"]) == ("gfx90a", 65536)
    assert "it has no driver" in found.reason("gpu:drivers")
