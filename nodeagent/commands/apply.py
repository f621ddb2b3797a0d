import time
from argparse import Namespace

from nodeagent.advert import history as ledger
from nodeagent.advert import overrides, state
from nodeagent.commands.shared import become_the_agent, call_aloud, publish, survey_aloud, warn_of
from nodeagent.config.validate import load_checked
from nodeagent.htcondor import fragment
from nodeagent.system import files
from nodeagent.system.host import Host
from nodeagent.text import printable


def main(arguments: Namespace) -> int:
    path = arguments.config
    config = call_aloud("the config", lambda: load_checked(path), 60)
    places = files.places_to_read()
    if not arguments.dry_run:
        places = files.places_to_change("publish for this node; try --dry-run")
        become_the_agent(places, "`systemctl reload nodeagent` makes it probe and publish now")
    survey = survey_aloud(config, Host())
    old = state.load(places) or state.State()
    new = ledger.at_once(old, survey, overrides.load(places))
    warn_of(new.refused)
    if arguments.dry_run:
        print_diff(places.fragment, fragment.render(new.advert))
        return 0

    return 0 if publish(new._replace(alive=time.monotonic()), places) else 1


def print_diff(path: str, new: fragment.Fragment) -> None:
    from difflib import unified_diff

    old = (files.read(path) or b"").decode(errors="replace")
    diff = list(
        unified_diff(
            old.split("\n")[:-1], new.text.split("\n")[:-1], path, "after apply", n=0, lineterm=""
        )
    )
    print(*map(printable, diff or [f"{path} would not change"]), sep="\n")
