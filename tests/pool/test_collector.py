"""`nodeagent pool`, run by an ordinary user against a real collector."""

import json
from itertools import chain

import pytest

from nodeagent import __version__
from tests.pool.fleet import AGENT, NO_AGENT, REVISION, UNLIMITED, Fleet, Raw, ads_of, host
from tests.pool.pool import HAS_OASIS, QUICK
from tests.support import eventually


def sick(status):
    return {"NODE_IS_HEALTHY": False, "NODE_STATUS": status}


def full_disk(number):
    return sick(f"SCRATCH_OK is false (/pool has {number % 9}.1 GB free; see df (1), under 20 GB)")


def hosts(*numbers):
    return [host(number) for number in numbers]


OLD = {"NODEAGENT_VERSION": None, "NODEAGENT_CONFIG": None}
LASTING = {name: AGENT[name] for name in ("OSGVO_CPU_MODEL", "CPU_ARCHSPEC", "OSG_OS_NAME")}
LOW_MEMLOCK = {"MEMLOCK_KB": 64, "HAS_UNLIMITED_MEMLOCK": False}
FORGERY = r'eval("\"\033[H\011x\012slot1@forged\012\" ")'
CHANGES = {
    **{number: full_disk(number) for number in range(100, 140)},
    140: sick(f"{HAS_OASIS} is false (no answer in 10s); SCRATCH_OK is false (read-only)")
    | {HAS_OASIS: False, REVISION: None},
    150: NO_AGENT | {"NODE_IS_HEALTHY": Raw("true && Cpus < 0"), "NODE_STATUS": Raw(FORGERY)},
    151: NO_AGENT | {"NODE_IS_HEALTHY": Raw("true && true")},
    152: NO_AGENT | {"OSG_OS_NAME": "RHEL"},  # as a glidein has it
    160: NO_AGENT | LASTING | {"NODEAGENT_VERSION": "0.2.0", "NODEAGENT_EXPIRED": True},
    161: NO_AGENT | LASTING,
    170: OLD,
    171: OLD | {"NODE_IS_HEALTHY": None, "NODE_STATUS": None},
    180: {"NODE_WARNINGS": "CLOCK_OK is false (3 s off)", "NODEAGENT_CONFIG": "0badc0de"},
    181: {"NODEAGENT_OVERRIDES": "HAS_GCC = false (rebuild; see log); A = 1 (x)", "HAS_GCC": False},
    190: LOW_MEMLOCK,
    191: {REVISION: 30000},
    # Other hardware, on which a low limit is the rule.
    **{n: LOW_MEMLOCK | {"OSGVO_CPU_MODEL": "Xeon", "GCC_VERSION": "8.5.0"} for n in range(20)},
    # Busy with jobs, and large enough once they end.
    200: {"Memory": 0, "Cpus": 0, "TotalSlotMemory": 512000},
    201: {"TotalSlotMemory": 512000, "Start": Raw('Owner =!= "alice" || TARGET.Memory > 0')},
}


@pytest.fixture
def fleet(pool):
    with Fleet(pool) as started:
        yield started


def ask(node, arguments=""):
    done = node.run(f"nodeagent pool {arguments}", user="alice")
    assert "Traceback" not in done.stderr
    return done.returncode, done.stdout + done.stderr


def report(node, arguments=""):
    code, text = ask(node, f"{arguments} --format json")
    return code, json.loads(text)


def groups(listed):
    return {group["what"]: group["hosts"] for group in listed}


def test_a_bad_night_on_ten_thousand_nodes(pool, fleet):
    there, real = f"--pool {fleet.address}", fleet.template
    assert ask(pool, there) == (3, "UNKNOWN: the collector has no node\n")
    fleet.advertise(
        chain(
            *(ads_of(number, real, CHANGES.get(number)) for number in range(9998)),
            ads_of(9998, real, slots=50),
            ads_of(9999, real, slots=50, kind="Static"),
            ads_of(300, real, sick("overridden: fan (rear); ticket 7"), startd="second@"),
            ads_of(301, real, NO_AGENT, startd="glidein@"),
        )
    )
    pool.write("/etc/nodeagent/conf.d/secret.toml", "[not even toml", "600")

    code, found = report(pool, there)
    assert (code, found["level"], found["nodes"]) == (1, "WARNING", 10000)
    assert found["health"] == {"healthy": 9953, "unhealthy": 43, "expired": 2, "unchecked": 2}
    assert groups(found["unhealthy"]) == {
        "SCRATCH_OK is false": hosts(*range(100, 141)),
        f"{HAS_OASIS} is false": hosts(140),
        "overridden: fan": hosts(300),
        "\x1b[H\tx\nslot1@forged\n": hosts(150),
    }
    assert groups(found["warnings"]) == {"CLOCK_OK is false": hosts(180)}
    assert groups(found["overrides"]) == {"HAS_GCC = false": hosts(181), "A = 1": hosts(181)}
    assert (found["expired"], found["no_agent"]) == (hosts(160, 161), hosts(150, 151, 152))
    assert groups(found["versions"][1:]) == {"0.1.0": hosts(161, 170, 171)}
    assert groups(found["configs"][1:]) == {"0badc0de": hosts(180)}
    assert {(o["attribute"], o["value"], o["usual"], *o["hosts"]) for o in found["odd"]} == {
        ("MEMLOCK_KB", "64", str(UNLIMITED), host(190)),
        ("HAS_UNLIMITED_MEMLOCK", "false", "true", host(190)),
        (REVISION, "30000", "31336", host(191)),
        (HAS_OASIS, "false", "true", host(140)),
        ("HAS_GCC", "false", "true", host(181)),
    }

    text = ask(pool, there)[1]
    assert text.startswith("WARNING: 9,953 of 10,000 nodes healthy, 43 unhealthy, 2 expired")
    assert "wn[00100-00140].example.org" in text
    assert len(text.splitlines()) <= 24
    assert text.replace("\n", "").isprintable()

    assert ask(pool, f"""{there} --constraint 'Machine < "wn00100"'""")[0] == 0
    assert ask(pool, f"""{there} --constraint 'Machine < "wn00200"'""")[0] == 2
    assert report(pool, f"{there} --constraint 'SlotID == 7 || DynamicSlot'")[1]["nodes"] == 2

    code, found = report(pool, f"{there} --match 'MEMLOCK_KB >= 1048576 && TARGET.{HAS_OASIS}'")
    assert (code, found["nodes"], found["matching"]) == (0, 10000, 9973)
    memlock, oasis = found["clauses"]
    assert (memlock["shuts_out"], memlock["hosts"]) == (26, hosts(*range(20), 190))
    assert memlock["values"] == {"MEMLOCK_KB": {str(UNLIMITED): 9974, "64": 21, "undefined": 5}}
    assert (oasis["shuts_out"], oasis["hosts"]) == (6, hosts(140))

    code, text = ask(pool, f"""{there} --match 'GCC_VERSION >= "9" && HAS_PYTON3'""")
    assert (code, text.splitlines()[0]) == (1, "0 of 10,000 nodes could run the job")
    assert '"11.4.1" on 9,975, "8.5.0" on 20, undefined on 5' in text
    assert 'versionGE(GCC_VERSION, "9")' in text
    assert "did you mean HAS_PYTHON3?" in text

    pool.write("/home/alice/big.sub", "executable = absent\nrequest_memory = 100G\nqueue")
    code, found = report(pool, f"{there} --submit big.sub")
    assert (code, found["hosts"]) == (0, hosts(200))
    assert [(c["text"], c["alone"]) for c in found["clauses"] if c["shuts_out"]] == [
        ("TARGET.Memory >= RequestMemory", 9998),
        ('Owner isnt "alice" || TARGET.Memory > 0', 1),
    ]


def test_a_hundred_thousand_slots_are_a_thousand_nodes(pool, fleet):
    """With short ads. benchmarks/collector.py has whole ones."""
    short = {name: fleet.template[name] for name in ("MyType", "MyAddress", "Memory")}
    few = NO_AGENT | {"NODEAGENT_VERSION": "0.2.0", "NODE_IS_HEALTHY": True}
    kinds = ("Static", "Partitionable")
    # Slots are fetched by ranges of host names, which must leave out none of these.
    odd = {0: "!first", 2: "~last", 4: "WN00400.Example.org.", 6: "wn_6", 8: "wn\xe9"}
    changes = [few | {"Machine": odd.get(n, host(n))} for n in range(1000)]
    fleet.advertise(chain(*(ads_of(n, short, changes[n], 100, kinds[n % 2]) for n in range(1000))))
    there = f"--pool {fleet.address}"
    assert ask(pool, there) == (0, "OK: 1,000 of 1,000 nodes healthy\nversion   1,000  0.2.0\n")
    found = report(pool, f"{there} --match 'SlotID == 100 && Memory > 1'")[1]
    assert (found["nodes"], found["matching"], found["clauses"][0]["alone"]) == (1000, 500, 500)
    assert report(pool, f"{there} --constraint 'SlotID > 1'")[1]["nodes"] == 500


def test_the_real_node_and_bad_input(pool):
    config = QUICK.replace("[agent]", '[agent]\nexpire_after = "3s"')
    pool.start_agent(config + '[health]\nrequire = ["HAS_PYTHON3"]')
    pool.expect("NODE_IS_HEALTHY")
    assert ask(pool)[1].startswith("OK: 1 of 1 node healthy\n")
    pool.sh("nodeagent override HAS_PYTHON3=false --for 1h --reason test")
    pool.expect("NODE_IS_HEALTHY", "false")
    code, text = ask(pool)
    assert (code, "HAS_PYTHON3 is false (" in text) == (2, True)
    found = report(pool)[1]
    assert [group["what"] for group in found["overrides"]] == ["HAS_PYTHON3 = false"]
    assert [group["what"] for group in found["versions"]] == [__version__]
    assert len(found["configs"]) == 1
    pool.sh("systemctl stop nodeagent")
    pool.expect("NODEAGENT_EXPIRED", within=90)
    assert ask(pool)[1].startswith("CRITICAL: 0 of 1 node healthy, 1 expired\n")

    as_root = "cd /root; printf 'executable = x\\nqueue' > r.sub; nodeagent pool --submit r.sub"
    assert pool.sh(as_root) == "1 of 1 node could run the job"

    for bad in ("--match 'A &&'", "--constraint '('", "--submit none.sub", "--match A --submit b"):
        assert ask(pool, bad)[0] == 2
    code, found = report(pool, "--pool 127.0.0.1:1")
    assert (code, found["level"], "127.0.0.1:1" in found["error"]) == (3, "UNKNOWN", True)


def test_pool_and_match_agree_on_what_each_name_means(pool):
    """`match` has HTCondor pair the two ads; `pool` makes one ad of them."""
    site = "Shared = 1\nMine = TARGET.Shared + Yours\nSTARTD_ATTRS = $(STARTD_ATTRS) Shared Mine\n"
    pool.configure_condor(
        site + "START = Shared == 1 && TARGET.Shared == 2 && Yours == 3 && MY.Yours =?= undefined"
        " && TARGET.Mine =?= undefined && TARGET.Shared == 1"
    )
    pool.expect("Shared", "1")
    true = ["Shared == 2", "my.shared == 2", "target.Shared == 1", "Mine == 5", "Via == 6", "Yours"]
    true += ['regexp("^\\w+; \\[$", Text)', 'Text != "Shared"', "size({Shared, Mine}) == 2"]
    false = ["MY.Mine == 5", "TARGET.Yours == 3", "Shared == 1", "Text", "Mine - 5", "Nothing"]
    job = 'executable = x\n+Shared = 2\n+Yours = 3\n+Via = Mine + TARGET.Shared\n+Text = "a; ["\n'
    pool.write("/home/alice/a.sub", f"{job}requirements = {' && '.join(true + false)}\nqueue")
    here = json.loads(pool.run("nodeagent match --submit a.sub --format json", user="alice").stdout)
    failing = {(each["side"], each["text"]) for each in here["failing"]}
    assert failing == {*(("job", text) for text in false), ("node", "TARGET.Shared == 1")}
    everywhere = report(pool, "--submit a.sub")[1]["clauses"]
    assert {(each["side"], each["text"]) for each in everywhere if each["shuts_out"]} == failing


def test_a_node_whose_gpus_are_all_in_use_could_still_run_a_gpu_job(pool):
    def matching(capability, cards=2):
        job = (
            f"executable = x\nrequest_gpus = {cards}\ngpus_minimum_capability = {capability}\nqueue"
        )
        pool.write("/home/alice/gpu.sub", job)
        return report(pool, "--submit gpu.sub")[1]["matching"]

    pool.configure_condor("GPU_DISCOVERY_EXTRA = -simulate:1,2")
    pool.restart_condor()
    try:
        pool.expect("GPUs == 2 && GPUs_Capability == 2.0")
        assert [matching(2), matching(3), matching(2, cards=3)] == [1, 0, 0]
        number = pool.submit("request_gpus = 2", "exec sleep 1000")
        eventually(lambda: pool.job(number) == "2", 90, pause=0.3)
        pool.expect("GPUs", "0")
        assert [matching(2), matching(3), matching(2, cards=3)] == [1, 0, 0]
    finally:
        pool.configure_condor("")
        pool.restart_condor()
