"""All of a probe's access to the node, under a root, so that a captured node can stand in."""

import errno
import json
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, Optional, TypeVar

from nodeagent.model import Reading

MAX_FILE_BYTES = 32 << 20
# What a capture holds besides files: what programs, libraries and xattrs answered.
ANSWERS = "/answers.json"
NOT_THERE = (FileNotFoundError, NotADirectoryError)
Answer = TypeVar("Answer")


def natural_order(text: str) -> list[Any]:
    """A sort key that puts version 1.10 after 1.9."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", text))]


class Host:
    """The live node or, given a root, a captured one in that folder."""

    def __init__(self, root: Optional[str] = None) -> None:
        self.live = root is None
        self.root = os.path.abspath(root).rstrip("/") if root else ""

    def locate(self, path: str) -> str:
        """The path to hand to the kernel. Under a root, not even a link leads out of it."""
        return self.root + self.resolve(path) if self.root else path

    def steps(self, path: str) -> Iterator[tuple[str, str]]:
        """Every file that the lookup of a path passes, with its target if it is a link."""
        here, rest, links = "", path.split("/")[::-1], 0
        while rest:
            part = rest.pop()
            if part in ("", ".", ".."):
                here = here.rpartition("/")[0] if part == ".." else here
                yield here or "/", ""
                continue
            step = f"{here}/{part}"
            target = os.readlink(self.root + step) if os.path.islink(self.root + step) else ""
            yield step, target
            if not target:
                here = step
                continue
            links += 1
            if links > 40:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            here = "" if target.startswith("/") else here
            rest += target.split("/")[::-1]

    def resolve(self, path: str) -> str:
        return list(self.steps(path))[-1][0]

    def read(self, path: str, size: int = MAX_FILE_BYTES) -> str:
        """The start of a file, as text."""
        data = bytearray()
        file = os.open(self.locate(path), os.O_RDONLY | os.O_NONBLOCK)
        try:
            while chunk := os.read(file, min(65536, size - len(data))):
                data += chunk
        finally:
            os.close(file)
        return data.decode(errors="replace").removeprefix("\ufeff")

    def text(self, path: str) -> str:
        """A file's text, or "" if it cannot be read."""
        try:
            return self.read(path).strip()
        except OSError:
            return ""

    def entries(self, path: str) -> list[str]:
        try:
            return os.listdir(self.locate(path))
        except OSError:
            return []

    def stat(self, path: str) -> Optional[os.stat_result]:
        try:
            return os.stat(self.locate(path))
        except (*NOT_THERE, PermissionError):
            return None

    def is_folder(self, path: str) -> bool:
        found = self.stat(path)
        return found is not None and stat.S_ISDIR(found.st_mode)

    def is_program(self, path: str) -> bool:
        found = self.stat(path)
        if found is None or not stat.S_ISREG(found.st_mode):
            return False
        return os.access(self.locate(path), os.X_OK) if self.live else bool(found.st_mode & 0o001)

    def may_use(self, device: str) -> bool:
        """Whether a job could open a device. A capture with no answer to that counts as yes."""
        answer = self.ask(
            f"open {device}", lambda: os.access(self.root + device, os.R_OK | os.W_OK)
        )
        return answer is not False

    def glob(self, pattern: str) -> list[str]:
        """The paths that exist and match, highest version first."""
        paths = [""]
        for part in filter(None, pattern.split("/")):
            if set(part).isdisjoint("*?["):
                paths = [f"{path}/{part}" for path in paths]
            else:
                paths = [
                    f"{path}/{name}"
                    for path in paths
                    for name in self.entries(path or "/")
                    if fnmatchcase(name, part) and name.startswith(".") == part.startswith(".")
                ]
        found = [path or "/" for path in paths if self.stat(path or "/")]
        return sorted(found, key=natural_order, reverse=True)

    def touch(self, path: str) -> bool:
        """Make the file system answer, which `stat` does not. False for an empty file or folder."""
        located = self.locate(path)
        self.room(path)
        if os.path.isdir(located):
            with os.scandir(located) as entries:
                return any(entries)
        file = os.open(located, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return bool(os.read(file, 1))
        finally:
            os.close(file)

    def room(self, path: str) -> Optional[os.statvfs_result]:
        """None on CVMFS, whose client aborts at `statvfs` if it cannot write to its cache."""
        with suppress(PermissionError):
            if self.xattr(path, "user.pid"):
                return None
        return os.statvfs(self.locate(path))

    def xattr(self, path: str, name: str) -> Optional[str]:
        """None if there is no such attribute. A capture does not hold it."""
        try:
            return os.getxattr(self.locate(path), name).decode(errors="replace")
        except OSError as error:
            if error.errno in (errno.ENODATA, errno.ENOTSUP):
                return None
            raise

    def number_xattr(self, path: str, name: str) -> Optional[int]:
        def read() -> Optional[int]:
            try:
                return int(self.xattr(path, name) or "")
            except ValueError:
                return None

        return self.ask(f"xattr {name} {path}", read, anywhere=True)

    def uname(self, field: str) -> str:
        """The kernel's `osrelease` or `arch`. Older kernels have no file for the second."""
        if self.root:
            return self.text(f"/proc/sys/kernel/{field}")
        return os.uname().machine if field == "arch" else os.uname().release

    def quote(self, output: str) -> str:
        """A program's own words, for a reason. A host that records leaves them out."""
        return output

    def annotate(self, reading: Reading) -> Reading:
        """A host that records what was read hands that to the parent here."""
        return reading

    def ask(
        self, question: str, find_out: Callable[[], Answer], anywhere: bool = False
    ) -> Optional[Answer]:
        """Find out what no file can tell, such as a program's output.

        A captured node gives the recorded answer. If it has none, the answer is None, unless
        `anywhere` says that `find_out` is safe to call there too.
        """
        if not self.live:
            answers: dict[str, Answer] = json.loads(self.text(ANSWERS) or "{}")
            if question in answers or not anywhere:
                return answers.get(question)
        return find_out()
