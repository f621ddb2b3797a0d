"""Timing in turns, and the rows of the one table."""

import statistics
import subprocess
import time


def row(what, ours, peer="", verdict=""):
    print(f"| {what:58} | {ours:>24} | {peer:>26} | {verdict:22} |", flush=True)


def heading():
    row("what", "nodeagent", "peer", "ratio; goal")
    row("---", "---:", "---:", "---")


def ms(seconds):
    return f"{seconds * 1000:.1f} ms" if seconds < 0.1 else f"{seconds * 1000:.0f} ms"


def in_turns(rounds, *contenders):
    """The median seconds of each, after one round that warms the caches."""
    times = [[] for _ in contenders]
    for _ in range(rounds + 1):
        for taken, contender in zip(times, contenders):
            started = time.perf_counter()
            contender()
            taken.append(time.perf_counter() - started)
    return [statistics.median(taken[1:]) for taken in times]


def command(*argv, codes=(0,), **options):
    def run():
        done = subprocess.run(argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **options)
        assert done.returncode in codes, done.stderr

    return run
