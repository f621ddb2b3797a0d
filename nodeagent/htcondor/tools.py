"""HTCondor's own tools. Only children call these: a frozen startd never answers."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from nodeagent.model import Problem
from nodeagent.system import programs
from nodeagent.system.programs import Result, find_tool

# With this in their environment the tools read no config file, and so work past a broken one.
NO_FILES = {"CONDOR_CONFIG": "ONLY_ENV"}
MACRO = re.compile(
    r"^([\w.]+) (?:= ?(.*)|@=(\w+)\n((?:.*\n)*?)@\3)\n # at: (.*?)(?:, line \d+.*)?$"
    r"(?:\n # expanded: (.*))?",
    re.MULTILINE,
)


class Macro(NamedTuple):
    """One setting in HTCondor's config."""

    text: str  # in a dump, as it is written; when asked for by name, expanded
    file: str  # or <Default>, <Detected> and the like
    expanded: str = ""

    @property
    def is_from_a_file(self) -> bool:
        return not self.file.startswith("<")


Macros = dict[str, Macro]  # by upper-case name
UNDEFINED = Macro("", "")


def parse_macros(verbose_output: str) -> Macros:
    return {
        name.upper(): Macro((line or lines).strip(), file, (expanded or line).strip())
        for name, line, _, lines, file, expanded in MACRO.findall(verbose_output)
    }


class Installation:
    """One set of HTCondor's tools and config files. By default, those that a shell would find."""

    def __init__(
        self, folders: Iterable[str] = (), env: Mapping[str, str] = {}, local_name: str = ""
    ) -> None:
        self.folders, self.env, self.local_name = list(folders), dict(env), local_name

    @property
    def is_installed(self) -> bool:
        return bool(find_tool("condor_config_val", self.folders))

    def run(
        self,
        tool: str,
        *args: str,
        stdin: str = "",
        timeout: float = 15,
        env: Mapping[str, str] = {},
    ) -> Result:
        env = {**self.env, **env}
        return programs.run_tool(
            tool, *args, timeout=timeout, folders=self.folders, stdin=stdin, env=env
        )

    def stream(self, tool: str, *args: str, failure: str) -> Iterator[str]:
        """The lines of a long answer, one at a time. The only deadline is the child's."""
        import subprocess
        import tempfile

        if not (path := find_tool(tool, self.folders)):
            raise Problem(f"{failure}: {tool} is not installed")
        with tempfile.TemporaryFile() as errors:
            env = {**os.environ, **self.env}
            pipe = subprocess.PIPE
            with subprocess.Popen([path, *args], env=env, stdout=pipe, stderr=errors) as process:
                yield from (line.decode(errors="replace") for line in process.stdout or ())
            errors.seek(0)
            Result(process.returncode, "", errors.read().decode(errors="replace")).output(failure)

    def dump(self, env: Mapping[str, str] = {}) -> Macros:
        """Every macro, as the startd would read the config files now."""
        return self._config_val("-dump", env=env)

    def macros(self, *names: str) -> Macros:
        """These macros, expanded. One that is not defined has no text and no file."""
        found = self._config_val("LOG", *names)
        plain = {name.rpartition(".")[2]: macro for name, macro in found.items()}
        return {name: plain.get(name.upper(), UNDEFINED) for name in names}

    def _config_val(self, *args: str, env: Mapping[str, str] = {}) -> Macros:
        local = ("-local-name", self.local_name) if self.local_name else ()
        options = ("-subsystem", "startd", *local, "-verbose")
        result = self.run("condor_config_val", *options, *args, env=env)
        if found := parse_macros(result.out):
            return found
        raise Problem(f"cannot read HTCondor's config: {result.complaint()}")

    def check_syntax(self, file: str, macro: str) -> None:
        """Raises unless the file, which defines this macro, parses as config by itself."""
        result = self.run("condor_config_val", macro, env={"CONDOR_CONFIG": file})
        if result.code != programs.NOT_INSTALLED:  # as for a moment in an upgrade
            result.output("HTCondor cannot parse the new fragment")

    def rejects(self, *expressions: str) -> bool:
        """Whether HTCondor finds a syntax error. False if there is no tool to ask."""
        # The leading space keeps an expression from being taken for an option.
        columns = (f" {expression}" for expression in expressions)
        result = self.run("condor_status", "-ads", os.devnull, "-af", *columns, env=NO_FILES)
        return result.code not in (0, programs.NOT_INSTALLED)

    def syntax_faults(self, expressions: Mapping[str, str]) -> dict[str, str]:
        """By name, those that it rejects. One run does if there is none."""
        if not (expressions and self.rejects(*expressions.values())):
            return {}
        why = "HTCondor cannot parse it"
        return {name: why for name, text in expressions.items() if self.rejects(text)}
