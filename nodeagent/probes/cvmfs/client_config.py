"""The client's files are shell, but only plain assignments are followed, and none is run."""

import re

from nodeagent.system.host import Host
from nodeagent.system.shell_text import without_commands

FOR_ALL = ("default.conf", "default.d/*.conf", "default.local")
ASSIGNMENT = r"""(?m)^[ \t]*(?:export +)?(\w+)=((?:"[^"]*"|'[^']*'|\\\n|[^\s"';#])*)"""


def parameters(host: Host, repository: str = "") -> dict[str, str]:
    """Those of all repositories, or of one."""
    found = {"CVMFS_FQRN": repository}
    own = (f"domain.d/{repository.partition('.')[2]}", f"config.d/{repository}")
    own_files = [f"{stem}.{end}" for stem in own for end in ("conf", "local") if repository]
    for pattern in (*FOR_ALL, *own_files):
        for path in sorted(host.glob(f"/etc/cvmfs/{pattern}")):
            text = without_commands(host.text(path).replace("\r\n", "\n"))
            for name, value in re.findall(ASSIGNMENT, text):
                bare = re.sub(r"""["']|\\\n""", "", value)
                expanded = re.sub(r"\$\{?(\w+)\}?", lambda use: found.get(use[1], ""), bare)
                found[name] = expanded[:1_000_000]
    return found


def repositories(host: Host) -> list[str]:
    found = parameters(host)
    names = found.get("CVMFS_REPOSITORIES", "").replace(",", " ").split()
    domain = found.get("CVMFS_DEFAULT_DOMAIN", "cern.ch")
    return [name if "." in name else f"{name}.{domain}" for name in names]


def cache_folder(host: Host, repository: str) -> str:
    """Where the client stores what it fetches; "" unless that is a plain cache of its own."""
    found = parameters(host, repository)
    if found.get("CVMFS_ALIEN_CACHE") or found.get("CVMFS_CACHE_PRIMARY", "default") != "default":
        return ""
    is_shared = found.get("CVMFS_SHARED_CACHE", "yes").lower() in ("yes", "on", "1", "true")
    base = found.get("CVMFS_CACHE_BASE", "/var/lib/cvmfs")
    folder = found.get("CVMFS_CACHE_DIR") or f"{base}/{'shared' if is_shared else repository}"
    folder = folder.replace("@fqrn@", repository).replace("@org@", repository.partition(".")[0])
    return folder if base and folder.startswith("/") and folder.isprintable() else ""
