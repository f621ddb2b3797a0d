"""The commands that explain, the shipped examples and the dashboard, on a real pool."""

import json
import re
import subprocess
from urllib.parse import quote

from tests.pool.pool import HAS_OASIS, INCLUDE, QUICK
from tests.support import PROJECT, eventually, tool

EXAMPLES = "/usr/share/nodeagent/examples"


def use_example(pool, agent=None, condor=None):
    if condor:
        pool.configure_condor(pool.sh(f"cat {EXAMPLES}/{condor}.conf"))
    if agent:
        pool.sh(f"cp {EXAMPLES}/{agent}.toml /etc/nodeagent/conf.d/z.toml")
        pool.start_agent(QUICK)


def test_job_classes(pool):
    use_example(pool, "job-classes", "job-classes")
    lite = "request_memory = 1536\n+RequestRuntime = 10800\nenvironment = CLASS=$$([JobClass])"
    assert pool.run_job(lite, "echo $CLASS") == "lite"
    pool.assert_idle("request_memory = 1537", "request_cpus = 2", "+RequestRuntime = 14400")
    verdict = pool.run("nodeagent match --submit job.sub", user="alice")
    assert verdict.returncode == 1
    assert 'JobClass is "bide"' in verdict.stdout
    pool.sh("nodeagent override AcceptedJobClasses=lite,bide --for 1h --reason test")
    assert pool.run_job("request_cpus = 2", "echo ran") == "ran"


def test_osg_node_with_health(pool):
    pool.mount()
    use_example(pool, "osg", "osg")
    pool.run_job('+DESIRED_Sites = "OTHER,EXAMPLE"\n+UNDESIRED_Sites = "THIRD"')
    pool.assert_idle('+DESIRED_Sites = "OTHER"', '+UNDESIRED_Sites = "OTHER, EXAMPLE"')
    pool.kill_client()
    pool.expect("NODE_IS_HEALTHY", "false")
    assert pool.value("NODE_STATUS").startswith(f"{HAS_OASIS} is false (")
    pool.assert_idle("")


def test_gpu_node_with_the_health_line(pool):
    pool.plug_in_gpus()
    pool.write("/etc/nodeagent/conf.d/zz.toml", "[gpu]\ninterval = 1")
    use_example(pool, "gpu", "health")
    pool.run_job("requirements = NODE_GPU_CAPABILITY >= 8")
    pool.tell_nvml("init_error 18")
    pool.expect("NODE_IS_HEALTHY", "false")
    pool.assert_idle("")


def test_mpi_node(pool):
    pool.write("/opt/mpi/5.0/bin/mpirun", "#!/bin/sh\necho 'mpirun (Open MPI) 5.0.1'", "755")
    use_example(pool, "mpi", "health")
    job = "requirements = MPI_READY\nenvironment = MPIRUN=$$(MPIRUN_PATH)"
    assert pool.run_job(job, "$MPIRUN") == "mpirun (Open MPI) 5.0.1"


def test_site_probe(pool):
    script = (
        "#!/bin/sh\necho HAS_SCRATCH = true; echo 'SCRATCH_TYPE = \"$(LOG)\"'; echo START = false"
    )
    pool.write("/usr/local/libexec/check-scratch", script, "755")
    use_example(pool, "site-probe")
    assert pool.run_job("requirements = HAS_SCRATCH", "echo ran") == "ran"
    assert pool.value("SCRATCH_TYPE") == "$(LOG)"


def test_from_startd_cron(pool):
    pool.write("/etc/nodeagent/conf.d/test.toml", '[attributes]\nOdd = "a\\"$(LOG)"')
    use_example(pool, condor="startd-cron")
    # HTCondor 23.9 pushes a cron result only with some other update.
    eventually(
        lambda: pool.sh("condor_reconfig -startd; sleep 2") and pool.value("Odd") == 'a"$(LOG)'
    )
    assert pool.run_job("requirements = HAS_PYTHON3 && MEMLOCK_KB > 0", "echo ran") == "ran"


def test_an_expression_that_htcondor_cannot_parse_is_a_config_error(pool):
    for text in ("Cpus &&", "a) + (b", "1 2"):
        pool.write("/etc/nodeagent/conf.d/test.toml", f'[expressions]\nGood = "-1"\nBad = "{text}"')
        for command in ("check-config", "apply"):
            done = pool.run(f"nodeagent {command}")
            assert (done.returncode, "expressions.Bad" in done.stderr) == (2, True), text


def test_match(pool):
    def match(arguments, user="alice"):
        done = pool.run(f"nodeagent match {arguments}", user=user)
        return done.returncode, done.stdout + done.stderr

    pool.start_agent()
    assert match("""'HAS_PYTHON3 && regexp("^DEB\\w+", TARGET.OSG_OS_NAME) && Cpus'""")[0] == 0
    code, text = match("'HAS_PYTHON3 && (HAS_R || HAS_GCC) && HAS_PYTON3'")
    assert code == 1
    assert re.search(r"false +the job requires HAS_R \|\| HAS_GCC", text)
    assert "did you mean HAS_PYTHON3?" in text
    assert match("'HAS_R &&'")[0] == 2

    pool.write("/home/alice/m.sub", "\ufeffexecutable = absent.sh\r\ninput = absent\r\nqueue 3\r\n")
    assert match("--submit m.sub")[0] == match("--submit /home/alice/m.sub", user=None)[0] == 0
    pool.write("/home/alice/m.sub", "executable = /bin/true\nrequest_memory = 1T\nqueue")
    failing = json.loads(match("--submit m.sub --format json")[1])["failing"]
    assert failing[0]["text"] == "TARGET.Memory >= RequestMemory"


def test_an_ordinary_user_can_ask_and_cannot_override(pool):
    pool.start_agent()
    assert pool.sh("nodeagent status", user="alice").startswith("OK: ")
    assert "condor_startd has a memlock" in pool.sh("nodeagent explain memlock_kb", user="alice")
    assert (
        "only root" in pool.run("nodeagent override A=1 --for 1h --reason x", user="alice").stderr
    )
    for command in ("apply", "withdraw"):
        assert "only root" in pool.run(f"nodeagent {command}", user="alice").stderr
    assert pool.run("nodeagent doctor", user="alice").returncode == 0


def test_doctor(pool):
    pool.write("/opt/site/bin/mpirun", "#!/bin/sh\necho 1.0", "755")
    pool.write("/opt/modules/xrdcp/5.6", "#%Module")
    pool.write(
        "/etc/profile.d/test.sh", "echo Welcome; PATH=$PATH:/opt/site/bin; MODULEPATH=/opt/modules"
    )
    pool.run(f"rm {INCLUDE}")
    done = pool.run("nodeagent doctor")
    assert done.returncode == 1
    assert 'under [software.mpirun], set command = "/opt/site/bin/mpirun"' in done.stdout
    assert "`module load xrdcp/5.6`" in done.stdout

    pool.sh(re.search(r"echo 'include.*", done.stdout)[0])
    pool.configure_condor(re.search(r'STARTER_JOB_ENVIRONMENT = ".*"', done.stdout)[0])
    pool.start_agent()
    assert pool.run("nodeagent doctor").returncode == 0
    assert pool.run_job(script="mpirun") == "1.0"


def test_a_capture_of_a_whole_node_replays(pool):
    pool.mount()
    pool.plug_in_gpus()
    live = pool.sh("nodeagent probe --format classad")
    replayed = pool.sh(
        "cd /opt; nodeagent capture >&2; tar xf *.gz; nodeagent probe --root node --format classad"
    )
    assert replayed == live
    assert all(name in live for name in (f"{HAS_OASIS} = True", "MEMLOCK_KB", "HAS_CUDA = True"))
    assert pool.run("grep -r 223334 /opt/node").returncode == 1


def test_every_query_of_the_dashboard_has_an_answer(pool, tmp_path):
    pool.mount()
    pool.plug_in_gpus()
    pool.start_agent(
        f'[health]\nrequire = "{HAS_OASIS}"\n[gate]\n[jobs]\n[filesystem.a]\npath = "/"'
    )
    pool.sh("nodeagent override Note=1 --for 1h --reason test")
    scrape = {
        "job_name": "nodeagent",
        "scrape_interval": "1s",
        "static_configs": [{"targets": ["127.0.0.1:10618"]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    command = [
        "nsenter",
        "-n",
        "-t",
        str(pool.init),
        tool("prometheus"),
        "--config.file=prometheus.yml",
    ]
    dashboard = json.loads((PROJECT / "contrib/grafana/nodeagent.json").read_text())
    with subprocess.Popen([*command, "--storage.tsdb.path=data"], cwd=tmp_path) as prometheus:
        try:
            for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
                query = quote(target["expr"].replace("$instance", ".+"))
                ask = f"curl -fs 'http://127.0.0.1:9090/api/v1/query?query={query}'"
                assert eventually(lambda ask=ask: '"value":[' in pool.run(ask).stdout, 60), target
        finally:
            prometheus.terminate()
