"""Sites' scripts under STARTD_CRON and under the agent, and the move from one to the other."""

from tests.fakes.cron_scripts import HABITS, Habit
from tests.pool.pool import DIRECT, QUICK
from tests.support import eventually

IN_EXECUTE = Habit(
    """file=$(condor_config_val EXECUTE)/.health
    if touch $file && rm $file; then echo WRITABLE = True; else echo WRITABLE = False; fi
    echo "RunsAs = \\"$(id -un)\\""
    """,
    {"WRITABLE": True, "RunsAs": "condor"},
)
UNPARSABLE = Habit(
    "echo 'Fine = Cpus > 1'; echo 'Torn = (Cpus >'", {}, ("Fine", "Torn"), "", {}, True
)
ALL = {**HABITS, "owned": IN_EXECUTE, "unparsable": UNPARSABLE}
NAMES = [*(name for habit in ALL.values() for name in habit.ad), "Early", "Fine", "Torn"]


def cron_config():
    lines = [f"STARTD_CRON_JOBLIST = {' '.join(ALL)}"]
    for name, habit in ALL.items():
        env = ";".join(f"{key}={value}" for key, value in habit.env.items())
        knobs = {"EXECUTABLE": f"/opt/{name}", "PERIOD": "1h", "PREFIX": habit.prefix, "ENV": env}
        lines += (f"STARTD_CRON_{name}_{knob} = {value}" for knob, value in knobs.items())
    return "\n".join(lines) + "\n"


def live_ad(pool):
    query = f"condor_status {DIRECT} -constraint PartitionableSlot -af:nV {' '.join(NAMES)}"
    return dict(zip(NAMES, map(str.strip, pool.sh(query).split("\n"))))


def test_a_site_moves_its_scripts_from_startd_cron_to_the_agent(fresh, pool):
    for name, habit in ALL.items():
        pool.write(f"/opt/{name}", f"#!/bin/sh\n{habit.script}\n", "755")
    pool.sh("chown condor: /opt/owned; chmod 700 /opt/owned")
    pool.configure_condor(cron_config())

    def missing():
        return {name for name, value in live_ad(pool).items() if value == "undefined"}

    eventually(lambda: missing() == {"Early", "Torn"}, pause=0.5)
    under_cron = live_ad(pool)

    tables = {
        name: habit.table(name, f"/opt/{name}", "condor" * (name == "owned"))
        for name, habit in ALL.items()
    }
    config = "".join(tables.values())
    draft = config.replace(tables["discovery"], "").replace('"long"', '"short"')
    pool.write("/etc/nodeagent/conf.d/test.toml", draft)

    def assert_differences(user=None):
        diff = pool.sh("nodeagent apply --dry-run", user=user).split("\n")
        assert {'-SITE_Queue = "long"', '+SITE_Queue = "short"'} <= set(diff)
        assert diff[-1].endswith(
            "job: CVMFS_atlas_cern_ch, CVMFS_cms_cern_ch, LastUpdate, SITE_LastUpdate"
        )
        return [line.split()[0] for line in diff[2:] if line.startswith("-")]

    assert assert_differences() == ["-SITE_Queue"]
    assert assert_differences("alice") == ["-RunsAs", "-SITE_Queue", "-WRITABLE"]
    pool.sh("systemctl start nodeagent")
    pool.await_complaint("SITE_Queue is overridden by a STARTD_CRON job")
    assert assert_differences() == ["-SITE_Queue"]

    pool.configure_condor("")
    pool.start_agent(QUICK.replace('"1s"', '"3s"', 1) + config)
    pool.expect("isUndefined(LastUpdate) && CVMFS_cms_cern_ch")
    assert live_ad(pool) == under_cron
    assert pool.sh("nodeagent apply --dry-run") == "the live ad would not change"

    pool.write("/opt/discovery", "#!/bin/sh\necho CVMFS_cms_cern_ch = True\n", "755")
    pool.expect("isUndefined(CVMFS_atlas_cern_ch) && CVMFS_cms_cern_ch")
    pool.write("/opt/discovery", "#!/bin/sh\nkill -SEGV $$\n", "755")
    pool.expect("CVMFS_cms_cern_ch", "undefined")
