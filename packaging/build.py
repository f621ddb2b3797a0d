"""Build the .deb or the .rpm: python packaging/build.py deb|rpm [FOLDER]."""

import gzip
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import completion
from argparse_manpage.manpage import Manpage

from nodeagent import __version__, cli

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parent
LIB, DOC = "usr/share/nodeagent/lib", "usr/share/doc/nodeagent"
RELEASE = os.environ.get("PACKAGE_RELEASE", "1")
COPIES = {
    "nodeagent": f"{LIB}/nodeagent",
    "packaging/launcher.py": "usr/bin/nodeagent",
    "systemd/nodeagent.service": "usr/lib/systemd/system/nodeagent.service",
    "systemd/nodeagent-expire.service": "usr/lib/systemd/system/nodeagent-expire.service",
    "systemd/nodeagent-expire.path": "usr/lib/systemd/system/nodeagent-expire.path",
    "systemd/expire-without-python": "usr/share/nodeagent/expire-without-python",
    "systemd/sysusers.conf": "usr/lib/sysusers.d/nodeagent.conf",
    "config/nodeagent.toml": "etc/nodeagent/nodeagent.toml",
    "config/99-zz-nodeagent.conf": "etc/condor/config.d/99-zz-nodeagent.conf",
    "config/examples": "usr/share/nodeagent/examples",
    "contrib": "usr/share/nodeagent/contrib",
    "docs": DOC,
    "README.md": f"{DOC}/README.md",
}
PROGRAMS = (
    "usr/bin/nodeagent",
    "usr/share/nodeagent/expire-without-python",
    "usr/share/nodeagent/contrib/lsf/elim.nodeagent",
)
COMPLETIONS = {
    "deb": "usr/share/zsh/vendor-completions/_nodeagent",
    "rpm": "usr/share/zsh/site-functions/_nodeagent",
}


def write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    data = text.encode()
    path.write_bytes(
        gzip.compress(data, compresslevel=9, mtime=0) if path.suffix == ".gz" else data
    )
    path.chmod(mode)


def template(name: str, **values: str) -> str:
    values.update(VERSION=__version__, RELEASE=RELEASE)
    return re.sub(r"@([A-Z_]+)@", lambda blank: values[blank[1]], (HERE / name).read_text())


def vendor(lib: Path) -> str:
    """Install the pinned libraries, and return their licences."""
    options = (
        "--quiet --no-deps --no-compile --only-binary=:all: --python-version=3.9 --platform=any"
    )
    pip = [sys.executable, "-m", "pip", "install", *options.split(), "--target", str(lib)]
    subprocess.run([*pip, "-r", str(HERE / "vendored.txt")], check=True)
    notices = []
    for info in sorted(lib.glob("*.dist-info")):
        texts = [
            file
            for file in info.rglob("*")
            if re.match("LICEN[CS]E|NOTICE", file.name) and file.is_file()
        ]
        # nvidia-ml-py has its licence at the top of its one module.
        text = "\n".join(file.read_text() for file in sorted(texts))
        text = text or (lib / "pynvml.py").read_text().split("#####\n")[1]
        notices.append(
            f"{'=' * 79}\n{info.name.removesuffix('.dist-info')}\n{'=' * 79}\n\n{text}\n"
        )
        shutil.rmtree(info)
    shutil.rmtree(lib / "bin", ignore_errors=True)
    shutil.rmtree(lib / "archspec/json/tests", ignore_errors=True)
    for file in [file for file in lib.rglob("*") if file.is_file()]:
        if file.suffix not in (".py", ".json") or file.name == "example.py":
            file.unlink()
        elif file.read_bytes().startswith(b"#!"):
            file.write_bytes(file.read_bytes().partition(b"\n")[2])
    for folder in sorted(lib.rglob("*"), reverse=True):
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
    return "\n".join(notices)


def manual_page() -> str:
    parser = cli.build_parser()
    parser.man_short_description = "advertise what a job would find on a compute node"
    details = {
        "project_name": "nodeagent",
        "version": __version__,
        "manual_title": "User Commands",
        "date": time.strftime("%Y-%m-%d"),
        "include": str(HERE / "manual.inc"),
    }
    return str(Manpage(parser, format="single-commands-section", _data=details))


def stage(root: Path, kind: str) -> None:
    licences = vendor(root / LIB)
    for source, target in COPIES.items():
        (root / target).parent.mkdir(parents=True, exist_ok=True)
        if (PROJECT / source).is_dir():
            shutil.copytree(
                PROJECT / source, root / target, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(PROJECT / source, root / target)
    (root / "etc/nodeagent/conf.d").mkdir()
    write(root / DOC / "vendored-licences.txt", licences)
    write(root / DOC / "changelog.gz", (PROJECT / "CHANGELOG.md").read_text())
    write(root / "usr/share/man/man1/nodeagent.1.gz", manual_page())
    write(root / "usr/share/bash-completion/completions/nodeagent", completion.script("bash"))
    write(root / COMPLETIONS[kind], completion.script("zsh"))
    for path in root.rglob("*"):
        path.chmod(0o755 if path.is_dir() or str(path.relative_to(root)) in PROGRAMS else 0o644)


def deb(root: Path, out: Path) -> None:
    date = time.strftime("%a, %d %b %Y %H:%M:%S +0000", time.gmtime())
    write(root / DOC / "changelog.Debian.gz", template("deb/changelog", DATE=date))
    write(
        root / DOC / "copyright",
        template("deb/copyright", LICENCE=(PROJECT / "LICENSE").read_text()),
    )
    write(root / "usr/share/lintian/overrides/nodeagent", template("deb/lintian-overrides"))
    files = sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())
    size = sum((root / file).stat().st_size // 1024 + 1 for file in files)
    write(root / "DEBIAN/control", template("deb/control", SIZE=str(size)))
    write(root / "DEBIAN/conffiles", "".join(f"/{f}\n" for f in files if f.startswith("etc/")))
    sums = ["md5sum", *(file for file in files if not file.startswith("etc/"))]
    write(root / "DEBIAN/md5sums", subprocess.check_output(sums, cwd=root, text=True))
    for script in ("postinst", "prerm", "postrm"):
        write(root / "DEBIAN" / script, template(f"deb/{script}"), 0o755)
    subprocess.run(["dpkg-deb", "--root-owner-group", "-Zxz", "--build", root, out], check=True)


def rpm(root: Path, out: Path) -> None:
    write(root / "usr/share/licenses/nodeagent/LICENSE", (PROJECT / "LICENSE").read_text())
    spec = root.parent / "nodeagent.spec"
    write(spec, template("rpm/nodeagent.spec", ROOT=str(root), DATE=time.strftime("%a %b %d %Y")))
    macros = {
        "_topdir": root.parent / "rpm",
        "_rpmdir": out,
        "_rpmfilename": "%%{NAME}-%%{VERSION}-%%{RELEASE}.noarch.rpm",
        "_buildhost": "localhost",
    }
    defines = [f"--define={name} {value}" for name, value in macros.items()]
    subprocess.run(["rpmbuild", "--quiet", "-bb", *defines, spec], check=True)


def main(kind: str, folder: str = "dist") -> None:
    os.umask(0o022)
    out = Path(folder).resolve()
    out.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "root")
        stage(root, kind)
        {"deb": deb, "rpm": rpm}[kind](root, out)


if __name__ == "__main__":
    main(*sys.argv[1:])
