"""The config's files: which they are, their text, and their TOML."""

import os
import sys
from typing import Any, Optional

from nodeagent.model import BadInput
from nodeagent.system.host import NOT_THERE, Host
from nodeagent.text import show

DEFAULT_FILE = "/etc/nodeagent/nodeagent.toml"
MAX_FILE_BYTES = 1 << 20


def read_all(path: Optional[str], host: Optional[Host] = None) -> dict[str, str]:
    """Each file's text, in the order in which they apply."""
    return {file: read(file) for file in find_files(path, host or Host())}


def find_files(path: Optional[str], host: Host) -> list[str]:
    main = os.path.abspath(path) if path else host.locate(DEFAULT_FILE)
    folder = os.path.join(os.path.dirname(main), "conf.d")
    try:
        names = sorted(os.listdir(folder))
    except NOT_THERE:
        names = []
    except OSError as error:
        raise BadInput(f"{folder}: {error.strerror}") from None
    drop_ins = [f"{folder}/{n}" for n in names if n.lower().endswith(".toml") and n[0] != "."]
    return [main, *drop_ins] if path or os.path.lexists(main) else drop_ins


def read(file: str) -> str:
    try:
        with open(file, "rb") as source:
            data = source.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise BadInput(f"{file}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return data.decode().removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise BadInput(f"{file}: line {line} is not UTF-8; save the file as UTF-8") from None


def parse(file: str, text: str) -> dict[str, Any]:
    if not any(line.strip()[:1] not in ("", "#") for line in text.splitlines()):
        return {}  # only comments, as packages ship it; this saves loading the slow parser
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise BadInput(f"{file}: its lists or tables are nested too deeply") from None
    except ValueError as error:
        number = str(error).rpartition("at line ")[2].partition(",")[0]
        line = text.split("\n")[int(number) - 1].strip(" \t") if number.isdigit() else ""
        hint = ""
        if "\xa0" in line:
            hint = "; replace its no-break space with a plain one"
        elif str(error).startswith(("Invalid value", "Expected newline")):
            hint = "; text needs straight quotes, and true and false are lower case"
        raise BadInput(f"{file}: {error}{f' in {show(line)}' if line else ''}{hint}") from None
