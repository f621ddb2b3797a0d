"""The agent against `module load` itself: Lmod on one node, Environment Modules on the other."""

import json

import pytest

from tests.pool.pool import QUICK

TCL = "#%Module\n"
RULES = """#%Module
module-alias best app/1.9
module-version app/1.9 stable
module-version pinned/1.0 default
module-hide hidden/2.0
module-forbid banned/2.0
"""
PLAIN = """
    one/app/1.9 one/app/1.10.1 one/app/1.10.2 one/pinned/1.0 one/pinned/2.0 one/dep/1.0
    one/hidden/1.0 one/hidden/2.0 one/hidden/.3.0 one/banned/1.0 one/banned/2.0
    one/split/1.0 two/split/2.0 one/beta/2.0 one/beta/2.0rc1
"""
OTHERS = {
    "one/needy/1.0": "module load nowhere",
    "one/served/1.0": "module load dep",
    "one/broken/1.0": "no such command",
    "one/tool/1.0": "prepend-path PATH /opt/tool/bin\nsetenv TOOL_KEY SECRET\nputs stderr Hello",
}
NAMES = """
    app best app/stable app/1.10 pinned hidden hidden/2.0 hidden/.3.0 banned banned/2.0
    split split/2.0 beta needy served broken nowhere
"""
PROFILE = "echo Welcome; for t in /opt/one /opt/two; do [ -d $t ] && module use -a $t; done"
TOOL = '[software.tool]\nmodule = "tool"\ncommand = "ls"\n'


@pytest.fixture
def site(pool):
    files = {name: TCL + OTHERS.get(name, "") for name in (*PLAIN.split(), *OTHERS)}
    files["one/.modulerc"] = RULES
    pool.sh(
        "".join(
            f"install -D -m 644 /dev/stdin /opt/{name} <<'END'\n{text}\nEND\n"
            for name, text in files.items()
        )
    )
    pool.write("/opt/tool/bin/ls", '#!/bin/sh\n[ "$TOOL_KEY" ] || exit 127\necho 1.0.7', "755")
    pool.write("/etc/profile.d/test.sh", PROFILE)
    return pool


def probed(pool, arguments):
    return json.loads(pool.sh(f"nodeagent probe software --format json {arguments}"))


def test_a_module_whose_file_goes_just_after_the_load_is_false(site):
    site.write("/opt/one/brief/1.0", f"{TCL}prepend-path PATH /opt/brief")
    site.write("/opt/brief/tool", "#!/bin/sh\n/bin/rm /opt/one/brief/1.0; echo 1.0", "755")
    site.sh("chmod 777 /opt/one/brief")
    site.write("/opt/agent.toml", '[software.brief]\nmodule = "brief"\ncommand = "tool"')
    report = probed(site, "--config /opt/agent.toml")
    assert report["attributes"]["HAS_BRIEF"] is False
    assert "/opt/one/brief/1.0 has gone" in [each["reason"] for each in report["readings"]]


def test_each_name_means_what_it_means_to_a_user_and_a_capture_agrees(site):
    names = NAMES.split()
    entries = "".join(f'[software.m{at}]\nmodule = "{name}"\n' for at, name in enumerate(names))
    site.write("/opt/agent.toml", f"[software]\ntimeout = 100\n{entries}{TOOL}")
    report = probed(site, "--config /opt/agent.toml")
    found = report["attributes"]
    ours = {name: found.get(f"M{at}_MODULE", "") for at, name in enumerate(names)}
    load = 'for m in "$@"; do (module load $m && echo "$m=${LOADEDMODULES##*:}" || echo $m=); done'
    printed = site.sh(f"bash -lc '{load}' - {' '.join(names)}", user="alice")
    assert ours == dict(line.split("=") for line in printed.splitlines() if "=" in line)
    assert ours["best"] == ours["app/stable"] == "app/1.9"
    assert (ours["app/1.10"], ours["hidden"]) == ("app/1.10.2", "hidden/1.0")
    assert ours["banned/2.0"] == ours["needy"] == ours["broken"] == ""
    statuses = {each["target"]: each["status"] for each in report["readings"]}
    assert [statuses[f"m{names.index(n)}"] for n in ("needy", "nowhere")] == ["failed", "absent"]
    assert (found["TOOL_PATH"], found["TOOL_VERSION"]) == ("/opt/tool/bin/ls", "1.0.7")

    site.sh("cd /opt; nodeagent capture --config agent.toml; tar xf node-capture.tar.gz")
    assert probed(site, "--root /opt/node")["attributes"] == found
    assert site.run("grep -r SECRET /opt/node").returncode == 1


def test_a_job_loads_what_is_advertised_and_the_agent_follows_the_tree(site):
    count = "exec /bin/echo x >> /opt/loads"
    site.write("/opt/loads", "", "666")
    site.write("/opt/three/extra/1.0", TCL + count)
    site.start_agent(
        f'{QUICK}[software]\nmodule_path = "/opt/three"\n{TOOL}interval = 5\n'
        '[software.extra]\nmodule = "extra"\ninterval = 0.2\n'
        '[software.needy]\nmodule = "needy"\ninterval = 0.5\n'
    )
    site.await_readings("software:extra", 6)
    assert 1 <= len(site.sh("cat /opt/loads").split()) <= 3  # under load, an answer may grow old

    job = "requirements = HAS_MODULES && HAS_TOOL\n"
    job += 'environment = "M=$$(TOOL_MODULE) P=$$(TOOL_PATH)"'
    assert site.run_job(job, "bash -lc 'module load $M; $P' 2>/dev/null | tail -1") == "1.0.7"

    site.write("/opt/three/extra/2.0", TCL)
    site.expect("EXTRA_MODULE", "extra/2.0")
    site.write("/opt/two/nowhere/1.0", TCL)
    site.expect("NEEDY_MODULE", "needy/1.0")
    site.sh("mv /opt/one /opt/away")
    site.expect("HAS_TOOL || HAS_NEEDY", "false")
    site.sh("mv /opt/away /opt/one")
    site.expect("HAS_TOOL && HAS_NEEDY")
    site.sh("rm -r /opt/tool")  # /usr/bin/ls is not the module's
    site.expect("HAS_TOOL", "false")
