"""One reading of one piece of software: a command, a path or a module."""

from typing import Optional, TypedDict, cast

from nodeagent.model import ABSENT, FAILED, OK, TIMEOUT, Found, Reading, Status
from nodeagent.probes.base import Target
from nodeagent.probes.software import captures, modules, places
from nodeagent.probes.software.cache import Cache, Kept
from nodeagent.probes.software.places import Choice, Search, Verdict
from nodeagent.probes.software.settings import Settings
from nodeagent.probes.software.versions import run_for_version, version_of
from nodeagent.system.host import Host


class Memo(TypedDict):
    """What programs have answered, and which path is in use."""

    kept: dict[str, Kept]
    choice: Optional[Choice]


class Loaded(TypedDict):
    """What came of loading a module and, if the entry has a command, of running that in it."""

    status: Status
    reason: str
    module: str
    program: Optional[str]
    version: Optional[str]
    files: list[str]  # the modulefiles
    setup: list[str]  # see `Module.setup`


class Entry:
    """Finds what the settings describe. All of it has to work."""

    def __init__(
        self, host: Host, target: Target[Settings], command: Optional[str], memo: Optional[Memo]
    ) -> None:
        self.host, self.target, self.command = host, target, command
        self.settings = settings = target.settings
        self.name = target.name.upper()
        kept, choice = (memo["kept"], memo["choice"]) if memo else (None, None)
        self.cache = Cache(host, kept, settings["interval"], target.is_prompted)
        self.search = Search(host, choice, settings["timeout"], settings["restore_after"] or 0)
        version = ["--version"] if command and settings["version"] is None else settings["version"]
        self.arguments = version if isinstance(version, list) else []
        self.values: Found = {}
        self.watched: list[str] = []
        self.versions: dict[str, Optional[str]] = {}  # by path

    def read(self) -> Reading:
        module, verdict = self.settings["module"], Verdict(OK)
        if module:
            if not (loaded := self.ask_module(module)):
                return self.as_captured()
            verdict = self.read_module(loaded)
        if verdict.status == OK and (self.settings["path"] is not None or not module):
            verdict = self.read_paths()
        memo = Memo(kept=self.cache.kept, choice=self.search.choice)
        if verdict.status != OK:
            return Reading(*verdict, self.target.false_flags(), memo=memo)
        values: Found = {**dict.fromkeys(self.target.false_flags(), True), **self.values}
        if isinstance(self.settings["version"], str):
            values[f"{self.name}_VERSION"] = self.settings["version"]
        is_live = self.host.live
        unknown = "it names no version" if is_live else "no program is run on a captured node"
        why = {name: unknown for name, value in values.items() if value is None}
        return Reading(OK, verdict.reason, values, why, memo=memo, paths=self.watched)

    def read_paths(self) -> Verdict:
        command, folders = self.command, self.settings["search_path"]
        patterns = places.command_patterns(command, folders) if command else self.settings["path"]
        path = self.search.choose(patterns or [], self.judge)
        reasons = [each.reason for each in self.search.passed_over]
        if path:
            self.note(path, self.versions.get(path))
            held = [each for each in self.search.held if each != path]
            self.watched += held
            reasons += (f"{each} has only just come back" for each in held)
            return Verdict(OK, "; ".join([f"found {path}", *reasons]))
        statuses = {each.status for each in self.search.passed_over}
        if not command:
            sought = f"nothing that a job can reach at {', '.join(patterns or [])}"
        else:
            where = "" if command.startswith("/") else f" in {':'.join(folders)}"
            sought = f"no program {command}{where}"
        status = TIMEOUT if TIMEOUT in statuses else FAILED if FAILED in statuses else ABSENT
        return Verdict(status, "; ".join(reasons) or sought)

    def judge(self, path: str) -> Verdict:
        verdict = self.reach(path, is_command=bool(self.command))
        if verdict.status == OK and self.arguments:
            pattern = self.settings["version_pattern"] or ""
            run = version_of(self.cache, [path, *self.arguments], pattern)
            self.versions[path] = run["version"]
            return Verdict(FAILED, run["fault"]) if run["fault"] else verdict
        return verdict

    def reach(self, path: str, is_command: bool) -> Verdict:
        """A capture's files cannot show an I/O error, so one is recorded as an answer."""
        verdict = places.reach(self.host, path, is_command)
        if verdict.status == FAILED or not self.host.live:
            error = self.host.ask(f"error at {path}", lambda: verdict.reason)
            verdict = Verdict(FAILED, error) if error else verdict
        if verdict.status == ABSENT and verdict.reason:  # empty, or unlistable when captured
            was_found = captures.findings(self.host).get(f"{self.name}_PATH") == path
            return Verdict(OK) if was_found else verdict
        return verdict

    def note(self, path: str, version: Optional[str]) -> None:
        self.values[f"{self.name}_PATH"] = path
        if self.arguments:
            key = f"{self.name}_VERSION"
            self.values[key] = version or self.values.get(key)
        self.watched += places.with_content(self.host, path)

    def ask_module(self, name: str) -> Optional[Loaded]:
        in_it = [self.command, *self.arguments] if self.command else []
        question = " ".join([f"module load {name} for {self.target.name}", *in_it])

        def find_out() -> Loaded:
            loaded, last = self.load(name), self.cache.last.get(question)
            if last and loaded["status"] != OK:
                # Profiles leave out a tree whose mount is gone, and its return has to be seen.
                loaded["setup"] = sorted({*loaded["setup"], *cast(Loaded, last["answer"])["setup"]})
            return loaded

        def files_of(loaded: Loaded) -> list[str]:
            files = modules.files_behind(name, loaded["setup"] + self.trees(), loaded["files"])
            return [*files, loaded["program"]] if loaded["program"] else [*files]

        return self.cache.ask(question, find_out, files_of, lambda each: each["status"] == FAILED)

    def read_module(self, loaded: Loaded) -> Verdict:
        if loaded["status"] != OK:
            return Verdict(loaded["status"], loaded["reason"])
        # The answer may be a kept one, and a dead mount goes on answering `stat` from its cache.
        for path in filter(None, (*loaded["files"], loaded["program"])):
            if (verdict := self.reach(path, is_command=False)).status == FAILED:
                return verdict
            if verdict.status == ABSENT and self.host.live:  # it went just after the load
                return Verdict(ABSENT, f"{path} has gone")
        self.watched += loaded["files"]
        self.values[f"{self.name}_MODULE"] = module = loaded["module"]
        version = module.rpartition("/")[2].removeprefix(".")
        if "/" in module and version[:1].isdigit():
            self.values[f"{self.name}_VERSION"] = version
        if loaded["program"]:
            self.note(loaded["program"], loaded["version"])
        return Verdict(OK, f"found module {module}")

    def trees(self) -> list[str]:
        return modules.folders(self.host, self.settings["module_path"])

    def load(self, name: str) -> Loaded:
        module = modules.load(self.host, self.trees(), name)
        loaded = Loaded(
            status=OK,
            reason="",
            module=module.name,
            program=None,
            version=None,
            files=module.files,
            setup=module.setup,
        )
        if not module.name:
            loaded["status"] = FAILED if module.is_available else ABSENT
            loaded["reason"] = f"`module load {name}` fails: {self.host.quote(module.complaint)}"
        elif self.command:
            loaded["program"] = places.find_command(self.host, self.command, module.folders)
            if not loaded["program"]:
                loaded["reason"] = f"module {module.name} has no program {self.command}"
            elif self.arguments:
                argv, pattern = (
                    [loaded["program"], *self.arguments],
                    self.settings["version_pattern"],
                )
                run = run_for_version(self.host, argv, pattern or "", module.after)
                loaded["version"], loaded["reason"] = run["version"], run["fault"]
            loaded["status"] = FAILED if loaded["reason"] else OK
        return loaded

    def as_captured(self) -> Reading:
        """For a capture that has no answer from `module load`."""
        found = captures.findings(self.host)
        values: Found = {name: found[name] for name in self.target.attributes() if name in found}
        status = OK if values.get(f"HAS_{self.name}") else ABSENT
        reason = "no module is loaded on a captured node"
        return Reading(status, reason, {**self.target.false_flags(), **values})
