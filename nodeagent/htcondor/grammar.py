"""Text to a tree, for the part of the ClassAd language that `evaluation` covers."""

import re
from typing import Literal, NamedTuple, Optional

from nodeagent.htcondor import classad
from nodeagent.model import Expression, Value
from nodeagent.text import shorten, suggestion

MAX_LENGTH = 4096
MAX_NESTING = 20
ERROR: Value = Expression(expression="error")

# Binary operators, the loosest first. From ARITHMETIC on, a rule cannot have them.
LEVELS = (
    ("||",),
    ("&&",),
    ("==", "!=", "=?=", "=!=", "is", "isnt"),
    ("<", "<=", ">", ">="),
    ("+", "-"),
    ("*", "/", "%"),
)
ARITHMETIC = 4
# With the number of arguments that each takes; None for any.
VERSION_FUNCTIONS: dict[str, Optional[int]] = {
    **{f"version{ending}": 2 for ending in ("GE", "GT", "LE", "LT", "EQ", "cmp")},
    "version_in_range": 3,
}
ALL_FUNCTIONS = {**VERSION_FUNCTIONS, "ifThenElse": 3, "strcat": None}

STRING = r'"(?:\\"|\\(?!")|[^"\\])*"'  # unlike a whole value, it cannot end in a backslash
TOKEN = rf"{STRING}|&&|\|\||=[?!]=|[=!]==|[<>=!]=|=[<>]|<>|[0-9.]+[eE][-+][0-9]+|[\w.]+|\S"
MEANT = {
    **dict.fromkeys(("=", "===", "eq"), "=="),
    **dict.fromkeys(("<>", "!==", "ne"), "!="),
    **dict.fromkeys(("and", "&"), "&&"),
    **dict.fromkeys(("or", "|"), "||"),
    "not": "!",
    "=>": ">=",
    "=<": "<=",
}


class Node(NamedTuple):
    """One part of an expression."""

    kind: Literal["literal", "name", "unary", "chain", "call"]
    words: tuple[str, ...] = ()  # the name, the function in lower case, or the operators
    operands: tuple["Node", ...] = ()
    value: Optional[Value] = None


class Parser:
    """Reads one expression. ValueError tells the admin what is wrong with it.

    `is_rule` leaves out what only computes a value: arithmetic, `?:`, ifThenElse and strcat.
    """

    def __init__(self, text: str, is_rule: bool) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"it is longer than {MAX_LENGTH} characters")
        self.rest: list[str] = ["", *reversed(re.findall(TOKEN, text, re.ASCII))]
        self.is_rule, self.nesting = is_rule, 0
        self.names: dict[str, str] = {}  # as first written, by upper-case name
        self.tree = self._expression()
        self._expect("")

    def _takes(self, token: str) -> bool:
        if is_next := self.rest[-1] == token:
            self.rest.pop()
        return is_next

    def _expect(self, token: str) -> None:
        if not self._takes(token):
            raise self._misplaced(self.rest[-1], f"`{token}`" if token else "an operator")

    def _misplaced(self, token: str, wanted: str) -> ValueError:
        if token.lower() in MEANT:
            return ValueError(f"write `{MEANT[token.lower()]}`, not `{token}`")
        if token in ("'", "\u2018", "\u2019", "\u201c", "\u201d"):
            return ValueError('a string takes plain double quotes, as in "text"')
        if token == '"':
            return ValueError("a string has no closing quote")
        if len(token) == 1 and not token.isprintable():
            return ValueError(f"it holds the invisible character U+{ord(token):04X}")
        if token == "$":
            return ValueError("$(MACRO) is not expanded; write an attribute's bare name")
        if self.is_rule and token in ("+", "-", "*", "/", "%", "?"):
            return ValueError(f"a rule cannot use `{token}`, only comparisons, &&, || and !")
        if token == ")" and not self.nesting:
            return ValueError("a `)` has no `(`")
        place = f"before `{shorten(token, 40)}`" if token else "at the end"
        return ValueError(f"{wanted} is missing {place}")

    def _expression(self) -> Node:
        condition = self._chain(0)
        if self.is_rule or not self._takes("?"):
            return condition
        then = self._nested()
        self._expect(":")
        return Node("call", ("ifthenelse",), (condition, then, self._nested()))

    def _nested(self, is_operand: bool = False) -> Node:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            raise ValueError(f"it is nested more than {MAX_NESTING} deep")
        node = self._operand() if is_operand else self._expression()
        self.nesting -= 1
        return node

    def _chain(self, level: int) -> Node:
        if level == (ARITHMETIC if self.is_rule else len(LEVELS)):
            return self._operand()
        operators, operands = [], [self._chain(level + 1)]
        while self.rest[-1].lower() in LEVELS[level]:
            operators.append(self.rest.pop().lower())
            operands.append(self._chain(level + 1))
        return Node("chain", tuple(operators), tuple(operands)) if operators else operands[0]

    def _operand(self) -> Node:
        token = self.rest.pop()
        if token in ("!", "-"):
            return Node("unary", (token,), (self._nested(is_operand=True),))
        if token == "(":
            inner = self._nested()
            self._expect(")")
            return inner
        if token.lower() == "error":
            return Node("literal", value=ERROR)
        if token.lower() in ("true", "false", "undefined") or re.match(r'(?s)".|\.?[0-9]', token):
            return Node("literal", value=_literal(token))
        if not re.match(r"[A-Za-z_]", token) or token.lower() in ("is", "isnt", "not"):
            raise self._misplaced(token, "a value")
        return self._call(token) if self._takes("(") else self._name(token)

    def _name(self, token: str) -> Node:
        name = token[3:] if token.upper().startswith("MY.") else token
        if name.upper().partition(".")[0] == "TARGET":
            raise ValueError(f"{shorten(token, 60)} is a job's, and there is no job to ask")
        if not name.isidentifier() or name.upper() in ("MY", "PARENT"):
            raise ValueError(f"{shorten(token, 60)} is no attribute's name; a string takes quotes")
        self.names.setdefault(name.upper(), name)
        return Node("name", (name,))

    def _call(self, written: str) -> Node:
        known = VERSION_FUNCTIONS if self.is_rule else ALL_FUNCTIONS
        name = next((each for each in known if each.lower() == written.lower()), None)
        if name is None:
            # A script's line is parsed after root is dropped, too late to import for a suggestion.
            hint = suggestion(written, known) if self.is_rule else ""
            hint = hint or f"; known are {', '.join(known)}"
            raise ValueError(f"unknown function {shorten(written, 60)}{hint}")
        arguments = [self._nested()]
        while self._takes(","):
            arguments.append(self._nested())
        self._expect(")")
        if known[name] not in (None, len(arguments)):
            raise ValueError(f"{name} takes {known[name]} arguments, not {len(arguments)}")
        return Node("call", (name.lower(),), tuple(arguments))


def _literal(token: str) -> Optional[Value]:
    try:
        value = classad.parse(token)
    except ValueError:
        hint = "a version takes quotes" if token.count(".") > 1 else "write it with no unit"
        hint = "drop the leading 0" if re.fullmatch(r"0[0-9]+", token) else hint
        hint = "it is too large" if token.isdigit() and token[0] != "0" else hint
        raise ValueError(f"{shorten(token, 60)} is no number; {hint}") from None
    if value is not None:
        classad.quote(value)  # raises for what HTCondor would take for another value
    return value
