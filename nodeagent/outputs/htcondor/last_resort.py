"""An expiry that is written in advance, for systemd/expire-without-python to put in force."""

from contextlib import suppress
from math import ceil
from typing import Optional

from nodeagent.advert import identity
from nodeagent.advert.state import State
from nodeagent.htcondor import fragment
from nodeagent.model import Values
from nodeagent.system import files
from nodeagent.system.files import Places


def prepare(places: Places, state: Optional[State], ours: Values) -> None:
    """`ours` is what the fragment has. A false stays: the site's config may say True."""
    config, update = f"{places.run}/expired.conf", f"{places.run}/expired.ad"
    with suppress(OSError):  # /run is full or read-only, which the fragment's own write reports
        if not state or state.has_expired:
            files.remove(update)
            files.remove(config)
            return
        lasting = set(state.lasting)
        kept = {name: value for name, value in ours.items() if name in lasting or value is False}
        left = {**kept, identity.EXPIRED.name: True, fragment.LAST_LOSS: 0}
        lines = [
            f"# {ceil(state.expire_after)} seconds after the daemon last wrote its state",
            *(f"{name} = undefined" for name in ours if name not in kept),
            f"{identity.EXPIRED.name} = true\n",
        ]
        files.write(config, fragment.render(left, setup="expired").text.encode())
        files.write(update, "\n".join(lines).encode())
