"""Archive what the probes read, less what identifies the node."""

import io
import json
import os
import re
import stat
import tarfile
from argparse import ArgumentParser
from collections.abc import Callable
from typing import Protocol, cast

from nodeagent.advert import health, identity
from nodeagent.advert.compose import as_found
from nodeagent.commands.arguments import Arguments
from nodeagent.commands.oneshot import survey_aloud
from nodeagent.config.listing import toml
from nodeagent.config.load import load
from nodeagent.config.sources import DEFAULT_FILE
from nodeagent.model import BadInput, RecordedFile
from nodeagent.probes import PROBES, cvmfs, probes_of, software
from nodeagent.probes.software.captures import FINDINGS
from nodeagent.settings import Config
from nodeagent.system.host import ANSWERS
from nodeagent.system.recording import RecordingHost, plain_file
from nodeagent.text import printable

UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"


class CaptureArguments(Arguments, Protocol):
    """Of `capture`."""

    archive: str


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "archive",
        nargs="?",
        default="node-capture.tar.gz",
        metavar="FILE",
        help="a new .tar.gz file",
    )


def main(arguments: CaptureArguments) -> int:
    if os.path.lexists(arguments.archive):
        raise BadInput(f"{arguments.archive} exists already; name another file")
    config = load(arguments.config)
    # What a site writes or prints itself may hold anything.
    config["attributes"], config["expressions"] = {}, {}
    for probe in probes_of(config):
        if probe.is_private:
            probe.table(config)["enabled"] = False
    survey = survey_aloud(config, RecordingHost(cvmfs.PROBE.table(config)["base"]))

    files: dict[str, RecordedFile] = {}
    answers: dict[str, object] = {}
    for trace in filter(None, (reading.trace for reading in survey.readings.values())):
        for path, file in trace["files"].items():
            if file["text"] or path not in files:
                files[path] = file
        answers.update(trace["answers"])
    hide_version_arguments(config, answers)
    answers[identity.QUESTION] = identity.of(config)
    # The replay has no rules to go by.
    of_health = {each.name for each in health.ATTRIBUTES}
    found = {n: value for n, value in as_found(survey).values.items() if n not in of_health}
    texts = {
        ANSWERS: json.dumps(answers, indent=1, sort_keys=True),
        FINDINGS: json.dumps(found, indent=1),
        DEFAULT_FILE: probe_settings(config),
        "/proc/sys/kernel/osrelease": os.uname().release,
        "/proc/sys/kernel/arch": os.uname().machine,
    }
    files.update((path, plain_file(f"{text}\n")) for path, text in texts.items())
    write_archive(arguments.archive, files, anonymiser())
    print(printable(f"wrote {arguments.archive}. To replay it:"))
    print(printable(f"tar xf {arguments.archive} && nodeagent probe --root node"))
    return 0


def hide_version_arguments(config: Config, answers: dict[str, object]) -> None:
    """They can hold a licence key. A replay runs nothing, so any word does in their place."""
    table, recorded = software.PROBE.table(config), dict(answers)
    for name, entry in table["entries"].items():
        arguments = software.PROBE.target(table, name).settings["version"]
        if arguments and isinstance(arguments, list) and arguments != ["--version"]:
            suffix, word = " ".join(["", *arguments]), f"version-of-{name}"
            cast(software.Settings, entry)["version"] = [word]
            for question in (each for each in recorded if each.endswith(suffix)):
                answers.pop(question, None)
                answers[f"{question.removesuffix(suffix)} {word}"] = recorded[question]


def anonymiser() -> Callable[[str], str]:
    """Replaces what can turn up anywhere: this host's name, and the serial numbers of GPUs."""
    name = os.uname().nodename
    names = "|".join(map(re.escape, dict.fromkeys((name, name.partition(".")[0]))))
    uuids: dict[str, str] = {}

    def anonymous(text: str) -> str:
        text = re.sub(
            UUID, lambda found: uuids.setdefault(found[0], f"{len(uuids):08x}-0000"), text
        )
        # A name that is a plain word, such as "gpu" or "node", is part of too many paths.
        return text if name.isalpha() else re.sub(rf"(?<!\w)({names})(?!\w)", "host", text)

    return anonymous


def probe_settings(config: Config) -> str:
    """The settings that a replay needs, as TOML."""

    lines = []
    for probe in (probe for probe in PROBES if not probe.is_private):
        table, origins = probe.table(config), config["loaded"]["origins"]
        was_set = {key: value for key, value in table.items() if f"{probe.name}.{key}" in origins}
        settings = {**was_set, **table["entries"]}
        if settings:
            lines += [
                f"[{probe.name}]",
                *(f"{key} = {toml(each)}" for key, each in settings.items()),
            ]
    return "\n".join(lines)


def write_archive(
    path: str, files: dict[str, RecordedFile], anonymous: Callable[[str], str]
) -> None:
    with tarfile.open(path, "x:gz") as archive:
        for name in sorted(files):
            mode, text = files[name]["mode"], files[name]["text"]
            member = tarfile.TarInfo(f"node{anonymous(name)}")
            member.mode = stat.S_IMODE(mode) | 0o600
            data = anonymous(text).encode(errors="replace")
            if stat.S_ISLNK(mode):
                member.type = tarfile.SYMTYPE
                # Relative, so that no tool follows it out of the unpacked folder.
                is_absolute = text.startswith("/")
                target = os.path.relpath(text, os.path.dirname(name)) if is_absolute else text
                member.linkname = anonymous(target)
            elif stat.S_ISDIR(mode):
                member.type, member.mode = tarfile.DIRTYPE, 0o755
            else:
                member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
