"""The advert beside the site's own HTCondor config. tests/pool has it with the real tools."""

import pytest

from nodeagent.htcondor.site_config import SiteConfig
from nodeagent.htcondor.tools import Macro, parse_macros


def agreement(value, **site):
    macros = {
        name.replace("__", "."): Macro(text, "site.conf", text) for name, text in site.items()
    }
    return SiteConfig({**macros, "LOG": Macro("/log", "<Default>", "/log")}).agree(value)


@pytest.mark.parametrize(
    ("ours", "site", "outcome"),
    [
        (True, {"X": "False", "STARTD_ATTRS": "A, x"}, "site's"),
        (True, {"X": "false"}, "site's"),
        (True, {"SLOT1_X": "False", "SLOT1_STARTD_ATTRS": "X"}, "site's"),
        (True, {"STARTD__X": "A && B", "STARTD_EXPRS": "X"}, "site's"),
        ("b", {"X": '"a"', "STARTD_ATTRS": "X"}, "site's"),
        (False, {"X": "True", "STARTD_ATTRS": "X"}, "ours, noted"),
        (False, {"X": "A && B", "STARTD_ATTRS": "X"}, "ours, noted"),
        (True, {"X": "TRUE", "STARTD_ATTRS": "X"}, "ours"),
        (True, {"START": "$(X:False)"}, "ours"),
        (True, {"X": ""}, "ours"),
        ("2 GB", {"X": "2048", "MEMORY": "$(X)"}, "refused"),
        ("2 GB", {"X": "2048", "MEMORY": "$INT(X)", "STARTD_ATTRS": "X"}, "refused"),
        ("2 GB", {"MEMORY": "$(X:2048)"}, "refused"),
        (False, {"X": "True", "USE_PID_NAMESPACES": "$(X)"}, "refused"),
        (1, {"X": "/some/path"}, "refused"),
    ],
)
def test_who_wins(ours, site, outcome):
    found = agreement({"x": ours}, **site)
    assert (bool(found.ours), bool(found.notes), bool(found.refused)) == {
        "ours": (True, False, False),
        "ours, noted": (True, True, False),
        "site's": (False, True, False),
        "refused": (False, False, True),
    }[outcome]


def test_a_knob_that_only_this_htcondor_knows_is_refused():
    assert agreement({"Log": 1}).refused == {"Log": "HTCondor defines it as a config macro"}


def test_a_dump_with_values_of_several_lines():
    dump = "A = $(B)\n # at: /a, line 3, use X:Y+2\n # expanded: 1\n"
    dump += "M @=end\n  C = 2\n@end\n # at: /b, line 8\n"
    assert parse_macros(dump) == {"A": ("$(B)", "/a", "1"), "M": ("C = 2", "/b", "")}
