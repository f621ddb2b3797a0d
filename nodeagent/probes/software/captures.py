"""What a captured node was found to have when it was captured."""

import json

from nodeagent.model import Values
from nodeagent.system.host import Host

FINDINGS = "/expected.json"


def findings(host: Host) -> Values:
    """They stand in for the answers that an older capture lacks. Empty for any other node."""
    found: Values = {} if host.live else json.loads(host.text(FINDINGS) or "{}")
    return found
