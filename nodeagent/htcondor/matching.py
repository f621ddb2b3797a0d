"""Hold a job against this node's slots with HTCondor's own tools. Runs in a child."""

import re
from typing import Literal, TypedDict

from nodeagent.htcondor import clauses
from nodeagent.htcondor.startd import Startd
from nodeagent.htcondor.tools import Installation
from nodeagent.model import BadInput

Ad = dict[str, str]  # attribute names, and their expressions as text


Side = Literal["job", "node"]


class Clause(TypedDict):
    """One part of the job's or the node's requirements, evaluated."""

    side: Side
    text: str
    result: str
    values: dict[str, str]  # of the attributes that it names


class Verdict(TypedDict):
    """How a job fares on one slot."""

    slot: str
    clauses: list[Clause]
    known: list[str]  # the attributes of both ads


def parse_ads(long_form: str) -> list[Ad]:
    blocks = (re.findall(r"(?m)^(\w+) ?= ?(.*)$", block) for block in long_form.split("\n\n"))
    return [dict(block) for block in blocks if block]


def job_from_submit(condor: Installation, text: str, folder: str) -> Ad:
    with open(f"{folder}/job.sub", "w", encoding="utf-8") as file:
        file.write(text)
    # Only the requirements matter, so the job's files need not be at hand.
    options = (
        "-disable",
        "-append",
        "transfer_executable=false",
        "-append",
        f"initialdir={folder}",
    )
    result = condor.run("condor_submit", *options, "-dry-run", "-", f"{folder}/job.sub", timeout=40)
    ads = parse_ads(result.out)
    if result.code or not ads:
        raise BadInput(f"condor_submit makes no job of it: {result.complaint()}")
    return ads[0]


def job_from_expression(condor: Installation, expression: str) -> Ad:
    if condor.rejects(expression):
        raise BadInput(f"HTCondor cannot parse {expression}")
    return {"Requirements": expression}


def requirements(ad: Ad, name: str = "Requirements", depth: int = 3) -> list[str]:
    """An ad's clauses. One that is only a name, such as Start, is replaced by its own clauses."""
    own = {key.lower(): text for key, text in ad.items()}
    found = []
    for clause in clauses.split(own.get(name.lower(), "true")):
        is_own = depth and clause.lower() in own and clauses.references(own[clause.lower()])
        found += requirements(ad, clause, depth - 1) if is_own else [clause]
    return found


def evaluate(
    condor: Installation, job: Ad, slot: Ad, questions: list[tuple[Side, str]], folder: str
) -> list[str]:
    """Each question is an expression, and the side in whose ad it is to stand."""
    for side, ad in (("job", job), ("node", slot)):
        asked = {f"Question{at}": text for at, (s, text) in enumerate(questions) if s == side}
        with open(f"{folder}/{side}", "w", encoding="utf-8") as file:
            file.writelines(f"{name} = {text}\n" for name, text in {**ad, **asked}.items())
        # classad_eval reads the bracketed form only.
        converted = condor.run("condor_status", "-ads", f"{folder}/{side}", "-long:new")
        text = converted.output(f"HTCondor cannot read the {side}'s ad").strip().strip("{}")
        with open(f"{folder}/{side}", "w", encoding="utf-8") as file:
            file.write(text)
    names = [
        f"{'MY' if s == 'job' else 'TARGET'}.Question{at}" for at, (s, _) in enumerate(questions)
    ]
    ads = ("-my-file", f"{folder}/job", "-target-file", f"{folder}/node")
    answers = condor.run("classad_eval", *ads, "-quiet", *names).output("classad_eval failed")
    return answers.strip().split("\n")[-len(names) :]


def judge(condor: Installation, job: Ad, slot: Ad, is_whole_job: bool, folder: str) -> list[Clause]:
    parts: list[tuple[Side, str]] = [("job", text) for text in requirements(job)]
    parts += [("node", text) for text in requirements(slot)] if is_whole_job else []
    named = [(side, name) for side, text in parts for name in clauses.references(text)]
    # As in a match, a number other than 0 counts as true.
    tests = [(side, f"({text}) ? true : false") for side, text in parts]
    questions = list(dict.fromkeys(tests + named))
    answers = dict(zip(questions, evaluate(condor, job, slot, questions, folder)))
    return [
        Clause(
            side=side,
            text=text,
            result=answers[test],
            values={name: answers[side, name] for name in clauses.references(text)},
        )
        for (side, text), test in zip(parts, tests)
    ]


def best_slot(startd: Startd, job: Ad, is_whole_job: bool, folder: str) -> Verdict:
    """The verdict of the slot that comes closest, of one slot of each type."""
    slots = parse_ads(startd.slots("-long"))
    if not slots:
        raise BadInput("the startd has no slot")
    kinds = {slot.get("SlotTypeID"): slot for slot in reversed(slots)}
    verdicts = [(judge(startd, job, slot, is_whole_job, folder), slot) for slot in kinds.values()]
    found, slot = min(verdicts, key=lambda v: sum(clause["result"] != "true" for clause in v[0]))
    return {
        "slot": slot.get("Name", "").strip('"'),
        "clauses": found,
        "known": [*slot, *job],
    }
