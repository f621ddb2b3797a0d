"""The job that `match` and `pool` are asked about."""

import os
import pwd
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Optional

from nodeagent.commands.oneshot import call_aloud
from nodeagent.config import sources
from nodeagent.htcondor import classad
from nodeagent.htcondor.matching import Ad, job_from_expression, job_from_submit
from nodeagent.htcondor.tools import Installation
from nodeagent.runtime.child import drop_root
from nodeagent.settings import User
from nodeagent.text import log


class Job(NamedTuple):
    """A job's ad."""

    ad: Ad
    is_whole: bool  # from a submit file, so the node's own requirements can be held against it


def names_a_file(expression: str) -> bool:
    """HTCondor would read job.sub as the attribute `sub` of an ad `job`, which is undefined."""
    is_like_a_path = re.fullmatch(r"(?i)(?!my\.|target\.)[\w./-]*[./][a-z][\w-]*", expression)
    return bool(is_like_a_path) or os.path.isfile(expression)


def read_job(
    expression: Optional[str],
    submit: Optional[str],
    find_condor: Callable[[], Installation],
    user: Callable[[], Optional[User]],
) -> Job:
    """A submit file can run commands, so root reads one as `user`."""
    if submit is None:
        line = " ".join((expression or "").splitlines())
        if not names_a_file(line):
            ad = call_aloud("HTCondor", lambda: job_from_expression(find_condor(), line), 60)
            return Job(ad, is_whole=False)
        log(f"nodeagent: taking this as --submit {line}")
        submit = line
    text, here = sources.read(submit), os.getcwd()
    stand_in = user() if os.geteuid() == 0 else None

    def dry_run() -> Ad:
        condor, owner = find_condor(), {}
        with suppress(KeyError):  # the schedd would fill it in, and a node's START may ask for it
            owner = {"Owner": classad.quote(pwd.getpwuid(os.getuid()).pw_name)}
        os.chdir(here)
        if stand_in:
            settings = {n: v for n, v in os.environ.items() if "CONDOR_" in n.upper()}
            drop_root(stand_in)
            os.environ.update(settings)
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            return {**job_from_submit(condor, text, folder), **owner}

    return Job(call_aloud("condor_submit", dry_run, 60), is_whole=True)
