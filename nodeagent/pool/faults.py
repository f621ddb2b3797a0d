"""Take apart NODE_STATUS, NODE_WARNINGS and NODEAGENT_OVERRIDES, so that nodes can be grouped."""

import re

VERDICT = r" (?:is (?:false|undefined|error|0)|warns)(?= \(|; |$)"
# The agent's are shorter. A site's script may print anything.
MAX_LENGTH = 4000


def split(text: str) -> list[str]:
    """The entries of "A is false (why); B is false (why)". A reason can hold "; " and brackets."""
    text = text[:MAX_LENGTH]
    if text.startswith("overridden: "):
        return [text]
    is_balanced = text.count("(") == text.count(")")
    entries: list[str] = []
    for piece in text.split("; ") if text else ():
        last = entries[-1] if entries else ""
        is_open = last.count("(") > last.count(")")
        # After a stray bracket, or a cut at the length limit, only the form of an entry can tell.
        starts_anew = not is_balanced and last.endswith(")") and re.search(VERDICT, piece)
        if is_open and not starts_anew:
            entries[-1] += f"; {piece}"
        else:
            entries.append(piece)
    if entries[1:] and entries[-1].endswith("...") and " (" not in entries[-1]:
        entries.pop()  # cut off before it says what is wrong
    return entries


def subject(entry: str) -> str:
    """What is the same on each node that has this fault: all but the reason and its figures."""
    if verdict := re.search(VERDICT, entry):
        return entry[: verdict.end()]
    if re.match(r"overridden: |\w+ = ", entry):
        return entry.partition(" (")[0]
    return re.sub(r"\b\d+(\.\d+)?", "N", entry.partition(" (")[0])  # of a site's own script
