"""ClassAd values as text: the only place that quotes them or reads a literal."""

import re
from typing import Optional

from nodeagent.model import Value, Values

# STARTD_CRON takes lines of up to 64 KiB, and an escaped byte takes four characters.
MAX_VALUE_BYTES = 15 * 1024
STRING = r'"(?:\\"|[^"])*"'
REAL = r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=e))(?:e[-+]?[0-9]+)?"


def quote(value: Value, in_config: bool = False) -> str:
    """The right-hand side that arrives as this value. ValueError says why there is none."""
    text = _render(value)
    if len(text) > 4 * MAX_VALUE_BYTES + 100:
        raise ValueError(f"it is longer than {MAX_VALUE_BYTES // 1024} KiB")
    return text.replace("$", "$(DOLLAR)") if in_config else text


def quote_all(values: Values, in_config: bool = False) -> tuple[dict[str, str], dict[str, str]]:
    """Right-hand sides, sorted by name, and the reason for each value that is refused."""
    quoted, refused = {}, {}
    for name in sorted(values, key=str.lower):
        try:
            quoted[name] = quote(values[name], in_config)
        except ValueError as error:
            refused[name] = str(error)
    return quoted, refused


def parse(text: str) -> Optional[Value]:
    """The value of a literal; ValueError for anything else."""
    text = text.strip()
    words = {"true": True, "false": False, "undefined": None}
    if text.lower() in words:
        return words[text.lower()]
    if re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,18})", text):
        return int(text)
    if re.fullmatch(REAL, text, re.IGNORECASE):
        return float(text)
    if re.fullmatch(STRING, text):
        return text[1:-1].replace('\\"', '"')
    if text.startswith("{") and text.endswith("}"):
        tokens = re.findall(rf'{STRING}|[^,\s"]+|\S', text[1:-1])
        commas, items = tokens[1::2], tokens[::2]
        if set(commas) <= {","} and not any(item.startswith("{") for item in items):
            values = list(map(parse, items))
            if None not in values:
                return values
    raise ValueError("it is not a literal")


def _render(value: Value) -> str:
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, int):
        if not -(2**63) < value < 2**63:
            raise ValueError("HTCondor reads an integer beyond 64 bits as 0")
        return str(value)
    if isinstance(value, float):
        if not abs(value) < float("inf"):
            raise ValueError("it is not a finite number")
        return repr(value)
    if isinstance(value, list):
        return "{" + ", ".join(map(_render, value)) + "}"
    return _string(value) if isinstance(value, str) else _expression(value["expression"])


def _carriable(text: str) -> bytes:
    try:
        data = text.encode()
    except UnicodeError:
        raise ValueError("it is not valid UTF-8") from None
    if len(data) > MAX_VALUE_BYTES:
        raise ValueError(f"it is longer than {MAX_VALUE_BYTES // 1024} KiB")
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    if text.endswith("\\"):
        raise ValueError("it ends in a backslash, which stops every job on HTCondor 25")
    return data


def _survives_config(text: str) -> bool:
    """Config cannot carry a line feed, and expands these two even when they are escaped."""
    return not ("\n" in text or "$$" in text or "$(dollar)" in text.lower())


def _string(text: str) -> str:
    data = _carriable(text)
    if _survives_config(text):
        # In this older ClassAd syntax a backslash escapes a quote and nothing else.
        return '"' + text.replace('"', '\\"') + '"'
    body = re.sub(rb"[^\w ./:,=+-]", lambda byte: b"\\%03o" % ord(byte[0]), data)
    return f'eval("\\"{body.decode()}\\" ")'


def _expression(text: str) -> str:
    _carriable(text)
    if not _survives_config(text):
        raise ValueError("an expression cannot hold $$ or $(DOLLAR)")
    if re.search(r'\\"\s*$', text) or any(s.endswith('\\\\"') for s in re.findall(STRING, text)):
        raise ValueError("a string in it ends in a backslash")
    return text
