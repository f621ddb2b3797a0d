"""The packages as files. tests/pool installs the .deb on a running node."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from nodeagent.cli import COMMANDS
from tests.pool.pool import build_package
from tests.support import PROJECT, eventually, fetch, free_port, require, tool

pytestmark = [pytest.mark.xdist_group("packaging"), pytest.mark.slow]


def output(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def rpm(tmp_path_factory):
    tool("rpmbuild")
    return build_package("rpm", tmp_path_factory.mktemp("rpm"))


@pytest.fixture(scope="module")
def payload(rpm, tmp_path_factory):
    root = tmp_path_factory.mktemp("payload")
    archive = subprocess.check_output([tool("rpm2cpio"), rpm])
    subprocess.run(
        [tool("cpio"), "--extract", "--make-directories"], input=archive, cwd=root, check=True
    )
    return root


def test_lintian_is_clean(tmp_path):
    lintian = [tool("lintian"), "--allow-root", "--fail-on", "error,warning"]
    assert output(*lintian, build_package("deb", tmp_path)) == ""


def test_rpmlint_is_clean(rpm):
    report = output(tool("rpmlint"), "--rpmlintrc", PROJECT / "packaging/rpm/rpmlintrc", rpm)
    assert " 0 errors, 0 warnings" in report


def test_the_rpms_payload_runs_under_python_3_9(payload):
    require(os.geteuid() == 0, "needs root, to put the payload in its place")
    python, port = (
        sys.executable if sys.version_info[:2] == (3, 9) else tool("python3.9"),
        free_port(),
    )
    (payload / "test.toml").write_text(f'[metrics]\nlisten = "127.0.0.1:{port}"')
    overlay = f"mount -t overlay -o lowerdir={payload}/usr/share:/usr/share overlay /usr/share"
    agent = [
        "unshare",
        "--mount",
        "sh",
        "-ec",
        f'{overlay}; exec "$@"',
        "-",
        python,
        "-IS",
        "usr/bin/nodeagent",
    ]
    assert (
        "CPU_ARCHSPEC"
        in json.loads(output(*agent, "probe", "--format=json", cwd=payload))["attributes"]
    )
    env = {**os.environ, "NODEAGENT_DIR": str(payload / "run")}
    with subprocess.Popen([*agent, "run", "--config=test.toml"], cwd=payload, env=env) as daemon:
        try:
            assert eventually(
                lambda: 'name="HAS_AVX2"' in fetch(f"http://127.0.0.1:{port}/metrics")
            )
        finally:
            daemon.terminate()


def test_the_manual_page_completions_and_licences(payload):
    share = payload / "usr/share"
    manual = output(tool("man"), "--local-file", share / "man/man1/nodeagent.1.gz")
    assert all(f"nodeagent {name}" in manual for name in COMMANDS)
    assert "nodeagent override NODE_IS_HEALTHY=false" in manual

    def completed(words):
        script = f'source "$0"; COMP_WORDS=(nodeagent {words}); COMP_CWORD={len(words.split())};'
        # The daemon's part, from a stand-in for the command.
        script += """nodeagent() { printf '{\n  "attributes": {\n    "Rack": 1\n  }\n}'; };"""
        script += "_shtab_nodeagent; echo ${COMPREPLY[@]}"
        return output("bash", "-c", script, share / "bash-completion/completions/nodeagent").split()

    assert completed("ex") == ["explain", "expire"]
    assert completed("explain HAS_CU") == ["HAS_CUDA"]
    assert completed("explain Ra") == ["Rack"]
    assert completed("probe gpu fi") == ["filesystem", "file"]
    assert completed("probe --root /et") == ["/etc"]
    licences = (share / "doc/nodeagent/vendored-licences.txt").read_text()
    assert all(len(text) > 500 for text in licences.split("=" * 79)[2::2])
    assert licences.count("=" * 79) == 2 * (PROJECT / "packaging/vendored.txt").read_text().count(
        "=="
    )


def test_completion_in_zsh(payload):
    script = """zmodload zsh/zpty; zpty shell zsh -f
        zpty -w shell "fpath=($1 \\$fpath); autoload compinit; compinit -u -D"
        zpty -w shell "nodeagent() { echo got:\\$* :end }"
        zpty -w shell $'nodeagent pro\\tgpu files\\t--for\\tsl\\t'
        zpty -r shell line '*got:probe*:end*'; zpty -d shell; print -r $line"""
    folder = payload / "usr/share/zsh/site-functions"
    typed = output("timeout", "60", tool("zsh"), "-fc", script, "zsh", folder)
    assert "got:probe gpu filesystem --format slurm :end" in typed


def test_a_wheel_works_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(PROJECT / "nodeagent", source / "nodeagent")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT / name, source)
    output(sys.executable, "-m", "venv", tmp_path / "venv")
    output(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    output(tmp_path / "venv/bin/pip", "install", *tmp_path.glob("*.whl"))
    (tmp_path / "a.toml").write_text("[attributes]\nRack = 1")
    shown = output(
        tmp_path / "venv/bin/nodeagent",
        "probe",
        "--format=classad",
        "--config=a.toml",
        cwd=tmp_path,
    )
    assert "Rack = 1\n" in shown
    assert "CPU_ARCHSPEC" in shown
