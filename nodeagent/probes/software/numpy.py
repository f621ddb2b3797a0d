"""OSG's HAS_NUMPY, which stands for NumPy and SciPy together."""

from typing import Optional

from nodeagent.model import ABSENT, OK, Attribute, Reading
from nodeagent.probes.base import Target
from nodeagent.probes.software import places
from nodeagent.probes.software.cache import Cache
from nodeagent.probes.software.entry import Memo
from nodeagent.probes.software.settings import Settings
from nodeagent.system import programs
from nodeagent.system.host import Host

HAS_NUMPY = Attribute(
    "HAS_NUMPY", "boolean", "`python` or `python3` imports NumPy and SciPy. Needs `check_numpy`."
)
SCRIPT = "import numpy, scipy.stats; print(numpy.__file__); print(scipy.__file__)"
ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}  # or it starts a thread for every processor


def read(host: Host, target: Target[Settings], last: Optional[Memo]) -> Reading:
    settings = target.settings
    cache = Cache(host, last["kept"] if last else None, settings["interval"], target.is_prompted)
    memo = Memo(kept=cache.kept, choice=None)
    for command in ("python", "python3"):
        python = places.find_command(host, command, settings["search_path"])
        if python and (files := imported_files(cache, python)):
            reason = f"{python} imports NumPy and SciPy"
            return Reading(OK, reason, {HAS_NUMPY.name: True}, memo=memo, paths=[python, *files])
    reason = "neither python nor python3 imports both NumPy and SciPy"
    return Reading(ABSENT, reason, {HAS_NUMPY.name: False}, memo=memo)


def imported_files(cache: Cache, python: str) -> Optional[list[str]]:
    def find_out() -> list[str]:
        try:
            result = programs.run([python, "-c", SCRIPT], ENVIRONMENT)
        except OSError:
            return []
        return [] if result.code else result.out.splitlines()[-2:]

    return cache.ask(
        f"import numpy in {python}",
        find_out,
        files_of=lambda files: [python, *files],
        is_fault=lambda files: not files,
    )
