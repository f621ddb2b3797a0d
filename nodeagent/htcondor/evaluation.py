"""What an expression is worth, with no HTCondor to ask and exactly as HTCondor would find it.

None is undefined. tests/pool/test_evaluation.py holds all this against HTCondor's own evaluator.
"""

import math
import operator
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, Optional, Union

from nodeagent.htcondor import grammar
from nodeagent.htcondor.grammar import Node, Parser
from nodeagent.model import Value

ERROR = grammar.ERROR  # compare with `is`
MAX_DEPTH = 200  # of operators and attributes within each other
LookUp = Callable[[str], Optional[Value]]

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
SUMS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
}


class Rule(NamedTuple):
    """A parsed expression."""

    names: tuple[str, ...]  # the attributes that it refers to, as written but with no MY.
    tree: Node

    def evaluate(self, look_up: LookUp) -> Optional[Value]:
        """ERROR too if it needs an attribute that refers to itself, or that is beyond `grammar`."""
        try:
            return _Evaluation(look_up).value(self.tree, 0)
        except ValueError:
            return ERROR


@lru_cache(maxsize=4096)
def parse(text: str, is_rule: bool = True) -> Rule:
    """ValueError says what is wrong. What is no rule may also compute a value; see `Parser`."""
    parser = Parser(text, is_rule)
    return Rule(tuple(parser.names.values()), parser.tree)


class _Evaluation:
    """One evaluation, in which each attribute is worked out once."""

    def __init__(self, look_up: LookUp) -> None:
        self.look_up = look_up
        self.known: dict[str, Optional[Value]] = {}

    def value(self, node: Node, depth: int) -> Optional[Value]:
        if depth > MAX_DEPTH:
            raise ValueError("it is too deep, or refers to itself")
        if node.kind == "literal":
            return node.value
        word, depth = node.words[0], depth + 1
        if node.kind == "name":
            return self._attribute(word, depth)
        first, rest = self.value(node.operands[0], depth), node.operands[1:]
        if node.kind == "unary":
            return _not(first) if word == "!" else _negative(first)
        if word == "ifthenelse":
            truth = _truth(first)
            return self.value(rest[0 if truth else 1], depth) if isinstance(truth, bool) else truth
        if node.kind == "call":
            return _call(word, [first, *(self.value(each, depth) for each in rest)])
        for word, operand in zip(node.words, rest):
            if word in ("&&", "||") and _truth(first) is (word == "||"):
                return word == "||"
            first = _binary(word, first, self.value(operand, depth))
        return first

    def _attribute(self, name: str, depth: int) -> Optional[Value]:
        if name.upper() not in self.known:
            value = self.look_up(name)
            if isinstance(value, dict):
                value = self.value(parse(value["expression"], is_rule=False).tree, depth)
            self.known[name.upper()] = value
        return self.known[name.upper()]


def _truth(value: Optional[Value]) -> Optional[Value]:
    """A number counts as a boolean; a string or a list is an error."""
    return None if value is None else bool(value) if isinstance(value, (int, float)) else ERROR


def _not(value: Optional[Value]) -> Optional[Value]:
    truth = _truth(value)
    return not truth if isinstance(truth, bool) else truth


def _negative(value: Optional[Value]) -> Optional[Value]:
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        return _wrapped(-value)
    return None if value is None else ERROR


def _binary(word: str, left: Optional[Value], right: Optional[Value]) -> Optional[Value]:
    if word in ("=?=", "is", "=!=", "isnt"):
        if isinstance(left, list) and isinstance(right, list):
            return ERROR
        return (type(left) is type(right) and left == right) is (word in ("=?=", "is"))
    if word in ("&&", "||"):  # the left side has not decided it
        left, right = _truth(left), _truth(right)
        if left is ERROR or right is ERROR:
            return ERROR
        return None if left is None and right is not (word == "||") else right
    if left is ERROR or right is ERROR:
        return ERROR
    if left is None or right is None:
        return None
    if isinstance(left, str) and isinstance(right, str) and word in COMPARISONS:
        return COMPARISONS[word](_bytes(left).lower(), _bytes(right).lower())
    if not (isinstance(left, (int, float)) and isinstance(right, (int, float))):
        return ERROR
    if isinstance(left, float) or isinstance(right, float):
        left, right = float(left), float(right)
    return COMPARISONS[word](left, right) if word in COMPARISONS else _arithmetic(word, left, right)


def _arithmetic(word: str, left: float, right: float) -> Value:
    """Where HTCondor would go on with -INF or NaN, this gives an error."""
    if word in SUMS:
        result = SUMS[word](left, right)
    elif not isinstance(left, float) and right:
        quotient = abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)
        result = quotient if word == "/" else left - quotient * right
    elif word == "/" and right:
        result = left / right
    else:
        return ERROR
    return _wrapped(result) if math.isfinite(result) else ERROR


def _wrapped(number: Union[int, float]) -> Value:
    """An integer has 64 bits."""
    return (number + 2**63) % 2**64 - 2**63 if isinstance(number, int) else number


def _call(function: str, arguments: list[Optional[Value]]) -> Optional[Value]:
    faults = [each for each in arguments if each is None or each is ERROR]
    if function == "strcat":
        return faults[0] if faults else "".join(map(_text, arguments))
    if None in (arguments[1:] if function == "version_in_range" else arguments):
        return None
    if faults:
        return ERROR
    version, *bounds = (_bytes(_text(each)) for each in arguments)
    if function == "version_in_range":
        return _version_order(bounds[0], version) <= 0 and _version_order(version, bounds[1]) <= 0
    order = _version_order(version, bounds[0])
    if function == "versioncmp":
        return order
    return bool(getattr(operator, function.removeprefix("version"))(order, 0))


def _text(value: Optional[Value]) -> str:
    if isinstance(value, list):
        raise ValueError("a list is not turned into text")
    if isinstance(value, float) and value:
        return f"{value:.15E}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _bytes(text: str) -> bytes:
    """HTCondor compares bytes, and knows the letter case of ASCII only."""
    return text.encode(errors="replace")


def _version_order(left: bytes, right: bytes) -> int:
    """Where the two part, more leading zeros come first, then the shorter number, then the byte."""
    differences = (at for at, (one, other) in enumerate(zip(left, right)) if one != other)
    parting = next(differences, min(len(left), len(right)))
    start = len(left[:parting].rstrip(b"0123456789"))
    numbers = [re.findall(rb"^[0-9]*", each[start:])[0] for each in (left, right)]
    if all(numbers):
        zeros = [len(each[:-1]) - len(each[:-1].lstrip(b"0")) for each in numbers]
        if zeros[0] != zeros[1]:
            return zeros[1] - zeros[0]
        if not zeros[0] and len(numbers[0]) != len(numbers[1]):
            return len(numbers[0]) - len(numbers[1])
    one, other = (each[parting : parting + 1] for each in (left, right))
    return int.from_bytes(one, "big", signed=True) - int.from_bytes(other, "big", signed=True)
