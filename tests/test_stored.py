"""What release 0.1.0 wrote, or took as its config, opens whole."""

import json
import subprocess
import time
from binascii import crc32

import pytest

from nodeagent import outputs
from nodeagent.advert import overrides, state
from nodeagent.config import sources
from nodeagent.config.load import load
from nodeagent.model import Reading
from nodeagent.outputs import prometheus, slurm
from nodeagent.settings import duration
from nodeagent.system.files import Places, boot_id
from tests.support import PROJECT, Probed, nodeagent

STORED = PROJECT / "tests/stored/0.1.0"
OLD_STATE = json.loads((STORED / "state.json").read_text())["state"]


def state_of_this_boot(**changes):
    body = json.dumps({**OLD_STATE, "boot": boot_id(), **changes}).encode()
    return b'{"format":1,"crc32":"%08x","state":%s}\n' % (crc32(body), body)


def test_config():
    path = str(STORED / "nodeagent.toml")
    config = load(path)

    def assert_has(loaded, written):
        for key, value in written.items():
            if key in loaded.get("entries", ()):
                assert_has(loaded["entries"][key], value)
            else:
                expected = duration(value) if isinstance(loaded[key], float) else value
                assert loaded[key] in (expected, {"expression": expected}), key

    for name, table in sources.parse(path, sources.read(path)).items():
        assert_has(config[name], table)
    assert config["loaded"]["digest"] == OLD_STATE["config_digest"]  # or an upgrade ends all holds


def test_state(monkeypatch):
    monkeypatch.setattr("nodeagent.system.files.boot_id", lambda: OLD_STATE["boot"])
    new = state.decode((STORED / "state.json").read_bytes())
    assert state.decode(state.encode(new)) == new
    reshaped = {"history", "readings", "policy", "publishing", "lasting", "outputs"}
    for name in OLD_STATE.keys() - reshaped:
        assert getattr(new, name) == OLD_STATE[name], name
    assert {n: [list(c.values()) for c in cs] for n, cs in new.history.items()} == (
        OLD_STATE["history"]
    )
    for key, reading in OLD_STATE["readings"].items():
        samples = [list(sample.values()) for sample in new.readings[key].samples]
        assert new.readings[key]._replace(samples=samples) == Reading(**reading)
    assert all(
        new.outputs[name].items() >= each.items() for name, each in OLD_STATE["outputs"].items()
    )
    advert, lost, waiting = OLD_STATE["policy"][:3]
    assert (new.policy.advert, new.policy.lost) == (advert, lost)
    assert new.policy.waiting["HAS_APP"] == {"since": waiting["HAS_APP"][0], "value": True}
    assert outputs.destinations(new)[1].settings["node"] == "wn001"
    assert list(new.publishing) == ["htcondor", "slurm", "textfile"]
    assert b'nodeagent_gpu_usable{gpu="0000:41:00.0"} 0.0' in prometheus.render(new)
    assert state.expired(new).advert.keys() >= {"Rack", "HAS_AVX2", "NODE_GPU_OFFLINE"}


@pytest.mark.parametrize("command", ["withdraw", "expire"])
def test_its_claims_can_be_taken_back(tmp_path, config, command):
    textfile = tmp_path / "agent.prom"
    publishing = {**OLD_STATE["publishing"], "metrics": {"listen": "", "textfile": str(textfile)}}
    (tmp_path / "state.json").write_bytes(state_of_this_boot(alive=-1000, publishing=publishing))
    for claims in (tmp_path / "startd.conf", textfile):
        claims.write_text("HAS_GCC = True\n")
    done = nodeagent(command, "--config", config(""), env={"NODEAGENT_DIR": str(tmp_path)})
    assert done.returncode == 0, done.stderr
    left = [*tmp_path.glob("startd.conf"), *tmp_path.glob("*.prom")]
    assert len(left) == {"withdraw": 0, "expire": 2}[command]
    assert not any("HAS_GCC" in file.read_text() for file in left)


def test_the_daemon_goes_on_from_its_state(daemon, public):
    (public / "run").mkdir()
    old = state_of_this_boot(alive=time.monotonic(), publishing={})
    (public / "run/state.json").write_bytes(old)
    daemon.configure('[attributes]\nRack = "C7"')
    changes = daemon.start().state["history"]["Rack"]
    assert [change["new"] for change in changes] == ["B12", "C7"]


def test_overrides(monkeypatch):
    stored = json.loads((STORED / "overrides.json").read_text())
    monkeypatch.setattr(time, "time", lambda: stored["overrides"]["HAS_TOOL"]["until"] - 600)
    monkeypatch.setattr("nodeagent.system.files.boot_id", lambda: "a later boot")
    loaded = overrides.load(Places(str(STORED), str(STORED), private=True))
    assert {name: (each["value"], each["reason"]) for name, each in loaded.items()} == {
        "HAS_TOOL": (False, "licence server move"),
        "GCC_PATH": (None, "not for jobs"),
    }
    assert loaded["HAS_TOOL"]["seconds"] == 600


def test_slurm_features():
    assert slurm.read_record(str(STORED / "slurm.json"))["added"] == ["app", "avx2"]


def test_capture(tmp_path):
    subprocess.run(["tar", "xf", STORED / "capture.tar.gz"], cwd=tmp_path, check=True)
    expected = json.loads((tmp_path / "node/expected.json").read_text())
    assert Probed("--root", tmp_path / "node") == expected
