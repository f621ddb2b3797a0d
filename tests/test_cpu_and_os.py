import json
import subprocess

import pytest

from nodeagent.config.load import load
from nodeagent.probes import cpu, os_release
from nodeagent.system.host import Host
from tests.fakes.nodes import V1, V2, V3, V4, cpus, lay_out
from tests.support import Probed, corpus, tool


def target_of(probe, config):
    return probe.target(probe.table(load(config(""))), "")


def read(probe, root, config):
    return probe.read(Host(str(root)), target_of(probe, config), None).values


@pytest.mark.parametrize(
    ("flags", "level"), [(V1, 1), (V2, 2), (V3, 3), (V4, 4), (V4.replace(" fma", ""), 2)]
)
def test_level_needs_every_flag_of_every_level_below(captured, flags, level):
    assert captured("cpu", cpus(flags))["CPU_X86_64_LEVEL"] == level


def test_a_flag_counts_only_if_every_processor_has_it(captured):
    found = captured("cpu", cpus(V4, V3, V4))
    assert (found["HAS_AVX2"], found["HAS_AVX512F"]) == (True, False)
    assert "HAS_AVX512BW" not in found


def test_flags_setting_extends_the_list(captured):
    found = captured("cpu", cpus(f"{V3} sha_ni rdseed"), '[cpu]\nflags = ["SHA_NI", "ept", "avx2"]')
    assert found["HAS_SHA_NI"] is True
    assert found.keys().isdisjoint(("HAS_RDSEED", "HAS_EPT"))


def test_arm(captured):
    tree = {"proc/cpuinfo": "Features\t: fp asimd aes sve\n", "proc/sys/kernel/arch": "aarch64"}
    flags = {"HAS_AVX": False, "HAS_AVX2": False, "HAS_AVX512F": False}
    assert captured("cpu", tree) == {**flags, "HAS_AES": True, "HAS_SVE": True}


def test_py_cpuinfo_names_a_live_processor_that_the_kernel_does_not(tmp_path, config):
    import cpuinfo

    host = Host(str(lay_out(tmp_path, {"proc/cpuinfo": "Features\t: fp\n"})))
    host.live = True
    reading = cpu.PROBE.read(host, target_of(cpu.PROBE, config), None)
    assert reading.values["OSGVO_CPU_MODEL"] == cpuinfo.get_cpu_info().get("brand_raw")


def test_no_cpuinfo_claims_nothing(captured):
    assert captured("cpu", {}) == {}


def test_archspec_names_the_live_node(config):
    import archspec.cpu

    assert Probed("cpu", "--config", config(""))["CPU_ARCHSPEC"] == archspec.cpu.host().name


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('ID="rocky"\nVERSION_ID="9.4"\n', "RHEL 9"),
        ("\ufeffID=ubuntu\r\nVERSION_ID='24.04'\r\n", "UBUNTU 24"),
        (
            'ID="amzn"\nID_LIKE="rhel"\nVERSION_ID="2023"\nPLATFORM_ID="platform:al2023"',
            "AMZN 2023",
        ),
        ('ID=rebuild\nPLATFORM_ID="platform:el10"\nVERSION_ID=10.0', "RHEL 10"),
        ("ID=arch\n#VERSION_ID=3", "ARCH 0"),
    ],
)
def test_os_names(captured, text, expected):
    found = captured(
        "os", {"etc/os-release": text, "proc/sys/kernel/osrelease": "5.14.0-427.el9\n"}
    )
    assert found["OSGVO_OS_STRING"] == found["OSG_OS_STRING"] == expected
    assert [found["OSGVO_OS_NAME"], found["OSGVO_OS_VERSION"]] == expected.split()
    assert (found["OSGVO_OS_KERNEL"], found["OSG_HOST_KERNEL_VERSION"]) == ("5.14.0-427.el9", 51400)


@pytest.mark.parametrize("link", ["/usr/lib/os-release", "../../../../../../../usr/lib/os-release"])
def test_a_link_does_not_lead_out_of_the_root(captured, link):
    tree = {"etc/os-release": f"-> {link}", "usr/lib/os-release": "ID=inside"}
    assert captured("os", tree)["OSG_OS_NAME"] == "INSIDE"


def test_virtualization_is_what_systemd_says(config, captured):
    said = subprocess.run([tool("systemd-detect-virt")], capture_output=True, text=True).stdout
    settings = "[os]\ncheck_virtualization = true"
    assert Probed("os", "--config", config(settings))["VIRTUALIZATION_TECHNOLOGY"] == said.strip()
    assert "VIRTUALIZATION_TECHNOLOGY" not in captured("os", {}, settings)


def test_corpus_of_processors(tmp_path, config):
    for name, want in json.loads(corpus("cpuinfo.json").read_text()).items():
        tree = {
            "proc/cpuinfo": corpus(f"cpuinfo/{name}").read_text(),
            "proc/sys/kernel/arch": want["arch"],
        }
        found = read(cpu.PROBE, lay_out(tmp_path, tree), config)
        names = ("HAS_AVX", "HAS_AVX2", "HAS_AVX512F", "CPU_X86_64_LEVEL", "OSGVO_CPU_MODEL")
        keys = ("avx", "avx2", "avx512f", "x86_64_level", "model")
        assert [found.get(each) for each in names] == [want[key] for key in keys], name


def test_corpus_of_systems(tmp_path, config):
    for name, want in json.loads(corpus("os-release.json").read_text()).items():
        root = lay_out(tmp_path, {"etc/os-release": corpus(f"os-release/{name}").read_text()})
        assert read(os_release.PROBE, root, config)["OSGVO_OS_STRING"] == want, name
