"""The [software] table and its entries."""

from typing import Annotated, Any, Optional, Union

from nodeagent.probes.base import ProbeSettings
from nodeagent.probes.software.places import JOB_FOLDERS
from nodeagent.settings import (
    Setting,
    absolute_path,
    arguments,
    boolean,
    duration,
    entry,
    list_of,
    matching,
    regular_expression,
)


def version_setting(value: Any) -> Union[str, list[str]]:
    if isinstance(value, str):
        return value.strip() if value.strip()[:1].isdigit() else arguments(value.split())
    if isinstance(value, bool):
        return ["--version"] if value else []
    if isinstance(value, list):
        return arguments(value)
    raise ValueError('arguments such as ["-V"], a fixed version such as "1.2", or false')


command_setting = matching(
    r"/[^\0\n]+|[^/\s\0]+", "a program's name or absolute path, with no arguments"
)
module_setting = matching(
    r"\.?[\w+][\w.+@-]*(/\.?[\w+][\w.+@-]*)*", 'a module such as "gcc" or "gcc/13.2"'
)


class Settings(ProbeSettings):
    """The [software] table, and a [software.NAME] under it."""

    search_path: Annotated[
        list[str],
        Setting(
            JOB_FOLDERS,
            list_of(absolute_path),
            "Folders to search for a command; for mpirun the usual MPI folders follow.",
        ),
    ]
    module_path: Annotated[
        Optional[list[str]],
        Setting(
            None,
            list_of(absolute_path),
            "Folders of modulefiles, put before those that a login shell has.",
        ),
    ]
    restore_after: Annotated[
        Optional[float],
        Setting(
            None,
            duration,
            "How long a lost path must be back before it displaces another. Unset: as in [agent].",
        ),
    ]
    check_numpy: Annotated[
        bool, Setting(False, boolean, "Whether to publish `HAS_NUMPY`, which takes a second.")
    ]
    command: Annotated[
        Optional[str], entry(None, command_setting, "A program's name, or its absolute path.")
    ]
    path: Annotated[
        Optional[list[str]],
        entry(
            None,
            list_of(absolute_path),
            "A file or non-empty folder, or a list to try in order. A glob's highest match wins.",
        ),
    ]
    module: Annotated[Optional[str], entry(None, module_setting, "A name for `module load`.")]
    version: Annotated[
        Union[str, list[str], None],
        entry(
            None,
            version_setting,
            'Arguments that print the version (a command\'s default is `["--version"]`), '
            'a fixed version such as `"1.2"`, or false to run nothing.',
        ),
    ]
    version_pattern: Annotated[
        Optional[str],
        entry(
            None,
            regular_expression,
            "A regular expression for the version in that output: its first group, or all of it.",
        ),
    ]
