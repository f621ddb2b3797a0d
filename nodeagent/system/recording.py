"""A live host that notes what probes read, less what identifies the node."""

import os
import re
import stat
from collections.abc import Callable

from nodeagent.model import Reading, RecordedFile
from nodeagent.system import mounts
from nodeagent.system.host import MAX_FILE_BYTES, Answer, Host
from nodeagent.system.processes import BATCH_DAEMONS
from nodeagent.system.shell_text import without_commands

# Of these files only the matching lines are kept.
LINES = {
    r"/proc/cpuinfo": r"(?i)(processor|flags|features|model name)\s*:",
    r"/proc/\d+/status": r"(Name|State|PPid|Uid|NSpid):",
    r".*/os-release": r"(?i)\s*(ID|ID_LIKE|VERSION_ID|PLATFORM_ID|PRETTY_NAME)\s*=",
    r".*/(apptainer|singularity)\.conf": r"(?i)\s*allow setuid",
    r"/sys/class/kfd/.*": r"(?!unique_id|hive_id)",
}


CVMFS_ASSIGNMENT = re.compile(
    r"""(?m)^[ \t]*(?:export +)?(CVMFS_(?:REPOSITORIES|DEFAULT_DOMAIN)="""
    r"""(?:"[\w\s.,${}\\-]*"|'[\w\s.,-]*'|\\\n|[\w.,${}-])*)"""
)


class RecordingHost(Host):
    """Records each file that a probe passes or reads, and each answer that it gets."""

    def __init__(self, cvmfs_base: str) -> None:
        super().__init__()
        self.cvmfs_base = cvmfs_base
        self.files: dict[str, RecordedFile] = {}
        self.answers: dict[str, object] = {}

    def locate(self, path: str) -> str:
        try:
            for step, link in self.steps(path) if path != mounts.MOUNTINFO else ():
                self.files.setdefault(step, {"mode": os.lstat(step).st_mode, "text": link})
        except OSError:
            pass
        return path

    def read(self, path: str, size: int = MAX_FILE_BYTES) -> str:
        text = super().read(path, size)
        if path == mounts.MOUNTINFO:
            self.files[path] = plain_file(self.bare_mounts(text))
        else:
            self.files[self.resolve(path)]["text"] = needed_lines(path, text)
        return text

    def touch(self, path: str) -> bool:
        has_content = super().touch(path)
        real = self.resolve(path)
        if has_content and stat.S_ISDIR(self.files[real]["mode"]):
            self.files[f"{real}/content"] = plain_file("")
        elif has_content:
            self.files[real]["text"] = self.files[real]["text"] or "content"
        return has_content

    def ask(self, question: str, find_out: Callable[[], Answer], anywhere: bool = False) -> Answer:
        answer = self.answers[question] = find_out()
        return answer

    def quote(self, output: str) -> str:
        return "(its message is not captured)"

    def annotate(self, reading: Reading) -> Reading:
        return reading._replace(trace={"files": self.files_of_interest(), "answers": self.answers})

    def files_of_interest(self) -> dict[str, RecordedFile]:
        """Leaves out all processes but batch daemons and their parents."""
        wanted = {
            path.split("/")[2]
            for path, file in self.files.items()
            if path.startswith("/proc/")
            and (
                path.endswith("/status")
                or (path.endswith("/comm") and file["text"].strip() in BATCH_DAEMONS)
            )
        }
        return {
            path: file
            for path, file in self.files.items()
            if not (pid := re.match(r"/proc/(\d+)(/|$)", path)) or pid[1] in wanted
        }

    def bare_mounts(self, mountinfo: str) -> str:
        """Only the mounts around CVMFS, and no source or option: those name users and servers."""
        base = f"{self.resolve(self.cvmfs_base)}/"
        points = ((each, f"{each.point.rstrip('/')}/") for each in mounts.parse(mountinfo))
        return "".join(
            f"{each.id} {each.parent} 0:0 / {each.point} rw - {each.type} none rw\n"
            for each, point in points
            if point.startswith(base) or base.startswith(point)
        )


def plain_file(text: str) -> RecordedFile:
    return {"mode": stat.S_IFREG | 0o644, "text": text}


def needed_lines(path: str, text: str) -> str:
    if path.startswith("/etc/cvmfs/"):  # the rest of a line can be a proxy's password
        plain = without_commands(text.replace("\r", ""))
        return "".join(f"{each}\n" for each in CVMFS_ASSIGNMENT.findall(plain))
    for paths, lines in LINES.items():
        if re.fullmatch(paths, path):
            return "".join(line for line in text.splitlines(keepends=True) if re.match(lines, line))
    return text
