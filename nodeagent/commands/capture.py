import io
import json
import os
import re
import stat
import tarfile
from argparse import Namespace
from collections.abc import Callable

from nodeagent.advert.compose import as_found
from nodeagent.commands.shared import survey_aloud
from nodeagent.config.load import DEFAULT_FILE, load
from nodeagent.model import BadInput, Config, Settings
from nodeagent.probes import PROBES, site
from nodeagent.system.host import ANSWERS
from nodeagent.system.recording import RecordingHost
from nodeagent.text import printable

UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"


def main(arguments: Namespace) -> int:
    if os.path.lexists(arguments.archive):
        raise BadInput(f"{arguments.archive} exists already; name another file")
    config = load(arguments.config)
    # What a site writes or prints itself may hold anything.
    config.update(attributes={}, expressions={})
    config[site.PROBE.name]["enabled"] = False
    config["health"]["require"] = None
    survey = survey_aloud(config, RecordingHost(config["cvmfs"]["base"]))

    files: Settings = {}
    answers: Settings = {}
    for reading in survey.readings.values():
        for path, entry in (reading.trace or {}).get("files", {}).items():
            if entry[1] or path not in files:
                files[path] = entry
        answers.update((reading.trace or {}).get("answers", {}))
    texts = {
        ANSWERS: json.dumps(answers, indent=1, sort_keys=True),
        "/expected.json": json.dumps(as_found(survey).values, indent=1),
        DEFAULT_FILE: probe_settings(config),
        "/proc/sys/kernel/osrelease": os.uname().release,
        "/proc/sys/kernel/arch": os.uname().machine,
    }
    files.update((path, [stat.S_IFREG | 0o644, f"{text}\n"]) for path, text in texts.items())
    write_archive(arguments.archive, files, anonymiser())
    print(printable(f"wrote {arguments.archive}. To replay it:"))
    print(printable(f"tar xf {arguments.archive} && nodeagent probe --root node"))
    return 0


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

    def toml(value: object) -> str:
        if isinstance(value, dict):
            pairs = (f"{json.dumps(key)} = {toml(each)}" for key, each in value.items())
            return "{" + ", ".join(pairs) + "}"
        return json.dumps(value, ensure_ascii=False)

    lines = []
    for probe in (probe for probe in PROBES if probe is not site.PROBE):
        table = config[probe.name]
        was_set = (key for key in table if f"{probe.name}.{key}" in config["loaded"]["origins"])
        settings = {**{key: table[key] for key in was_set}, **table["entries"]}
        if settings:
            lines += [
                f"[{probe.name}]",
                *(f"{key} = {toml(each)}" for key, each in settings.items()),
            ]
    return "\n".join(lines)


def write_archive(path: str, files: Settings, anonymous: Callable[[str], str]) -> None:
    with tarfile.open(path, "x:gz") as archive:
        for name, (mode, text) in sorted(files.items()):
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
