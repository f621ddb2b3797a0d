"""Real jobs, of an ordinary user, match on what the agent advertises."""

import json

import pytest

from tests.pool.pool import FRAGMENT, HAS_OASIS, INCLUDE, OASIS, QUICK
from tests.support import CORPUS, eventually

OSG_CVMFS = [
    f"requirements = {name} == True" for name in (HAS_OASIS, "HAS_oasis_opensciencegrid_org")
]


def test_os_and_cpu(pool):
    pool.start_agent()
    system = {"trixie": "DEBIAN 13", "forky": "DEBIAN 0"}[pool.suite]
    arch = pool.value("Arch")
    assert (
        pool.run_job(f'requirements = OSGVO_OS_STRING == "{system}" && Arch == "{arch}"', "id -un")
        == "alice"
    )
    pool.assert_idle(f'requirements = OSGVO_OS_STRING == "RHEL 9" && Arch == "{arch}"')


def test_avx2_runs_where_the_kernel_lists_it_and_idles_where_not(pool):
    for edit, has_avx2 in (("s/^flags.*/& avx2/", True), ("s/ avx2//g", False)):
        hide = f"sed '{edit}' /proc/cpuinfo > /opt/cpuinfo; mount --bind /opt/cpuinfo /proc/cpuinfo"
        with pool.fault(hide, "umount /proc/cpuinfo"):
            pool.start_agent()
            pool.expect("HAS_AVX2", str(has_avx2).lower())
        (pool.run_job if has_avx2 else pool.assert_idle)("requirements = HAS_AVX2 == True")


def test_cvmfs(pool):
    pool.mount()
    pool.start_agent()
    pool.expect("CVMFS_oasis_opensciencegrid_org_REVISION", "100")
    for requirement in OSG_CVMFS:
        assert pool.run_job(requirement, f"/cvmfs/{OASIS}/tool") == "tool 1.2.3"
    pool.kill_client()
    pool.expect(HAS_OASIS, "false")
    pool.assert_idle(*OSG_CVMFS)


def test_a_job_is_given_the_path_until_the_software_goes(pool):
    pool.write("/opt/my_software/file", "")
    pool.write("/home/alice/show.sh", 'echo "$1 $ROOT"')
    pool.start_agent(QUICK + '[software.my_software]\npath = "/opt/my_software"')
    job = "requirements = HAS_MY_SOFTWARE\narguments = show.sh $$(MY_SOFTWARE_PATH)\n"
    job += "environment = ROOT=$$(MY_SOFTWARE_PATH)"
    assert pool.run_job(job) == "/opt/my_software /opt/my_software"
    pool.sh("rm -r /opt/my_software")
    pool.expect("HAS_MY_SOFTWARE =?= false && MY_SOFTWARE_PATH =?= undefined")
    pool.assert_idle(job)


@pytest.mark.parametrize("route", ["reconfig", "update"])
def test_every_value_arrives_unchanged_or_is_refused_and_a_job_still_runs(fresh, pool, route):
    strings = [
        'a"b',
        "$(LOG)",
        "$$(X)",
        'x"\nSTART = False',
        "é\t\x01",
        "",
        "/Expr(1)/",
        "a\\",
        "a\\b",
        "a\rb # c",
    ]
    if CORPUS.exists():
        strings += [
            case["value"] for case in json.loads((CORPUS / "classad-strings.json").read_text())
        ]
    others = {
        "Real1 == 1.0e-7": 1e-7,
        "Real2 == 1.0e22": 1e22,
        "Int1 == -9007199254740993": -(2**53) - 1,
        "size(List1) == 0": [],
        'size(List2[0]) == 5 && List2[1] == "b c" && List2[2][0] == 1.5': [
            "$$(X)",
            "b c",
            [1.5, True],
        ],
    }
    names = [
        test.removeprefix("size(").replace(")", " ").replace("[", " ").split()[0] for test in others
    ]
    values = {f"S{at}": text for at, text in enumerate(strings)} | dict(zip(names, others.values()))
    lines = (f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in values.items())
    if route == "update":  # an edit that the startd has not read rules out a reconfig
        pool.write("/etc/condor/config.d/50-test.conf", "Unread = 1")
    pool.start_agent("[attributes]\n" + "\n".join(lines).replace("\x7f", "\\u007f"))

    assert pool.receipt["updates"] == (route == "reconfig")
    refused = {name for name, value in values.items() if str(value).endswith("\\")}
    assert pool.state["refused"].keys() == refused
    for name in values.keys() - names:
        pool.sh(f"condor_status -limit 1 -format '[%s]' 'strcat({name})' > /opt/value")
        arrived = (pool.root / "opt/value").read_bytes().decode()
        assert pool.value(f"isString({name})") == str(name not in refused).lower()
        assert name in refused or arrived == f"[{values[name]}]"
    pool.expect(" && ".join(others))
    assert pool.run_job(script="echo ran") == "ran"


def test_neither_a_restart_nor_a_loss_takes_a_reconfig(pool):
    pool.mount()
    pool.start_agent(QUICK + "[cvmfs]\ninterval = 0.5")
    before = pool.reconfigs()
    for command in ("reload", "restart"):
        pool.await_readings(f"cvmfs:{OASIS}", 3)
        pool.sh(f"systemctl {command} nodeagent")
    pool.sh("systemctl stop nodeagent; nodeagent apply; nodeagent apply; systemctl start nodeagent")
    pool.await_confirmed()
    assert pool.reconfigs() == before
    pool.kill_client()
    pool.expect(HAS_OASIS, "false")
    assert pool.reconfigs() == before


def test_apply_and_withdraw_beside_the_sites_own_attributes(pool):
    pool.configure_condor("Own = 1\nSTARTD_ATTRS = Own", "zz-test.conf")
    assert "confirmed" in pool.sh("umask 077; nodeagent apply")
    pool.expect("Own == 1 && HAS_PYTHON3")
    pool.sh("nodeagent withdraw")
    pool.expect("Own == 1 && HAS_PYTHON3 =?= undefined")
    assert pool.sh(f"ls {FRAGMENT} {INCLUDE} | wc -l") == "0"


def test_memlock_is_the_jobs_own_also_after_a_restart_with_a_drop_in(pool):
    pool.start_agent()
    assert pool.run_job(script="ulimit -l").replace("unlimited", str(2**53 - 1)) == pool.value(
        "MEMLOCK_KB"
    )
    stack = pool.run_job(script="ulimit -s").replace("unlimited", "-1")
    assert stack == pool.value("ULIMIT_STACK_SIZE")
    folder = "/etc/systemd/system/condor.service.d"
    pool.write(f"{folder}/memlock.conf", "[Service]\nLimitMEMLOCK=64K\n")
    try:
        pool.restart_condor()
        pool.expect("MEMLOCK_KB", "64")
        assert pool.run_job(script="ulimit -l") == "64"
    finally:
        pool.sh(f"rm -r {folder}")
        pool.restart_condor()


def test_htcondors_gpus_stay_its_own_and_a_failed_card_alone_goes_offline(pool):
    def available():
        return pool.value("unparse(AvailableGPUs)")

    pool.plug_in_gpus(3)
    pool.tell_nvml("count 3")
    site = "GPU_DISCOVERY_EXTRA = -simulate:1,3\nOFFLINE_MACHINE_RESOURCE_GPUS = GPU-c2223334"
    pool.configure_condor(site)
    pool.restart_condor()
    try:
        pool.start_canary()
        pool.start_agent(QUICK + "[gpu]\noffline_failed = true")
        pool.expect("NODE_GPU_CAPABILITY == 8.0 && GPUs_Capability == 2.0 && GPUs == 2")
        pool.tell_nvml("count 3 open_error.1 15")
        pool.expect("GPUs == 1 && !NODE_GPU_HEALTHY")
        assert pool.run_job("request_gpus = 1", "echo $_CONDOR_AssignedGPUs") == "GPU-a0223334"
        pool.tell_nvml("count 3")
        eventually(lambda: "b1223334" in available() and "c2223334" not in available(), 60)
        pool.assert_canary_lives()
    finally:
        pool.configure_condor("")
        pool.restart_condor()


def test_hardening_falsifies_no_probe(pool):
    script = """#!/bin/sh
        t() { n=$1; shift; "$@" >/dev/null 2>&1 && echo $n = true || echo $n = false; }
        t SEES_TMP test -e /tmp/marker
        t SEES_HOME test -e /home/alice
        t WRITES_VAR touch /var/tmp/written
        t WRITES_USR test -w /usr/local/scratch
        t MAKES_NAMESPACE unshare -Ur true
        t GAINS_PRIVILEGE test "$(/opt/setuid-id -u)" = 0
        t SEES_OTHERS test -r /proc/1/limits
    """
    names = [line.split()[1] for line in script.splitlines()[2:-1]]
    pool.write("/opt/check", script, "755")
    pool.sh("install -dm 777 /usr/local/scratch")
    pool.sh("touch /tmp/marker; install -m 4755 /usr/bin/id /opt/setuid-id")
    pool.plug_in_gpus()
    pool.start_agent(QUICK + f'[site_probe.view]\ncommand = ["/opt/check"]\nprovides = {names}')
    pool.mount()
    pool.expect(HAS_OASIS)
    unconfined = json.loads(pool.sh("nodeagent probe --format json"))["attributes"]
    assert pool.state["advert"] == unconfined
    assert all(unconfined[name] for name in names)
    assert pool.sh("systemd-analyze verify --man=no /lib/systemd/system/nodeagent* 2>&1") == ""


def test_match_gives_only_advice_that_helps(pool):
    def match(arguments):
        done = pool.run(f"nodeagent match {arguments}", user="alice")
        return done.returncode, done.stdout + done.stderr

    pool.mount()
    pool.start_agent()
    pool.expect(HAS_OASIS)
    for expression in ("'CPU_X86_64_LEVEL > 4'", "HAS_CVMFS_nova_opensciencegrid_org"):
        labels = [line.split()[0] for line in match(expression)[1].splitlines()]
        assert labels[2:] == ["where", "why"]
    assert f"did you mean {HAS_OASIS}?" in match("HAS_CVMFS_oasys_opensciencegrid_org")[1]
    for expression, code in (('PYTHON3_VERSION >= "3.9"', 1), ('PYTHON3_VERSION >= "3"', 0)):
        answer = match(f"'{expression}'")
        assert (answer[0], 'versionGE(PYTHON3_VERSION, "3' in answer[1]) == (code, True)
    pool.write("/home/alice/plain.sub", "executable = /bin/true\nqueue")
    assert match("plain.sub")[0] == 0
    assert match("other.sub")[0] == 2
    no_startd = pool.run("unshare --pid --fork --mount-proc nodeagent match HAS_AVX2")
    assert (no_startd.returncode, "`nodeagent pool --match" in no_startd.stderr) == (2, True)
