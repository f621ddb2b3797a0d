"""Import a library without the slow modules that only other parts of it use."""

import sys
from importlib import import_module
from typing import Any


class Placeholder(type):
    """Serves as a module or a base class, and has every attribute."""

    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return Placeholder(name, (), {})


def import_without(library: str, unused: tuple[str, ...]) -> None:
    """Only for a child of its own: those other parts do not work in this process."""
    absent: dict[str, Any] = {n: Placeholder(n, (), {}) for n in unused if n not in sys.modules}
    sys.modules.update(absent)
    try:
        import_module(library)
    finally:
        for name in absent:
            del sys.modules[name]
