"""The last config that loaded, kept so that a typo or a blip in the name service stops nothing."""

import json
import os
from contextlib import suppress
from typing import Optional, TypedDict

from nodeagent.config import sources
from nodeagent.config.load import build, find_user, load
from nodeagent.model import BadInput, Problem
from nodeagent.settings import Config, User
from nodeagent.system import files
from nodeagent.system.files import Places
from nodeagent.system.users import UnknownUser
from nodeagent.text import log

FORMAT = 1


class Stored(TypedDict):
    """last-good-config.json. It holds the files' text, which any later release can read."""

    format: int
    path: Optional[str]  # as --config gave it
    texts: dict[str, str]
    user: Optional[User]


def path_in(places: Places) -> str:
    return f"{places.kept}/last-good-config.json"


def load_and_keep(path: Optional[str], places: Places) -> Config:
    """In a child of the daemon. Raises BadInput only for what will not pass by itself."""
    from nodeagent.config.validate import require_sound_expressions, require_users

    texts = sources.read_all(path)
    try:
        config = build(texts, find_user)
        if os.path.exists(path_in(places)):  # else there is nothing better to run on
            require_users(config)
    except UnknownUser as problem:
        raise Problem(str(problem)) from None
    require_sound_expressions(config)
    stored = Stored(format=FORMAT, path=path, texts=texts, user=config["loaded"]["user"])
    data = json.dumps(stored).encode()
    with suppress(OSError):  # a full disk must not stop the agent
        is_public = all(
            os.stat(file).st_mode & os.stat(os.path.dirname(file)).st_mode & 0o004 for file in texts
        )
        if files.read(path_in(places)) != data:
            files.write(path_in(places), data, durable=True, mode=0o644 if is_public else 0o600)
    return config


def recall(path: Optional[str], places: Places) -> Optional[Config]:
    """It asks neither the name service nor HTCondor."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError, BadInput):
        stored: Stored = json.loads(files.read(path_in(places)) or b"")
        if (stored["format"], stored["path"]) == (FORMAT, path):
            return build(stored["texts"], lambda _: stored["user"] if os.geteuid() == 0 else None)
    return None


def to_start_on(path: Optional[str], places: Places) -> Optional[Config]:
    """For a daemon whose config is refused: the last good one, or one that 0.1.0 would have run."""
    from nodeagent.config import rules

    if not (config := recall(path, places)):
        with suppress(BadInput):
            config = load(path)
        if not (config and any(rules.beyond_the_agent(config))):
            return None
    rules.set_aside_unevaluable(config)
    return config


def load_or_recall(path: Optional[str]) -> Config:
    """For the commands that have to go on working, as the daemon does."""
    try:
        return load(path)
    except BadInput as problem:
        config = recall(path, files.places_to_read())
        if not config:
            raise
        log(f"nodeagent: {problem}; going by the last good config")
        return config
