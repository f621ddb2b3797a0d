"""The fault suite. A job runs throughout, and the advert comes true again with no one's help."""

import re
import time

import pytest

from tests.pool.busy import SERVER_DOWN, SLOTS, jobs_lost, mount_with_a_server
from tests.pool.pool import DIRECT, FRAGMENT, HAS_OASIS, INCLUDE, OASIS, QUICK
from tests.support import eventually

APP = QUICK + '[software.app]\npath = "/opt/app"\n'
UNCONFIRMED = 'nodeagent_advert_confirmed{scheduler="htcondor"} 0.0'
FAST_CVMFS = "[cvmfs]\ninterval = 0.1\ntimeout = 3\n"


@pytest.fixture
def app(pool):
    pool.sh("touch /opt/app")
    pool.start_agent(APP)
    pool.expect("HAS_APP")
    return pool


@pytest.mark.parametrize(
    "fault", [f"systemctl kill -s KILL fuse-{OASIS}", f"umount -l /cvmfs/{OASIS}"]
)
def test_a_dead_or_unmounted_repository_goes_by_event(pool, fault):
    pool.mount()
    pool.start_agent(
        '[agent]\nrestore_after = 1\n[htcondor]\nmin_reconfig_gap = 0\n[cvmfs]\ninterval = "1d"'
    )
    # Something holds the mount, so that unmounting does not end the client.
    pool.sh(f"systemd-run -q --collect -u fuse-user --working-directory /cvmfs/{OASIS} sleep 999")
    pool.expect(HAS_OASIS)
    pool.sh(fault)
    pool.expect(HAS_OASIS, "false")
    pool.remount()
    pool.expect(HAS_OASIS)


def test_a_mount_that_never_answers(pool):
    pool.mount()
    pool.mount("other.example.org")
    tool = f'[software.tool]\ncommand = "/cvmfs/{OASIS}/tool"\ninterval = 0.1\ntimeout = 3\n'
    pool.start_agent(QUICK + FAST_CVMFS + tool)
    pool.expect(f'{HAS_OASIS} && TOOL_VERSION == "1.2.3"')
    pool.tell(hang=True)
    pool.expect(f"!{HAS_OASIS} && !HAS_TOOL && HAS_CVMFS_other_example_org")
    eventually(lambda: pool.state["readings"]["software:tool"]["status"] == "stuck")
    pool.await_readings("cvmfs:other.example.org", 100)
    assert pool.hung_probes() == 2  # the repository's and the program's
    assert f'probe="cvmfs",status="stuck",target="{OASIS}"}} 1.0' in pool.scrape()
    assert re.search(f"WARNING:? +cvmfs {OASIS}", pool.run("nodeagent status", user="alice").stdout)

    # Neither one-shot runs nor restarts pile up more.
    for _ in range(2):
        assert "cannot be killed" in pool.sh("nodeagent probe | cat")
    pool.sh("systemctl stop nodeagent; systemctl start nodeagent", timeout=40)
    assert pool.hung_probes() == 2
    pool.tell()
    pool.expect(f"{HAS_OASIS} && HAS_TOOL")
    assert pool.hung_probes() == 0


def test_a_one_shot_probe_that_hangs_does_not_hold_its_pipe(pool):
    pool.mount()
    pool.write("/etc/nodeagent/conf.d/test.toml", FAST_CVMFS)
    pool.tell(hang=True)
    assert "no answer in 3s" in pool.sh("nodeagent probe 2>&1 | cat", timeout=30)
    assert pool.hung_probes() == 1


def test_a_full_cache_an_unreadable_canary_and_a_stale_revision(pool):
    pool.sh("mkdir /opt/cache; mount -t tmpfs -o size=1m tmpfs /opt/cache; mkdir /opt/cache/shared")
    pool.write("/opt/default.local", "CVMFS_CACHE_BASE=/opt/cache")
    pool.sh("mkdir -p /etc/cvmfs; ln -sf /opt/default.local /etc/cvmfs")  # so that a reset ends it
    mount_with_a_server(pool, cache="/opt/cache/shared")
    pool.mount("nfs.example.org", xattrs=None)
    pool.start_agent(QUICK + FAST_CVMFS + f'canary = {{"{OASIS}" = "tool"}}')
    pool.expect("HAS_CVMFS_nfs_example_org && CVMFS_nfs_example_org_REVISION =?= undefined")
    pool.assert_idle("requirements = CVMFS_oasis_opensciencegrid_org_REVISION >= 101")
    pool.run("cp /dev/zero /opt/cache/filler")
    pool.expect(HAS_OASIS, "false")
    assert "No space left" in pool.run(f"cat /cvmfs/{OASIS}/uncached").stderr
    pool.sh("rm /opt/cache/filler")
    pool.expect(HAS_OASIS)
    pool.tell(eio=True)
    pool.expect(HAS_OASIS, "false")
    assert "cannot read" in pool.state["reasons"][HAS_OASIS]


@pytest.mark.parametrize(("config", "most"), [("", 4 * (SLOTS - 1)), ("[gate]\n", SLOTS - 1)])
def test_a_server_that_goes_down_under_a_full_queue(pool, config, most):
    queue, _ = jobs_lost(pool, SERVER_DOWN, config, slots=SLOTS - 1)
    assert queue.lost <= most
    assert "no server gives" in pool.state["reasons"][HAS_OASIS]


def test_a_flapping_repository_costs_one_update(pool):
    pool.mount()
    pool.start_agent("[cvmfs]\ninterval = 0.2\n" + f'canary = {{"{OASIS}" = "tool"}}')
    before, updates = pool.reconfigs(), pool.receipt["light_updates"]
    for status in ["failed", "ok"] * 6:
        pool.tell(eio=status == "failed")
        eventually(lambda s=status: pool.state["readings"][f"cvmfs:{OASIS}"]["status"] == s)
    pool.expect(HAS_OASIS, "false")
    assert (pool.reconfigs(), pool.receipt["light_updates"]) == (before, updates + 1)


def test_nvml_that_hangs_crashes_or_returns_garbage(pool):
    pool.plug_in_gpus()
    pool.start_agent(QUICK + "[gpu]\ntimeout = 3")
    assert 'nodeagent_gpu_temperature_celsius{gpu="0000:41:00.0"} 41.0' in pool.scrape()
    assert "libnvidia" not in pool.sh("cat /proc/$(systemctl show -P MainPID nodeagent)/maps")
    for scenario in ("hang 1", "crash 1", "garbage 1"):
        pool.tell_nvml(scenario)
        pool.expect("!HAS_CUDA && !NODE_GPU_HEALTHY && NODE_GPU_COUNT == 2")
        pool.tell_nvml("")
        pool.expect("HAS_CUDA && NODE_GPU_HEALTHY")


def test_version_commands_that_flood_or_fork(pool):
    pool.write("/opt/flood", "#!/bin/sh\nyes 1.0", "755")
    pool.write("/opt/fork", "#!/bin/sh\nfor n in $(seq 50); do sleep 777 & done; echo 2.0", "755")
    pool.start_agent(
        '[software.flood]\ncommand = "/opt/flood"\n[software.fork]\ncommand = "/opt/fork"'
    )
    pool.expect('FLOOD_VERSION == "1.0" && FORK_VERSION == "2.0"')
    assert pool.run("pgrep -fx 'sleep 777|yes 1.0'").stdout == ""


KILL_AT_RANDOM = """
import os, random, signal, subprocess, sys, time
random.seed(1)
group = "/sys/fs/cgroup/doomed"
os.makedirs(group, exist_ok=True)
def join(): open(f"{group}/cgroup.procs", "w").write("0")
def start(turn):
    with open("/etc/nodeagent/conf.d/test.toml", "w") as config:
        config.write(f"[attributes]\\nTurn = {turn}\\nFiller = '{'x' * 15000}'")
    agent = subprocess.Popen(["nodeagent", "apply"], preexec_fn=join, stdout=subprocess.DEVNULL)
    lock = f":{os.stat('/run/nodeagent/fragment.lock').st_ino} "
    while agent.poll() is None and lock not in open("/proc/locks").read():
        time.sleep(0.001)
    return agent
fragments = set()
for turn in range(200):
    agent = start(turn)
    time.sleep(random.uniform(0, 0.03))
    open(f"{group}/cgroup.kill", "w").write("1")
    agent.wait()
    while open(f"{group}/cgroup.procs").read():
        time.sleep(0.001)
    subprocess.check_output(["condor_config_val", "-subsystem", "startd", "NODEAGENT_DIGEST"])
    fragments.add(open("/run/nodeagent/startd.conf").read())
os.rmdir(group)
print(len(fragments))
"""


def test_sigkill_at_200_moments_of_publishing(pool):
    pool.sh("nodeagent apply")
    different_fragments = int(pool.sh("python3 -", stdin=KILL_AT_RANDOM, timeout=600))
    assert 1 < different_fragments < 200  # kills came both before and after the rename
    pool.sh("systemctl start nodeagent")
    pool.expect("Turn", "199", within=90)


@pytest.mark.parametrize(
    ("begin", "end"),
    [
        (
            "mkdir /opt/run; mount -t tmpfs -o size=256k tmpfs /opt/run;"
            "cp -a /run/nodeagent/* /opt/run; head -c 1M /dev/zero > /opt/run/filler || true;"
            "mount --bind /opt/run /run/nodeagent",
            "umount -l /run/nodeagent",
        ),
        ("mount --bind -o ro /run/nodeagent /run/nodeagent", "umount -l /run/nodeagent"),
    ],
    ids=["full", "read-only"],
)
def test_a_loss_goes_out_even_if_run_cannot_be_written(app, begin, end):
    with app.fault(begin, end):
        app.sh("rm /opt/app")
        app.expect("HAS_APP =?= false && HAS_PYTHON3")
        assert UNCONFIRMED in app.scrape()
    eventually(lambda: "HAS_APP = False" in app.sh(f"cat {FRAGMENT}"), 60)


def test_a_corrupt_state_file_causes_no_reconfig(app):
    before = app.reconfigs()
    for damage in ("echo [ >", "truncate -s 500", "sed -i s/true/1234/"):
        app.sh(f"systemctl stop nodeagent; {damage} /run/nodeagent/state.json")
        app.sh("systemctl start nodeagent")
        app.await_confirmed()
    assert (app.value("HAS_APP"), app.reconfigs()) == ("true", before)


@pytest.mark.parametrize("text", ["not config", "if $(IsStartd)\\nnot config\\nendif"])
@pytest.mark.parametrize("agent", ["true", "systemctl restart nodeagent"])
def test_a_loss_goes_out_past_someone_elses_broken_file(app, text, agent):
    before, broken = app.reconfigs(), "/etc/condor/config.d/60-test.conf"
    with app.fault(f"printf '{text}\\n' > {broken}; {agent}", f"rm {broken}"):
        app.sh("rm /opt/app")
        ask = f"CONDOR_CONFIG=ONLY_ENV condor_status {DIRECT} -af HAS_APP"
        eventually(lambda: set(app.sh(ask).split()) == {"false"})
        app.await_complaint(broken)
        assert broken in app.run("nodeagent doctor").stdout
    app.await_confirmed()
    assert app.reconfigs() == before


def test_a_later_file_that_overrides_a_value_is_named_and_not_fought(fresh, app):
    later = "/etc/condor/config.d/zz-test.conf"
    app.configure_condor("has_app = True", "zz-test.conf")
    app.sh("rm /opt/app")
    app.await_complaint(f"HAS_APP is overridden by {later}")
    assert f"HAS_APP is overridden by {later}" in app.run("nodeagent doctor").stdout
    before = app.reconfigs()
    app.await_readings("software:app", 4)
    assert (app.reconfigs(), app.value("HAS_APP")) == (before, "true")
    app.configure_condor("", "zz-test.conf")
    app.expect("HAS_APP", "false", within=60)


def test_the_include_file_and_the_fragment_come_back(app):
    app.sh(f"rm {INCLUDE} {FRAGMENT}; condor_reconfig -startd")
    eventually(lambda: app.run(f"test -e {INCLUDE}").returncode == 0, 90)
    app.await_confirmed()
    app.expect("HAS_APP")


def test_a_startd_that_is_down(app):
    app.canary = None  # no job outlives its startd
    with app.fault("condor_rm -all; condor_off -fast -startd", "condor_on -startd"):
        app.await_complaint("not running")
        app.sh("rm /opt/app")
        eventually(lambda: "HAS_APP = False" in app.sh(f"cat {FRAGMENT}"))
    app.await_confirmed()
    app.expect("HAS_APP", "false")


def test_a_startd_that_is_frozen(app):
    startd = app.sh("pgrep -x condor_startd")
    with app.fault(f"kill -STOP {startd}", f"kill -CONT {startd}"):
        app.sh("rm /opt/app")
        app.await_complaint("no answer")
        assert 'nodeagent_attribute{name="HAS_APP"} 0.0' in app.scrape()
    app.expect("HAS_APP", "false", within=60)


@pytest.mark.parametrize(
    ("denied", "reconfigs"), [("ADMINISTRATOR", 0), ("WRITE", 1), ("WRITE ADMINISTRATOR", 1)]
)
def test_a_loss_goes_out_whatever_the_startd_denies(fresh, app, denied, reconfigs):
    app.configure_condor("".join(f"STARTD.DENY_{each} = condor@*/*\n" for each in denied.split()))
    before = app.reconfigs()
    app.sh("rm /opt/app")
    app.expect("HAS_APP =?= false && NODEAGENT_LAST_LOSS > 0")
    app.await_confirmed()
    assert app.reconfigs() == before + reconfigs
    assert " condor@*/$(IP_ADDRESS)" in app.run("nodeagent doctor").stdout


def test_a_collector_that_is_down(app):
    stop = "condor_off -fast -collector; while pgrep -x condor_collecto; do sleep 0.1; done"
    with app.fault(stop, "condor_on -collector"):
        app.sh("rm /opt/app")
        eventually(lambda: app.state["advert"]["HAS_APP"] is False)
        eventually(lambda: app.receipt["status"] == "confirmed")
    # A new collector hears from its daemons at their next update, which this brings forward.
    eventually(lambda: app.run("condor_reconfig; sleep 2") and app.value("HAS_APP") == "false", 60)


@pytest.mark.parametrize("step", ["+2d", "-2d"])
def test_a_clock_step_neither_ends_a_hold_nor_prolongs_it(pool, step):
    library = pool.sh("ls /usr/lib/*/faketime/libfaketime.so.1")
    variables = f"LD_PRELOAD={library} FAKETIME_TIMESTAMP_FILE=/opt/clock FAKETIME_NO_CACHE=1"
    drop_in = f"[Service]\nEnvironment={variables} FAKETIME_DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1\n"
    pool.write("/etc/systemd/system/nodeagent.service.d/clock.conf", drop_in)
    pool.sh("touch /opt/app; echo +0 > /opt/clock; systemctl daemon-reload")
    pool.start_agent(APP.replace('restore_after = "1s"', 'restore_after = "10s"'))
    pool.sh("nodeagent override Note=1 --for 1h --reason test; rm /opt/app")
    pool.expect("!HAS_APP && Note == 1")
    pool.sh("touch /opt/app")
    due = eventually(lambda: pool.state["held"].get("HAS_APP"))["due"]
    pool.sh(f"echo {step} > /opt/clock")
    pool.expect("HAS_APP && Note == 1")
    assert time.monotonic() >= due
    assert (
        abs(pool.state["history"]["HAS_APP"][-1]["time"] - time.time()) > 86400
    )  # the step was seen


def test_eight_times_oversubscribed_nothing_is_withdrawn(pool):
    pool.mount()
    pool.start_agent(QUICK + "[cvmfs]\ninterval = 1")
    advert, before = pool.state["advert"], pool.reconfigs()
    # In the agent's own cgroup, so that no fair share shields it.
    pool.sh(
        """echo $$ > /sys/fs/cgroup/system.slice/nodeagent.service/cgroup.procs
        for _ in $(seq $((8 * $(nproc)))); do timeout 15 sh -c 'while :; do :; done' & done; wait"""
    )
    assert (pool.state["advert"], pool.reconfigs()) == (advert, before)


def test_200_slow_metrics_clients_hold_up_no_loss(app):
    crowd = "for _ in $(seq 200); do exec {fd}<>/dev/tcp/127.0.0.1/10618; printf GET >&$fd; done"
    app.write("/opt/crowd", f"{crowd}\ntouch /opt/crowded; exec sleep 60")
    app.sh("systemd-run -q --collect -u fuse-crowd bash /opt/crowd; rm /opt/app")
    eventually((app.root / "opt/crowded").exists)
    assert "nodeagent_attribute" in app.scrape()
    assert int(app.sh("wc -l < /sys/fs/cgroup/system.slice/nodeagent.service/cgroup.procs")) < 25
    app.expect("HAS_APP", "false")


def test_claims_expire_after_a_run_by_hand_too(pool):
    pool.write("/etc/nodeagent/conf.d/test.toml", "[agent]\nexpire_after = 3")
    assert "its claims will be withdrawn" in pool.run("timeout 8 nodeagent run").stderr
    pool.expect('HAS_PYTHON3 =?= undefined && OSG_OS_NAME == "DEBIAN"')


@pytest.mark.parametrize("how", ["stop", "crash loop", "hang"])
def test_claims_expire_when_the_agent_stays_down(pool, how):
    folder = "/etc/systemd/system/nodeagent.service.d"
    pool.write("/opt/start", "#!/bin/sh\ntest ! -e /opt/broken && exec nodeagent run", "755")
    pool.write(
        f"{folder}/test.conf", "[Service]\nWatchdogSec=6\nExecStart=\nExecStart=/opt/start\n"
    )
    pool.sh("systemctl daemon-reload")
    pool.start_agent(
        '[agent]\nexpire_after = "5s"\n[attributes]\nRack = 1\n[health]\nrequire = "HAS_PYTHON3"'
    )
    main = pool.sh("systemctl show -P MainPID nodeagent")
    pool.sh(
        {
            "stop": "systemctl stop nodeagent",
            "crash loop": f"touch /opt/broken; kill -KILL {main}",
            "hang": f"touch /opt/broken; kill -STOP {main}",
        }[how]
    )
    pool.expect("HAS_PYTHON3 =?= undefined && NODE_IS_HEALTHY =?= undefined", within=60)
    pool.expect('Rack == 1 && isBoolean(HAS_AVX512F) && OSG_OS_NAME == "DEBIAN"')
    pool.sh("rm -f /opt/broken")
    pool.run("systemctl start nodeagent")
    pool.expect("HAS_PYTHON3 && NODE_IS_HEALTHY")
