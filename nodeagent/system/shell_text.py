"""Read what can be read of shell assignments, without running them."""

import re

SUBSTITUTION = r"\$\((?:[^()\n]|\([^()\n]*\))*\)|`[^`\n]*`"


def without_commands(text: str) -> str:
    """Of a command substitution, only the names that it echoes: OSG lists repositories that way."""

    def echoed(command: re.Match[str]) -> str:
        words = re.findall(r"\becho((?:[ \t]+[\w.,-]+)+)\s*(?:[;|)`]|$)", command[0])
        return f",{','.join(' '.join(words).split())},"

    return re.sub(SUBSTITUTION, echoed, text)
