"""Rules, and what `check-config`, `status`, `explain` and `doctor` say of health."""

import json

import pytest

from nodeagent import __version__
from nodeagent.config import sources
from nodeagent.config.load import load
from nodeagent.htcondor import slips
from tests.support import QUIET, Probed, eventually, nodeagent

FIXED = """
[attributes]
Yes = true
No = false
Word = "false"
One = 1
Limit = 64
Version = "12.10"
[expressions]
Both = "Yes && No"
Twice = "Limit * 2"
"""
NO_HTCONDOR = {"PATH": "/nowhere"}


@pytest.fixture
def judged(captured):
    return lambda settings: captured("", {}, FIXED + settings)


@pytest.fixture
def check(config):
    def run(text, *options):
        done = nodeagent("check-config", "--config", config(text), *options, env=NO_HTCONDOR)
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        ("yes", "OK"),
        ("Yes || HAS_GCC", "OK"),
        ("Twice == 128 && !No", "OK"),
        ('versionGE(Version, "12.9")', "OK"),
        ("MEMLOCK_KB =?= undefined", "OK"),
        ("No", "No is false (set under [attributes])"),
        ("Word", 'Word is "false"'),
        ("One", "One is 1"),
        ("Both", "Both is false"),
        ("Limit >= 1048576", "Limit >= 1048576 is false (Limit is 64)"),
        ("!(MEMLOCK_KB > 1)", "is undefined (MEMLOCK_KB is undefined (no batch daemon"),
        ("Word > 1", "Word > 1 is error"),
    ],
)
def test_only_true_is_true(judged, rule, status):
    found = judged(f"[health]\nrequire = ['{rule}']")
    assert found["NODE_IS_HEALTHY"] is (status == "OK")
    assert status in found["NODE_STATUS"]


def test_a_probes_bare_number_or_string_keeps_its_meaning(config):
    loaded = load(config('[health]\nrequire = ["NODE_GPU_USABLE", "gcc_path", "HAS_GCC"]'))
    assert loaded["health"]["require"] == ["NODE_GPU_USABLE != 0", 'gcc_path != ""', "HAS_GCC"]


def test_named_rules_add_up_over_files(judged, tmp_path):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/gpu.toml").write_text(
        '[health.gpu]\nwhen = "NODE_GPU_COUNT > 0"\nrequire = "HAS_CUDA"\n'
        '[health.mpi]\nwhen = "IS_MPI_NODE"\nrequire = "HAS_SOLVER"\n'
        '[health.soft]\nseverity = "Warning"\nrequire = "No"\n'
    )
    found = judged('[health.base]\nrequire = "Yes"')
    assert (found["NODE_IS_HEALTHY"], found["NODE_STATUS"]) == (True, "OK")
    assert found["NODE_WARNINGS"].startswith("No is false")
    found = judged('[health.base]\nwhen = "Yes"\nrequire = "Limit > 64"')
    assert found["NODE_STATUS"] == "Limit > 64 is false (Limit is 64)"
    assert "NODE_IS_HEALTHY" not in Probed("attributes", "--config", tmp_path / "nodeagent.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[health]\nrequire = "HAS_GCC and HAS_R"', "write `&&`"),
        ('[health]\nrequire = "MEMLOCK_KB / 2 > 1"', "cannot use `/`"),
        ('[health]\nrequire = "HAS_CUDDA || HAS_ROCM"', "did you mean HAS_CUDA"),
        ('[health]\nrequire = "TotalCpus > 1"', "nothing sets TotalCpus"),
        ('[health]\nrequire = "!NODE_IS_HEALTHY"', "cannot depend on itself"),
        ('[health.a]\nwhen = "NODE_GPU_CONT > 0"\nrequire = "HAS_CUDA"', "NODE_GPU_COUNT"),
        ('[health.a]\nwhen = "NODE_GPU_COUNT"\nrequire = "HAS_CUDA"', "NODE_GPU_COUNT != 0"),
        ('[health.a]\nwhen = "HAS_CUDA"', "expected require"),
        ('[health.a]\nrequire = "HAS_R"\nseverity = "high"', '"critical" or "warning"'),
        ('[expressions]\nBig = "Memory > 1"\n[health]\nrequire = "Big"', "does not set Memory"),
        ('[expressions]\nBad = "(Memory > 1"', "expected a ClassAd expression"),
        ('[filesystem]\npath = "/"', "as in [filesystem.NAME]"),
        ('[filesystem.a]\npath = "/"\nmin_free = 20', "with its unit"),
        ("[filesystem.a]\nwritable = true", "expected a path"),
        ('[filesystem.a]\npath = "/"\n[file.A]\npath = "/"', "already set by filesystem.a"),
        ('[uptime]\nwhen = "UPTIME_OK"', "cannot depend on itself"),
        ('[endpoint.a]\nurl = "squid:3128"', "a URL such as"),
        ("[filesystems.a]", "did you mean filesystem"),
        ('[site_probe.a]\ncommand = ["/a"]\nprovides = "NODE_IS_HEALTHY"\n[clock]', "already set"),
    ],
)
def test_mistakes(check, text, message):
    done = check(text)
    assert done.returncode == 2
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_every_error_is_reported(check, tmp_path):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/a.toml").write_text('[gpu]\nexpect = "two"\n[health]\nrequire = "HAS_Q9"')
    done = check('[agent]\ninterval = "soon"\ntimeot = 1\n[nonsense]', "--format", "json")
    keys = [error.split(": ")[1] for error in json.loads(done.stdout)["errors"]]
    assert keys == ["agent.interval", "agent.timeot", "nonsense", "gpu.expect", "health.require"]
    assert len(done.stderr.splitlines()) == 5


@pytest.mark.parametrize(
    "text",
    [
        '[agent]\nprobe_user = "nosuchuser"',
        '[filesystem.a]\npath = "/"\nuser = "nosuchuser"',
        '[health]\nrequire = "HAS_CVMFS_oasis_opensciencegrid_or"',
        "[expressions]\nA = 'regexp(\"a\", TARGET.Owner)'",
    ],
)
def test_what_cannot_be_checked_is_said_and_fails_only_when_strict(check, text):
    done = check(text)
    assert (done.returncode, "unchecked" in done.stdout) == (0, True)
    assert check(text, "--strict").returncode == 2


def test_a_misspelt_repository_is_held_against_the_nodes_own(check, public, mount):
    mount(public / "oasis.opensciencegrid.org")
    text = f'[cvmfs]\nbase = "{public}"\n[health]\nrequire = "HAS_CVMFS_oasis_opensciencegrid_or'
    assert check(f'{text}g"', "--strict").returncode == 0
    assert "did you mean HAS_CVMFS_oasis_opensciencegrid_org" in check(f'{text}"').stderr


@pytest.mark.parametrize(
    "text", ["a &&", "(a", "a)", "a b", "a = 1", '"a', "a && || b", "f(a > )", "&& a", "{1, 2"]
)
def test_slips(text):
    assert slips.first_in(text)


@pytest.mark.parametrize(
    "text",
    ["time()", "[a = 1; b = 2].a", "a ?: -1", "a isnt b", '{}[0] ? "(" : 1e-3', "'a b'", "a >> +2"],
)
def test_no_slips(text):
    assert not slips.first_in(text)


def test_print_gives_a_config_that_means_the_same(check, tmp_path):
    (tmp_path / "conf.d").mkdir()
    drop_in = tmp_path / "conf.d/a.toml"
    drop_in.write_text('[Agent]\nInterval = "2m"\n[cvmfs]\ncanary = { "b.org" = "y" }\n[gate]')
    text = '[agent]\ninterval = "1m"\n[cvmfs.canary]\n"a.org" = "x"\n[file.f]\npath = "/"\n' + FIXED
    printed = check(text, "--print").stdout
    assert f'interval = "2m"  # {drop_in}\n' in printed
    digest = load(str(tmp_path / "nodeagent.toml"))["loaded"]["fingerprint"]
    drop_in.unlink()
    assert load(str(tmp_path / "nodeagent.toml"))["loaded"]["fingerprint"] != digest
    assert sources.parse("", printed)["cvmfs"]["canary"] == {"a.org": "x", "b.org": "y"}
    (tmp_path / "nodeagent.toml").write_text(printed)
    assert load(str(tmp_path / "nodeagent.toml"))["loaded"]["fingerprint"] == digest


@pytest.mark.slow
def test_a_bad_night_as_the_commands_tell_it(daemon, public):
    (flag := public / "flag").touch()
    daemon.configure(f'{QUIET}[agent]\nrestore_after = "1h"\n[file.flag]\npath = "{flag}"')
    daemon.start()
    assert daemon.state["advert"]["NODEAGENT_VERSION"] == __version__
    sound = daemon.command("status")
    assert (sound.returncode, len(sound.stdout.splitlines())) == (0, 3)
    assert "FLAG_OK" in daemon.command("status", "--all").stdout

    flag.unlink()
    daemon.expect("NODE_IS_HEALTHY", False)
    assert "FLAG_OK is false (nothing that" in daemon.command("status").stdout.splitlines()[0]
    assert (doctor := daemon.command("doctor")).returncode == 1
    assert "check what should write" in doctor.stdout

    flag.touch()
    eventually(lambda: "NODE_IS_HEALTHY" in daemon.state["held"])
    assert "is only held until" in daemon.command("status").stdout.splitlines()[0]
    assert "only being held; becomes true at" in daemon.command("explain", "node_is_healthy").stdout
    assert (doctor := daemon.command("doctor")).returncode == 1
    assert "it has recovered" in doctor.stdout

    last_loss = daemon.state["last_loss"]
    daemon.command("override", "FLAG_OK=true", "--for", "1h", "--reason", "it is back")
    daemon.expect("NODEAGENT_OVERRIDES", "FLAG_OK = true (it is back)")
    assert daemon.command("status").stdout.splitlines()[0].endswith("1 overridden")
    assert daemon.state["last_loss"] == last_loss


def test_a_rule_that_only_an_earlier_release_took_stops_nothing_at_an_upgrade(daemon):
    daemon.configure(f'{QUIET}[expressions]\nBig = "Memory > 1"\n[health]\nrequire = "Big"')
    assert daemon.start().state["advert"]["NODE_IS_HEALTHY"] is True
    assert "cannot evaluate Big" in daemon.command("status").stdout


def test_a_typo_in_a_checks_user_closes_no_node(daemon):
    daemon.configure(f'{QUIET}[filesystem.a]\npath = "/"')
    daemon.start()
    daemon.configure(f'{QUIET}[filesystem.a]\npath = "/"\nuser = "Condor"')
    daemon.command("reload")
    eventually(lambda: "filesystem.a.user: there is no user" in daemon.state["config_error"])
    assert daemon.state["advert"]["NODE_IS_HEALTHY"] is True


def test_a_sites_own_node_warnings_stands(judged):
    found = judged('NODE_WARNINGS = "Yes"\n[health]\nrequire = "No"\nseverity = "warning"')
    assert (found["NODE_IS_HEALTHY"], found["NODE_WARNINGS"]) == (True, {"expression": "Yes"})
