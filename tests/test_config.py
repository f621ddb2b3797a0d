import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeagent.config.load import load
from nodeagent.config.schema import TABLES
from nodeagent.model import BadInput
from nodeagent.settings import duration
from tests.fakes.nodes import lay_out
from tests.support import nodeagent

CLEAN = '[agent]\nrestore_after = "90s"\n[software.app]\npath = "/opt/app"\n'


def settings_of(path):
    return {name: table for name, table in load(path).items() if name != "loaded"}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        '[ Agent ]\n\tRestore-After=" 1 min 30 S "\n[SOFTWARE.app]\nPath = ["/opt/app/"]',
        "agent.restore_after = 90\nsoftware = {app = {path = '/opt/app'}}",
    ],
)
def test_files_as_people_save_them(config, text):
    assert settings_of(config(text)) == settings_of(config(CLEAN))


@pytest.mark.parametrize(
    "bad", ["", "-5s", "5 parsecs", "1m 30", "2y", "400d", "1,5m", True, -1, float("nan"), []]
)
def test_bad_durations(bad):
    with pytest.raises(ValueError, match="a duration"):
        duration(bad)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[agent]\nintervall = "5m"', "agent.intervall: unknown setting; did you mean interval?"),
        ("[cvfms]", "cvfms: unknown table; did you mean cvmfs?"),
        ('listen = ""', "it belongs under [metrics]"),
        ('[agent]\ninterval = "soon"', 'agent.interval: expected a duration such as "30s"'),
        ('[agent]\ninterval = "1ms"', "at least"),
        ("[gpu]\nenabled = True", "true and false are lower case"),
        ('[gpu]\nenabled = "yes"', 'expected true or false, without quotes; found "yes"'),
        ("[attributes]\nRack = “B12”", "straight quotes"),
        ("[attributes]\nRack =\xa01", "no-break space"),
        ("[attributes]\nWhen = 2027-01-01", "a date or a dotted name needs quotes"),
        ("[attributes]\na-b = 1", "letters, digits and underscores"),
        ("[attributes]\nRack = 1\nRACK = 2", "the same name as Rack"),
        ("[attributes]\nHAS_X = 1\n[software.x]\npath = '/x'", "already set by software.x"),
        ("[attributes]\nNODE_GPU_OFFLINE = []", "already set by gpu"),
        ("[attributes]\nNODE_STATUS = 1\n[health]\nrequire = []", "already set by health"),
        ('[software.x]\npath = "opt/x"', "software.x.path: expected an absolute path"),
        ("[software.x]", "one of command, path and module"),
        ('[software.x]\ncommand = "x --version"', "with no arguments"),
        ('[software.condor]\npath = "/x"', "CONDOR_VERSION is HTCondor's own"),
        ('[site_probe.x]\ncommand = "/bin/x"', "a list that starts with an absolute path"),
        ('[site_probe.x]\ncommand = ["/x"]\nprovides = ["START"]', "START is HTCondor's own"),
        ('[cvmfs]\nrepos = ["a.org", "A.org"]', "already set"),
        ('[cvmfs]\nrepos = "a.org,b.org"', "a repository name"),
        ('[cvmfs.canary]\na.org = "x"', "with the name in quotes"),
        ('[health]\nrequire = ["HAS_GCX"]', "did you mean HAS_GCC?"),
        ('[metrics]\nlisten = "10618"', "ADDRESS:PORT"),
        ('[expressions]\nX = "$$(Y)"', "cannot hold $$"),
        (CLEAN.encode("utf-16"), "save the file as UTF-8"),
        pytest.param("#" * 2**21, "larger than the limit", id="large"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("[agent]\ninterval = 0x" + "f" * 5000, "agent.interval: expected", id="hex"),
        pytest.param("[agent]\ninterval = " + "9" * 5000, "digits", id="digits"),
    ],
)
def test_errors_name_the_file_and_the_cause_and_publish_nothing(config, tmp_path, text, message):
    path = config(text)
    done = nodeagent("apply", "--config", path, env={"NODEAGENT_DIR": str(tmp_path / "run")})
    assert done.returncode == 2
    assert done.stderr.startswith(f"nodeagent: {path}: ")
    assert message in done.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "name",
    [
        "LOG",
        "memory",
        "Start",
        "USER_JOB_WRAPPER",
        "GPUs_Capability",
        "if",
        "my",
        "Cpus",
        "StartJobs",
        "SLOT1_Rack",
        "STARTD_CRON_A_ARGS",
        "Healthy",
        "NODEAGENT_DIGEST",
    ],
)
def test_reserved_names(config, name):
    with pytest.raises(BadInput, match="HTCondor's own"):
        load(config(f"[attributes]\n{name} = true"))


@pytest.mark.parametrize("start", ["[attributes]\na", "[agent]\ninterval"])
def test_a_key_with_thousands_of_dots(config, start):
    """Newer TOML parsers refuse it themselves."""
    with pytest.raises(BadInput, match=r"nested too deeply|(attributes\.a|interval): expected"):
        load(config(start + ".a" * 3000 + " = 1"))


def test_a_name_that_the_site_declares_wins_over_a_built_in_one(captured, config):
    tree = {
        "usr/bin/gcc": "#!",
        "usr/bin/mpirun": "#!",
        "usr/bin/apptainer": "#!",
        "cvmfs/x.org/f": "x",
    }
    tree["etc/cvmfs/default.local"] = "CVMFS_REPOSITORIES=x.org"
    text = "[attributes]\nhas_gcc = false\nMpi_Ready = 0\nHAS_CVMFS_X_ORG = 'no'\n"
    text += "[software.singularity]\npath = '/absent'"
    found = {name.upper(): value for name, value in captured("", tree, text).items()}
    names = ("HAS_GCC", "MPI_READY", "HAS_CVMFS_X_ORG", "HAS_SINGULARITY", "SINGULARITY_PATH")
    assert [repr(found.get(name)) for name in names] == ["False", "0", "'no'", "False", "None"]
    assert len(found) == len(captured("", tree, text))  # no name is there in two spellings
    shown = nodeagent("check-config", "--config", config(text)).stdout
    assert "has_gcc takes the place of the one from software" in shown


@pytest.mark.parametrize("name", ["ALLOW_WRITE", "deny_read", "IP_ADDRESS", "NAMED_CHROOT"])
def test_a_knob_that_an_earlier_release_took_is_left_out_and_named(config, name):
    path = config(f"[attributes]\n{name} = 1\nFoo = 2")
    done = nodeagent("probe", "attributes", "--format", "classad", "--config", path)
    assert (done.stdout, f"{name} is not published" in done.stderr) == ("Foo = 2\n", True)
    assert "will not be published" in nodeagent("check-config", "--config", path).stdout


def test_drop_ins_apply_in_order_and_errors_name_the_right_file(config, tmp_path):
    main = config(CLEAN + '[attributes]\nRack = "A"\n[software]\ntimeout = 7')
    drop_ins = {
        "conf.d/20.toml": '[attributes]\nRACK = "C"\n[software.APP]\ninterval = 9',
        "conf.d/10.toml": '[attributes]\nRack = "B"',
        "conf.d/30.toml.rpmsave": "broken",
    }
    lay_out(tmp_path, drop_ins)
    loaded = load(main)
    assert loaded["attributes"] == {"RACK": "C"}
    assert loaded["software"]["entries"] == {"APP": {"path": ["/opt/app"], "interval": 9}}
    assert [loaded[probe]["timeout"] for probe in ("software", "cvmfs", "gpu")] == [7, 30, 60]
    lay_out(tmp_path, {"conf.d/15.toml": "[attributes]\nLOG = 1"})
    with pytest.raises(BadInput, match=r"15\.toml: attributes\.LOG"):
        load(main)


def test_a_missing_file_is_an_error_only_if_it_was_named(tmp_path):
    assert nodeagent("check-config", "--config", tmp_path / "none").returncode == 2
    assert nodeagent("probe", "--root", tmp_path).returncode == 0


def test_check_config_points_out_what_will_not_work(config):
    text = "[software.x]\npath = '/opt/my app'\n[attributes]\nDir1 = 'C:\\'"
    done = nodeagent("check-config", "--config", config(text))
    assert done.returncode == 0
    assert "software.x: a path with a space" in done.stdout
    assert "attributes.Dir1: will not be published" in done.stdout


KEYS = [
    (title, key)
    for name, table in TABLES.items()
    for title, keys in ((name, table.settings), (f"{name}.x", table.entry_settings))
    for key in keys
]
VALUES = [
    '""',
    '"/"',
    '"x"',
    '"\\u0000"',
    "0",
    "-1",
    "1e400",
    "nan",
    "true",
    "[]",
    "[[1]]",
    '[""]',
    "{}",
    "{a = 1}",
    "1979-05-27",
    "9" * 5000,
]


@given(st.sampled_from(KEYS), st.sampled_from(VALUES))
def test_any_value_for_any_key_loads_or_is_bad_input(config, key, value):
    path = config(f"[{key[0]}]\n{key[1]} = {value}")
    try:
        assert load(path)["loaded"]["files"] == [str(path)]
    except BadInput as error:
        assert str(error).startswith(str(path))
