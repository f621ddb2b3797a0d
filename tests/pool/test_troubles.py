"""The site's own config, and what goes wrong with the agent itself."""

import subprocess

import pytest

from tests.pool.busy import SLOTS, Queue
from tests.pool.pool import DIRECT, FRAGMENT, HAS_OASIS, OASIS, QUICK, build_package
from tests.support import eventually, tool

APP = QUICK + '[software.app]\npath = "/opt/app"\n'
SLOW = '[software.app]\npath = "/opt/app"\n[health]\nrequire = "HAS_APP"\n'


def first_line(pool):
    return pool.run("nodeagent status").stdout.partition("\n")[0]


def drop_in(pool, text, unit="nodeagent"):
    pool.write(f"/etc/systemd/system/{unit}.service.d/test.conf", f"[Service]\n{text}\n")
    pool.sh("systemctl daemon-reload")


def test_the_sites_false_stands_and_ours_beats_its_true(fresh, pool):
    pool.mount()
    site = f"{HAS_OASIS} = False\nHAS_R = True\nSTARTD_ATTRS = $(STARTD_ATTRS) {HAS_OASIS}, HAS_R"
    pool.configure_condor(site)
    pool.start_agent("[agent]\nexpire_after = 3")
    pool.expect(f"{HAS_OASIS} =?= false && HAS_R =?= false && HAS_PYTHON3")
    status = pool.sh("nodeagent status")
    assert f"{HAS_OASIS}: /etc/condor/config.d/50-test.conf has false, which stands" in status
    assert "HAS_R: /etc/condor/config.d/50-test.conf has true; the agent's false wins" in status

    pool.configure_condor(f"{site} HAS_PYTHON3\nHAS_PYTHON3 = False")  # while the agent runs
    pool.expect("HAS_PYTHON3", "false")
    pool.sh("systemctl stop nodeagent")
    pool.expect("MEMLOCK_KB =?= undefined && HAS_R =!= true")
    pool.sh("nodeagent withdraw")
    pool.expect(f"HAS_R && {HAS_OASIS} =?= false")


@pytest.mark.parametrize("site", ["RAM = 16384\nMEMORY = $(RAM)", "MEMORY = $(RAM:16384)"])
def test_a_macro_of_the_sites_is_left_alone(pool, site):
    pool.configure_condor(site)
    pool.start_agent('[attributes]\nRAM = "2 GB"\nRack = 1')
    pool.expect("Rack == 1 && RAM =?= undefined && TotalMemory == 16384")
    assert first_line(pool).startswith("WARNING: htcondor: RAM is not published: /etc/condor/")


@pytest.mark.parametrize("edit", ["UPDATE_INTERVAL = 5 min", "STARTD_ATTRS = Own", ""])
def test_no_reconfig_applies_someone_elses_edit(pool, edit):
    site = "Own = 1\nSTARTD.MAX_HISTORY_LOG = 100000\nSTART = ($(START)) && true"
    pool.configure_condor(site)
    pool.sh("touch /opt/app")
    pool.start_agent(APP)
    before = pool.reconfigs()
    assert pool.receipt["updates"] == 1
    pool.write("/etc/condor/config.d/50-test.conf", f"{site}\n{edit}" if edit else "")
    pool.write("/etc/nodeagent/conf.d/more.toml", "[attributes]\nRack = 2")
    pool.sh("systemctl reload nodeagent; rm /opt/app")
    pool.expect("Rack == 2 && !HAS_APP")
    eventually(lambda: "50-test.conf has edits" in first_line(pool))
    assert pool.reconfigs() == before
    pool.configure_condor("")
    eventually(lambda: first_line(pool).startswith("OK"))


def test_a_typo_fails_the_reload_and_closes_nothing(pool):
    pool.sh("touch /opt/app")
    pool.start_agent(SLOW)
    pool.write("/etc/nodeagent/conf.d/typo.toml", "[agnet]")
    assert pool.run("systemctl reload nodeagent").returncode == 1
    pool.stop_agent()
    pool.sh("nodeagent withdraw")
    pool.sh("rm -f /run/nodeagent/*; systemctl start nodeagent")  # as after a reboot
    pool.expect("NODE_IS_HEALTHY")
    pool.await_confirmed()
    assert "typo.toml: agnet: unknown table" in first_line(pool)


def test_the_tools_may_be_missing_for_a_while(pool):
    config = f'{APP}[expressions]\nTwo = "1 + 1"'
    pool.sh("touch /opt/app")
    pool.start_agent(config)
    with pool.fault("mv /usr/bin/condor_status /opt", "mv /opt/condor_status /usr/bin"):
        pool.sh("systemctl restart nodeagent; rm /opt/app")
        pool.await_complaint("condor_status is not installed")
    pool.expect("Two == 2 && !HAS_APP", within=60)


def test_expiry_starts_though_home_hangs_and_the_stop_is_cut_short(pool):
    drop_in(pool, "ExecStopPost=\nExecStopPost=/bin/sleep 60")
    pool.start_agent("[agent]\nexpire_after = 3")
    pool.mount()
    with pool.fault(f"mount --bind /cvmfs/{OASIS} /home", "umount -l /home"):
        pool.tell(hang=True)
        pool.run("systemctl stop nodeagent")
        pool.expect("HAS_PYTHON3", "undefined")
        pool.tell()


@pytest.mark.parametrize("startd_restarts", [False, True])
def test_claims_expire_though_python_is_broken(fresh, pool, startd_restarts):
    drop_in(pool, "RestartSec=1", "nodeagent-expire")
    pool.sh("touch /opt/app")
    pool.start_agent(f"[agent]\nexpire_after = 8\n[attributes]\nRack = 1\n{SLOW}")
    queue = Queue(pool, "HAS_APP", seconds=1)
    queue.await_reuse(SLOTS - 1)
    expired = "isUndefined(HAS_APP ?: NODE_IS_HEALTHY) && NODEAGENT_EXPIRED && Rack == 1"
    with pool.fault("mount --bind /bin/false /usr/bin/python3", "umount -l /usr/bin/python3"):
        pool.sh("systemctl kill -s KILL nodeagent")
        assert pool.expect(expired, within=60) > 2
        begun = queue.count("begin")
        queue.await_standstill()
        assert queue.count("begin") <= begun + SLOTS - 1
        queue.remove()
        if startd_restarts:
            pool.restart_condor()
            pool.expect(expired)
    pool.expect("HAS_APP && NODE_IS_HEALTHY && isUndefined(NODEAGENT_EXPIRED)", within=90)
    eventually(lambda: first_line(pool).startswith("OK"), 60)


def test_a_slow_start_is_not_cut_short(pool):
    drop_in(pool, "TimeoutStartSec=2")
    pool.write("/opt/slow", "#!/bin/sh\nsleep 3; echo A = 1", "755")
    pool.start_agent('[site_probe.slow]\ncommand = ["/opt/slow"]\nprovides = "A"')
    assert pool.sh("systemctl show -P NRestarts nodeagent") == "0"


def test_expiry_follows_ctrl_c_in_a_pipeline(pool):
    pool.write("/etc/nodeagent/conf.d/test.toml", "[agent]\nexpire_after = 3")
    pool.sh("""systemd-run -q --collect -p KillMode=process -u fuse-terminal \\
        bash -c 'nodeagent run 2>&1 | tee /opt/log'""")
    pool.expect("HAS_PYTHON3")
    pool.sh("pkill -INT -x tee; while pgrep -x tee; do :; done")
    # To the group, as from a terminal. `systemctl kill` would also hit what is started meanwhile.
    pool.sh("kill -INT -- -$(systemctl show -P MainPID fuse-terminal)")
    pool.expect("HAS_PYTHON3", "undefined")


def test_a_daemon_that_cannot_fork_lets_its_claims_expire(pool):
    pool.start_agent("[agent]\nexpire_after = 4\ninterval = 1")
    daemon = pool.state["pid"]
    pool.write("/opt/start", "#!/bin/sh\nexit 1", "755")
    drop_in(pool, "ExecStart=\nExecStart=/opt/start")
    pool.sh(f"prlimit --pid {daemon} --nofile=4:4")  # no pipe, and so no child; root has no nproc
    pool.expect("HAS_PYTHON3", "undefined", within=60)


def test_an_output_that_is_turned_off_is_withdrawn_from_until_that_works(pool):
    pool.start_agent()
    with pool.fault("mv /usr/bin/condor_status /opt", "mv /opt/condor_status /usr/bin"):
        pool.write("/etc/nodeagent/conf.d/test.toml", "[htcondor]\nenabled = false")
        pool.sh("systemctl reload nodeagent")
        eventually(lambda: first_line(pool).startswith("CRITICAL: htcondor (withdrawing)"))
        pool.sh("systemctl restart nodeagent")
    pool.expect("HAS_PYTHON3", "undefined", within=60)
    eventually(lambda: first_line(pool).startswith("OK"))


def test_apply_withdraws_from_an_output_that_is_turned_off(pool):
    pool.sh("nodeagent apply")
    pool.expect("HAS_PYTHON3")
    pool.write("/etc/nodeagent/conf.d/test.toml", "[htcondor]\nenabled = false")
    assert "htcondor: withdrawn" in pool.sh("nodeagent apply")
    pool.expect("HAS_PYTHON3", "undefined")


def test_withdraw_names_what_stays_undefined(fresh, pool):
    pool.sh("touch /opt/app")
    pool.start_agent(APP)
    pool.sh("rm /opt/app")
    pool.expect("HAS_APP", "false")
    said = pool.sh("systemctl stop nodeagent; nodeagent withdraw")
    assert said.endswith("undefined until the startd restarts: APP_PATH, HAS_APP")
    left = pool.sh(f"condor_status {DIRECT} -long | grep -E '^(HAS_|APP_|NODEAGENT_)'")
    assert all(line.endswith(" = undefined") for line in left.splitlines())


def test_every_startd_is_served_with_its_own_tools_and_config(spare, deb):
    node = spare
    node.boot()
    node.sh("""
        systemctl stop condor
        mkdir -p /opt/condor/bin /opt/condor/sbin; touch /opt/app
        mv /usr/bin/condor_* /opt/condor/bin; mv /usr/sbin/condor_* /opt/condor/sbin
        mv /etc/condor /opt/condor/etc
        sed -E 's|/etc/condor|/opt/condor/etc|; s|^(S?BIN) .*/|\\1 = /opt/condor/|' \\
            /opt/condor/etc/condor_config > /opt/condor/config
        install -d -o condor /var/lib/condor/second""")
    node.write(
        "/opt/condor/etc/config.d/50-second.conf",
        """SECOND = $(STARTD)
        SECOND_ARGS = -local-name second
        SECOND.STARTD_NAME = second
        SECOND.STARTD_LOG = $(LOG)/SecondLog
        SECOND.EXECUTE = /var/lib/condor/second
        DAEMON_LIST = $(DAEMON_LIST) SECOND
        DC_DAEMON_LIST = + SECOND\n""",
    )
    unit = "Environment=CONDOR_CONFIG=/opt/condor/config\nExecStart=\n"
    drop_in(node, unit + "ExecStart=/opt/condor/sbin/condor_master -f", "condor")
    node.sh("systemctl start condor")

    def values():
        ask = "CONDOR_CONFIG=/opt/condor/config /opt/condor/bin/condor_status -af HAS_APP"
        return node.run(ask).stdout.split()

    eventually(lambda: values() == ["undefined"] * 2, 60)
    node.write("/etc/nodeagent/conf.d/test.toml", SLOW)
    node.install(deb)
    eventually(lambda: values() == ["true"] * 2, 60)
    eventually(lambda: first_line(node).startswith("OK"))
    node.sh("rm /opt/app")
    eventually(lambda: values() == ["false"] * 2)
    assert node.receipt["updates"] == 2  # one reconfig each


def test_what_a_site_probe_leaves_on_a_hung_mount_does_not_pile_up(pool):
    pool.mount()
    pool.write("/opt/df", f"#!/bin/sh\ntimeout 1 df /cvmfs/{OASIS} >&2; echo A = true", "755")
    probe = '[site_probe.df]\ncommand = ["/opt/df"]\nprovides = "A"\ninterval = 0.2\ntimeout = 2'
    pool.start_agent(f"{QUICK}[cvmfs]\nenabled = false\n{probe}")
    pool.tell(hang=True)
    eventually(lambda: pool.state["readings"]["site_probe:df"]["status"] == "stuck")
    pool.await_readings("software:gcc", 5)
    pool.sh("systemctl stop nodeagent; systemctl start nodeagent; nodeagent probe", timeout=60)
    assert (pool.sh("pgrep -cx df"), pool.run("pgrep -x timeout").stdout) == ("1", "")
    pool.tell()
    pool.expect("A")


def test_a_fresh_mount_is_probed_though_a_process_is_stuck_on_the_old_one(pool):
    pool.mount()
    pool.start_agent(f"{QUICK}[cvmfs]\ninterval = 0.2\ntimeout = 1")
    pool.tell(hang=True)
    eventually(lambda: pool.state["readings"][f"cvmfs:{OASIS}"]["status"] == "stuck")
    pool.mount("spare.example.org")
    pool.sh(f"umount -l /cvmfs/{OASIS}; mount --bind /cvmfs/spare.example.org /cvmfs/{OASIS}")
    pool.expect(HAS_OASIS)
    assert f"{HAS_OASIS} = True" in pool.sh("nodeagent probe cvmfs --format classad")
    assert pool.hung_probes() == 1


def test_neither_unit_has_a_mount_namespace_of_its_own(pool):
    pool.start_agent()
    for unit in ("nodeagent", "nodeagent-expire"):
        pid = eventually(lambda u=unit: int(pool.sh(f"systemctl show -P MainPID {u}")))
        eventually(lambda p=pid: "python" in pool.sh(f"readlink /proc/{p}/exe"))
        assert pool.sh(f"readlink /proc/{pid}/ns/mnt") == pool.sh("readlink /proc/1/ns/mnt")
        pool.sh("systemctl stop nodeagent")


def test_status_sees_a_cron_job_that_overrides_a_confirmed_value(pool):
    pool.write("/opt/cron", "#!/bin/sh\ntest -e /opt/on && echo HAS_R = true; echo A = 1", "755")
    cron = "STARTD_CRON_JOBLIST = A\nSTARTD_CRON_A_EXECUTABLE = /opt/cron\nSTARTD_CRON_A_PERIOD = 1"
    pool.configure_condor(cron)
    pool.start_agent(QUICK)
    pool.sh("touch /opt/on")
    eventually(lambda: "HAS_R is overridden by a STARTD_CRON job" in first_line(pool))


def test_status_sees_that_a_reconfig_has_killed_the_startd(fresh, pool):
    pool.canary = None
    # The site's config takes a value of ours that is no number. No check can know that.
    pool.write("/opt/value", "#!/bin/sh\necho Pause = $(cat /opt/pause)", "755")
    pool.write("/opt/pause", "300")
    pool.start_agent(f'{QUICK}[site_probe.p]\ncommand = ["/opt/value"]\nprovides = "Pause"')
    pool.configure_condor("UPDATE_INTERVAL = $(Pause)")
    pool.write("/opt/pause", '"long"')
    try:
        eventually(lambda: "exited when the agent" in pool.run("nodeagent status").stdout, 60)
        assert not first_line(pool).startswith("OK")
    finally:
        pool.sh(f"systemctl stop nodeagent; rm /etc/condor/config.d/50-test.conf {FRAGMENT}")
        pool.restart_condor()


def test_status_sees_a_mended_gpu_that_the_startd_started_without(pool):
    pool.plug_in_gpus()
    pool.tell_nvml("uncorrected.1 1")
    pool.configure_condor("GPU_DISCOVERY_EXTRA = -simulate:1,2")
    pool.start_agent(QUICK + "[gpu]\noffline_failed = true")
    pool.restart_condor()
    try:
        pool.expect("GPUs == 1")
        pool.tell_nvml("")
        eventually(
            lambda: "GPU-b1223334 stays offline until the startd restarts" in first_line(pool)
        )
    finally:
        pool.configure_condor("")
        pool.restart_condor()


def test_the_rpms_removal_script_works_with_no_network(spare, deb, tmp_path):
    query = [tool("rpm"), "-qp", "--qf", "%{PREUN}", build_package("rpm", tmp_path)]
    node = spare
    node.boot()
    node.install(deb)
    node.sh("nodeagent override Note=1 --for 1h --reason test")
    node.expect("HAS_PYTHON3 && Note == 1")
    node.write("/root/preun", subprocess.check_output(query, text=True))
    node.sh("unshare --net --mount sh -c 'mount -t tmpfs tmpfs /tmp; sh /root/preun 0'")
    node.expect("HAS_PYTHON3 =?= undefined && Note =?= undefined")
    assert node.run("ls -d /run/nodeagent /var/lib/nodeagent").stdout == ""
