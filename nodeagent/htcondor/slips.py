"""Mistakes that show in any ClassAd expression, with no parser for the whole language."""

import re

from nodeagent.htcondor.grammar import TOKEN

PAIRS = {")": "(", "]": "[", "}": "{"}
NEED_TWO_SIDES = ("&&", "||", "==", "!=", "=?=", "=!=", "<=", ">=", "*", "/", "is", "isnt")


def is_value(token: str) -> bool:
    return bool(re.match(r'"|\w', token)) and token not in NEED_TWO_SIDES


def first_in(text: str) -> str:
    """Finding none does not mean that HTCondor will take it."""
    tokens = [token.lower() for token in re.findall(TOKEN, text, re.ASCII)]
    if re.search(r"'|/\*|//", "".join(token for token in tokens if token[0] != '"')):
        return ""  # quoted names and comments can hold anything
    opened: list[str] = []
    for before, token in zip(["(", *tokens], [*tokens, ""]):
        if token == '"':
            return "a string has no closing quote"
        if token in PAIRS.values():
            opened.append(token)
        elif token in PAIRS and (not opened or opened.pop() != PAIRS[token]):
            return f"a `{token}` has no `{PAIRS[token]}`"
        if token == "=" and "[" not in opened:
            return "write `==`, not `=`"
        if is_value(before) and is_value(token) and '"' not in (before[0], token[0]):
            return f"an operator is missing before `{token}`"
        wants_value = before in (*NEED_TWO_SIDES, "<", ">", "+", "-", "!", "(")
        if wants_value and (token in ("", *NEED_TWO_SIDES) or (token == ")" and before != "(")):
            return f"a value is missing after `{before}`"
    return f"a `{opened[-1]}` is not closed" if opened else ""
