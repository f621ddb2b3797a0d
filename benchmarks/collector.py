"""`nodeagent pool` against `condor_status -long`, on a real collector with whole ads."""

from itertools import chain

from benchmarks.table import in_turns, row
from tests.pool.fleet import Fleet, ads_of
from tests.pool.pool import Pool

POOLS = {
    "1,000 nodes": (1000, 1, "Partitionable"),
    "10,000 nodes": (10_000, 1, "Partitionable"),
    "10,000 nodes, 90,000 dynamic slots": (10_000, 10, "Partitionable"),
    "10,000 nodes, 100,000 static slots": (10_000, 10, "Static"),
}
OURS = {
    "pool": "",
    "--match": "--match 'HAS_GCC && MEMLOCK_KB > 64'",
    "--submit": "--submit job.sub",
}
# Runs a command, and prints its exit code and the KiB of its largest process. As a subreaper it
# also counts those that the command does not wait for.
METER = """
import ctypes, os, resource, subprocess, sys
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
try:
    while True:
        os.wait()
except ChildProcessError:
    print(code, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def trouble(number):
    status = f"SCRATCH_OK is false (/pool has {number % 190 / 10} GB free, under 20 GB)"
    return {"NODE_IS_HEALTHY": False, "NODE_STATUS": status} if number % 20 == 0 else {}


def compare(node, title, address):
    commands = {
        name: f"nodeagent pool {options} --pool {address}" for name, options in OURS.items()
    }
    commands["peer"] = f"condor_status -pool {address} -long"
    peaks = {}

    def metered(name):
        def run():
            answer = node.sh(f"python3 meter.py {commands[name]}", user="alice", timeout=900)
            code, kibibytes = map(int, answer.split())
            assert code == (name == "pool"), f"{commands[name]} exits {code}"
            peaks[name] = kibibytes >> 10

        return run

    seconds = dict(zip(commands, in_turns(3, *map(metered, commands))))
    figures = {name: f"{seconds[name]:.2f} s, {peaks[name]} MiB" for name in commands}
    for name in OURS:
        ratio = f"{seconds['peer'] / seconds[name]:.1f}; 1"
        row(f"collector: {title}: {name}", figures[name], f"-long {figures['peer']}", ratio)


def main(deb):
    node = Pool("forky")
    try:
        node.boot()
        node.install(deb)
        node.write("/home/alice/meter.py", METER)
        node.write("/home/alice/job.sub", "executable = x\nrequirements = HAS_GCC\nqueue")
        for title, (nodes, slots, kind) in POOLS.items():
            with Fleet(node) as fleet:
                ads = (ads_of(n, fleet.template, trouble(n), slots, kind) for n in range(nodes))
                fleet.advertise(chain.from_iterable(ads))
                compare(node, title, fleet.address)
    finally:
        node.destroy()
