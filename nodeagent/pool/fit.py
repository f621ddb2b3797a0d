"""How many nodes could run a job, and which clauses shut out the others."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple, TypedDict

from nodeagent.htcondor import clauses, hints
from nodeagent.htcondor.matching import Ad, Side
from nodeagent.htcondor.tools import NO_FILES, Installation
from nodeagent.model import Problem
from nodeagent.pool import pairing
from nodeagent.pool.collector import NOT_DYNAMIC, Collector, read_rows, row_options, text_of
from nodeagent.pool.pairing import Clause, Pairing, Plan

FAILURE = "HTCondor cannot evaluate the job"


class ClauseReport(TypedDict):
    """What one clause does to the pool."""

    side: Side
    text: str
    shuts_out: int
    alone: int  # nodes that could run the job but for this clause
    hosts: list[str]  # those nodes
    values: dict[str, dict[str, int]]  # by name, how many nodes have each value
    hint: str


class Fit(TypedDict):
    """`pool --match` and `pool --submit` with `--format json`."""

    nodes: int
    matching: int
    hosts: list[str]  # those that match
    clauses: list[ClauseReport]  # all of the job's, and those of nodes that shut it out


class Outcome(NamedTuple):
    """How the job fares on one slot."""

    failing: list[Clause]
    plan: Plan
    answers: list[str]


def count(collector: Collector, job: Ad, is_whole: bool, folder: str) -> Fit:
    job = bracketed(job, folder)
    pairs, defined = Pairing(job, is_whole), set(job)
    plans: list[Plan] = []  # by the number of the pair; slots that are alike share one
    numbers: dict[tuple[str, str], int] = {}
    by_host: dict[str, set[int]] = defaultdict(set)
    with open(f"{folder}/pairs", "w", encoding="utf-8") as file:
        for host, slot in read_slots(collector, pairing.attributes_to_fetch(job, is_whole)):
            plan, constants = pairs.pair(slot)
            if (number := numbers.setdefault((constants, plan.text), len(plans))) == len(plans):
                plans.append(plan)
                file.write(f"[ Pair = {number}; {constants}{plan.text} ]\n")
            by_host[host].add(number)
            defined.update(slot)
    outcomes = evaluate(plans, f"{folder}/pairs") if plans else {}
    of_hosts = {host: [outcomes[n] for n in sorted(its)] for host, its in by_host.items()}
    fit = tally(pairs.jobs_clauses, of_hosts)
    add_hints(fit, defined, collector)
    return fit


def evaluate_file(form: str, path: str, *options: str) -> Iterator[str]:
    source = (f"-ads:{form}", path, "-sort", "no")
    return Installation(env=NO_FILES).stream("condor_status", *source, *options, failure=FAILURE)


def bracketed(job: Ad, folder: str) -> Ad:
    with open(f"{folder}/job", "w", encoding="utf-8", errors="surrogateescape") as file:
        file.writelines(f"{name} = {text}\n" for name, text in job.items())
    return pairing.parse("".join(evaluate_file("long", f"{folder}/job", "-af", "string(self)")))


def read_slots(collector: Collector, names: list[str]) -> Iterator[tuple[str, Ad]]:
    """Each slot's host, and these attributes unevaluated. A host's equal slots are given once."""
    # Naming attributes in a branch that is never taken gets them into the projection.
    column = f"true ? string(self) : {{{', '.join(['Machine', *names])}}}"
    seen = set()
    for line in collector.lines_of_all_slots([*collector.constraints, NOT_DYNAMIC], "-af", column):
        if (digest := hash(line)) not in seen:
            seen.add(digest)
            slot = pairing.parse(line)
            yield text_of(slot.get("machine", "")).lower(), slot


def evaluate(plans: list[Plan], path: str) -> dict[int, Outcome]:
    columns = ["Pair", *(f"Answer{at}" for at in range(max(plan.width for plan in plans)))]
    outcomes = {}
    for number, *answers in read_rows(evaluate_file("new", path, *row_options(columns))):
        plan = plans[int(number)]
        failing = [clause for clause, at in plan.tests.items() if answers[at] != "true"]
        kept = list(map(sys.intern, answers[: plan.width]))
        outcomes[int(number)] = Outcome(without_echoes(failing), plan, kept)
    if len(outcomes) < len(plans):
        raise Problem(f"{FAILURE} on some slots; leave them out with --constraint")
    return outcomes


def without_echoes(failing: list[Clause]) -> list[Clause]:
    """Job and node both test a request for memory and the like. That is one obstacle, not two."""
    if not failing[1:]:
        return failing
    asked = {name for each in failing if each.side == "job" for name in requests_in(each.text)}
    return [each for each in failing if each.side == "job" or not asked & requests_in(each.text)]


@cache
def requests_in(clause: str) -> set[str]:
    names = (hints.plain(name).lower() for name in clauses.references(clause))
    return {name for name in names if name.startswith("request")}


def tally(jobs_clauses: list[Clause], outcomes: dict[str, list[Outcome]]) -> Fit:
    """A node is as good as its best slot."""
    matching = []
    shut_out: Counter[Clause] = Counter()
    alone: dict[Clause, list[str]] = defaultdict(list)
    values: Counter[tuple[tuple[Clause, str], str]] = Counter()
    for host in sorted(outcomes):
        best = min(outcomes[host], key=lambda outcome: len(outcome.failing))
        values.update((named, best.answers[at]) for named, at in best.plan.values.items())
        if not best.failing:
            matching.append(host)
            continue
        only = {each.failing[0] for each in outcomes[host] if len(each.failing) == 1}
        shut_out.update(only or best.failing)
        for clause in only:
            alone[clause].append(host)
    listed = {
        clause: ClauseReport(
            side=clause.side,
            text=clause.text,
            shuts_out=shut_out[clause],
            alone=len(alone[clause]),
            hosts=alone[clause],
            values={},
            hint="",
        )
        for clause in (*jobs_clauses, *shut_out)
    }
    for ((clause, name), value), nodes in values.most_common():
        if clause in listed:
            listed[clause]["values"].setdefault(name, {})[value] = nodes
    ranked = sorted(listed.values(), key=lambda each: (-each["alone"], -each["shuts_out"]))
    return Fit(nodes=len(outcomes), matching=len(matching), hosts=matching, clauses=ranked)


def add_hints(fit: Fit, defined: set[str], collector: Collector) -> None:
    common_names = cache(collector.common_names)
    for clause in fit["clauses"]:
        if clause["side"] == "job":
            # Of a name's values a string, if it has any, sorts first.
            samples = {name: min(values) for name, values in clause["values"].items()}
            clause["hint"] = hints.version_as_text(clause["text"], samples)
            if clause["shuts_out"] and (unknown := hints.unknown_names(clause["text"], defined)):
                guess = hints.misspelling(unknown, common_names())
                clause["hint"] = f"no node defines {', '.join(unknown)}{guess and f'; {guess}'}"
