"""The agent's evaluator against HTCondor's own."""

import random
import shlex

import pytest

from nodeagent.htcondor import classad, evaluation, grammar

AD = {
    "Yes": True,
    "No": False,
    "Count": 3,
    "Large": 2**53 + 1,
    "Level": 12.8,
    "Word": "false",
    "Version": "12.2.0",
    "Follows": {"expression": "Count * 2 > 5 && Missing"},
    "Broken": {"expression": "Word > 1"},
}
LIST = {"Cards": ["a", 1]}
WORDS = r"""
    true FALSE undefined Error 0 1 2 7 0.0 1.0 2.5 .5 1e3 1E-2 9007199254740992.0
    "" "a" "A" "b" "_" "é" "É" "1" "a\"b" "a\b" "12.10" "12.2" yes MY.count my.WORD Missing
"""
ATOMS = [*WORDS.split(), *AD]


def version(rng):
    return '"' + "".join(rng.choices("00119..a-é", k=rng.randrange(6))) + '"'


def generated(rng, depth, is_rule, atoms):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(atoms)

    def inner(atoms=atoms):
        return generated(rng, depth - 1, is_rule, atoms)

    choice = rng.random()
    if choice < 0.6:
        levels = grammar.LEVELS[: grammar.ARITHMETIC] if is_rule else grammar.LEVELS
        word = rng.choice(rng.choice(levels))
        gap = " " if word.isalpha() else rng.choice(["", " "])
        text = f"{inner()}{gap}{word}{gap}{inner()}"
        return f"({text})" if rng.random() < 0.5 else text
    if choice < 0.75:
        return rng.choice("!!-") + inner()
    if choice < 0.8 and not is_rule:
        return f"{inner()} ? {inner()} : {inner()}"
    known = grammar.VERSION_FUNCTIONS if is_rule else grammar.ALL_FUNCTIONS
    name = rng.choice(list(known))
    arguments = (rng.choice([inner(ATOMS), version(rng)]) for _ in range(known[name] or 2))
    return f"{name}({', '.join(arguments)})"


def cases(seed, count):
    """Each is a text, and whether it is a rule."""
    rng, atoms = random.Random(seed), [*ATOMS, *LIST]
    for _ in range(count):
        is_rule = rng.random() < 0.6
        yield generated(rng, rng.randint(1, 4), is_rule, atoms), is_rule
        yield f"versioncmp({version(rng)}, {version(rng)})", True


def disagreements(run, batch):
    """`run` takes a shell command and its input."""
    ad = {**AD, **LIST}
    upper = {name.upper(): value for name, value in ad.items()}
    values, ads = [], []
    for text, is_rule in batch:
        values.append(evaluation.parse(text, is_rule).evaluate(lambda n: upper.get(n.upper())))
        lines = (f"{n} = {classad.quote(v)}\n" for n, v in ad.items())
        ads.append(f"{''.join(lines)}X = {text}\n")
    kinds = ("Undefined", "Error", "Boolean", "Integer", "Real", "String", "List")
    kind = "".join(f'is{each}(X) ? "{each}" : ' for each in kinds) + '"other"'
    shown = f"-af {shlex.quote(kind)} 'isList(X) || isError(X) || isUndefined(X) ? 0 : string(X)'"
    command = f"CONDOR_CONFIG=ONLY_ENV condor_status -ads - {shown}"
    numbered = (f'Name = "{at:06}"\nMachine = "{at:06}"\n{each}' for at, each in enumerate(ads))
    rows = run(f"{command}; echo end", stdin="\n".join(numbered)).split("\n")[:-1]
    assert len(rows) == len(batch)
    return [
        (text, value, row)
        for (text, _), value, row in zip(batch, values, rows)
        if not is_same(value, *row.split(" ", 1))
    ]


def is_same(value, kind, text):
    if kind == "Real":
        return type(value) is float and value == pytest.approx(float(text), rel=1e-14)
    special = {"Undefined": None, "Error": evaluation.ERROR, "List": LIST["Cards"], "String": text}
    theirs = special[kind] if kind in special else classad.parse(text)
    return repr(value) == repr(theirs)


def test_generated_expressions_are_worth_what_htcondor_finds(booted):
    assert disagreements(booted.sh, list(cases(seed=1, count=3000)))[:10] == []
