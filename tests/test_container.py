import os
import subprocess
from pathlib import Path

import pytest

from tests.fakes.nodes import lay_out
from tests.support import NODEAGENT, Probed, require

INSTALLED = {"usr/bin/apptainer": "#!"}
NO_NAMESPACES = {**INSTALLED, "proc/sys/user/max_user_namespaces": "0\n"}


def real_apptainer():
    prefix = os.environ.get("NODEAGENT_TEST_APPTAINER")
    if not prefix:
        pytest.skip("NODEAGENT_TEST_APPTAINER does not name the prefix of a real Apptainer")
    require(Path(prefix, "bin/apptainer").exists(), f"there is no Apptainer in {prefix}")
    return prefix


def test_with_no_user_namespaces_only_a_setuid_install_counts(captured, tmp_path):
    assert captured("container", INSTALLED)["SINGULARITY_PATH"] == "/usr/bin/apptainer"
    assert captured("container", NO_NAMESPACES) == {"HAS_SINGULARITY": False}
    starter = "usr/libexec/apptainer/bin/starter-suid"
    root = lay_out(tmp_path / "setuid", {**NO_NAMESPACES, starter: "#!"})
    (root / starter).chmod(0o4755)
    assert Probed("container", "--root", root)["HAS_SINGULARITY"] is True
    lay_out(root, {"etc/apptainer/apptainer.conf": "allow setuid = no\n"})
    assert Probed("container", "--root", root)["HAS_SINGULARITY"] is False


@pytest.mark.parametrize("status", [0, 255])
def test_a_version_string_is_no_proof_and_warnings_do_no_harm(public, config, status):
    script = f"""#!/bin/sh
        [ "$1" = --version ] && exec echo apptainer version 1.3.4-1.el9
        echo 'WARNING: uid 1234567890 has no passwd entry' >&2; exit {status}"""
    lay_out(public, {"apptainer": script})
    found = Probed("container", "--config", config(f'[container]\nsearch_path = "{public}"'))
    assert found["HAS_SINGULARITY"] is (status == 0)
    assert found.get("SINGULARITY_VERSION") == (None if status else "1.3.4")


def test_real_apptainer(public, config):
    settings = f'[container]\nsearch_path = "{real_apptainer()}/bin"\n'
    assert Probed("container", "--config", config(settings))["HAS_SINGULARITY"] is True

    settings += f'image = "{public}"'
    lay_out(public, dict.fromkeys(("srv/", "etc/", "tmp/", "dev/", "proc/"), ""))
    assert Probed("container", "--config", config(settings))["HAS_SINGULARITY"] is False
    needed = subprocess.check_output(["ldd", "/bin/true"], text=True).split()
    libraries = [word for word in needed if word.startswith("/")]
    subprocess.run(["cp", "-L", "--parents", "/bin/true", *libraries, public], check=True)
    assert Probed("container", "--config", config(settings))["HAS_SINGULARITY"] is True


@pytest.mark.parametrize(
    ("at_exec", "can_use"),
    [
        ("exit 0", True),
        ("echo 'INFO:    Converting SIF file to temporary sandbox...' >&2", False),
        ("touch $TMPDIR/left; exit 255", False),
    ],
)
def test_a_sif_image_has_to_run_without_being_unpacked(public, config, at_exec, can_use):
    script = f"""#!/bin/sh
        case "$*" in exec*.sif*) echo $TMPDIR > {public}/used; {at_exec};; esac"""
    lay_out(public, {"apptainer": script, "used": ""})
    (public / "used").chmod(0o666)
    settings = f'[container]\nsearch_path = "{public}"\ncheck_sif = true'
    found = Probed("container", "--config", config(settings))
    assert (found["HAS_SINGULARITY"], found["SINGULARITY_CAN_USE_SIF"]) == (True, can_use)
    assert not os.path.exists((public / "used").read_text().strip())


@pytest.mark.parametrize(("mode", "can_use"), [("666", True), ("600", False)])
def test_real_apptainer_needs_fuse_for_a_sif_image(public, config, monkeypatch, mode, can_use):
    prefix = real_apptainer()
    require(os.geteuid() == 0 and os.path.exists("/dev/fuse"), "needs root and FUSE")
    wrapper = f'#!/bin/sh\nPATH=$PATH:{prefix}/bin exec {prefix}/bin/apptainer "$@"'
    lay_out(public, {"apptainer": wrapper, "dev/": ""})
    own_device = f"""cd {public}; mount -t tmpfs tmpfs dev; mknod -m {mode} dev/fuse c 10 229
        mount --bind dev/fuse /dev/fuse; exec "$@" """
    in_a_namespace = ["unshare", "--mount", "sh", "-ec", own_device, "-", *NODEAGENT]
    monkeypatch.setattr("tests.support.NODEAGENT", in_a_namespace)
    settings = config(f'[container]\nsearch_path = "{public}"\ncheck_sif = true')
    assert Probed("container", "--config", settings)["SINGULARITY_CAN_USE_SIF"] is can_use
