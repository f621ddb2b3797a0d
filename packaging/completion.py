"""Shell completion, with the names of probes and attributes."""

import shtab

from nodeagent import cli
from nodeagent.advert import catalog, health
from nodeagent.config.load import merge
from nodeagent.probes import CHECKS, PROBES

# The node's own names, such as its repositories', come from the daemon. This starts no probe.
ADVERTISED = r"""$(nodeagent status --format json 2>/dev/null |
    sed -n '/^  "attributes": {$/,/^  }/s/^    "\([A-Za-z0-9_]*\)":.*/\1/p')"""


def offer(function: str, words: str) -> dict[str, object]:
    return {
        "bash": function,
        "zsh": function,
        "preamble": {
            "bash": f'{function}() {{ compgen -W "{words}" -- "$1"; }}',
            "zsh": f"{function}() {{ compadd -- {words} }}",
        },
    }


def script(shell: str) -> str:
    names = [*catalog.declared(merge({})[0], {}), *(each.name for each in health.ATTRIBUTES)]
    attributes = offer("_nodeagent_attributes", f"{' '.join(names)} {ADVERTISED}")
    probes = offer("_nodeagent_probes", " ".join((*(probe.name for probe in PROBES), *CHECKS)))
    by_metavar = {"NAME": attributes, "ACTION": attributes, "PROBE": probes}
    by_metavar |= {"FILE": shtab.FILE, "DIR": shtab.DIRECTORY}
    parser = cli.build_parser()
    for command in parser._subparsers._group_actions[0].choices.values():
        for argument in command._actions:
            if argument.metavar in by_metavar:
                argument.complete = by_metavar[argument.metavar]
    # With shtab's spelling, zsh would complete only the first of several names.
    return shtab.complete(parser, shell).replace('"(*)::', '"*:')
