"""Take a ClassAd expression apart. What the parts are worth is for HTCondor's tools to say."""

import re

from nodeagent.htcondor.classad import STRING

TOKEN = re.compile(rf"{STRING}|&&|\|\||=[?!]=|[<>=!]=|[A-Za-z_][\w.]*|[0-9][\w.]*|\S")
WORDS = {"true", "false", "undefined", "error", "is", "isnt"}


def split(expression: str) -> list[str]:
    """The clauses that must all be true."""
    expression = expression.strip()
    outer, depth = [], 0
    for token in TOKEN.finditer(expression):
        depth -= token[0] in ")]}"
        if depth == 0:
            outer.append(token)
        depth += token[0] in "([{"
    symbols = [token[0] for token in outer]
    if symbols == ["(", ")"]:
        return split(expression[1:-1])
    if "&&" not in symbols or "||" in symbols or "?" in symbols:
        return [expression]
    cuts = [at for token in outer if token[0] == "&&" for at in token.span()]
    bounds = [0, *cuts, len(expression)]
    return [part for a, b in zip(bounds[::2], bounds[1::2]) for part in split(expression[a:b])]


def references(expression: str) -> list[str]:
    """The attributes that it names, as they are written."""
    tokens = [*TOKEN.findall(expression), ""]
    names = (
        token
        for token, following in zip(tokens, tokens[1:])
        if token.partition(".")[0].isidentifier()
        and following != "("
        and token.lower() not in WORDS
    )
    return list(dict.fromkeys(names))
