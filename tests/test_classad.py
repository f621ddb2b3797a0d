import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeagent.htcondor import classad, clauses, fragment
from tests.support import corpus


def test_corpus_of_strings():
    for case in json.loads(corpus("classad-strings.json").read_text()):
        assert classad.quote_all({"A": case["value"]}, in_config=True)[0].get("A") == case["rhs"]


@pytest.mark.parametrize(
    "value", ["a\\", ["a\\"], "a\0", "\udcff", 2**63, float("inf"), "x" * 20000]
)
def test_a_harmful_value_is_refused_by_name_and_the_rest_goes_out(value):
    rendered = fragment.render({"Bad": value, "Good": 1})
    assert list(classad.quote_all({"Bad": value, "Good": 1})[1]) == ["Bad"]
    assert "Bad" not in rendered.text
    assert "STARTD_ATTRS = $(STARTD_ATTRS) Good\n" in rendered.text


@given(st.text('a"\\$()\n\r#@= DOLLAR'))
def test_no_string_adds_a_line_or_a_macro(text):
    accepted, refused = classad.quote_all({"A": text}, in_config=True)
    assert list(refused) == (["A"] if text.endswith("\\") else [])
    assert len(accepted) + len(refused) == 1
    for quoted in accepted.values():
        assert "\n" not in quoted
        assert "$" not in quoted.replace("$(DOLLAR)", "")
        assert not quoted.endswith("\\")


SCALARS = (
    st.booleans()
    | st.integers(-(2**62), 2**62)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text('a" ,{}')
)


@given(SCALARS | st.lists(SCALARS))
def test_a_literal_reads_back(value):
    assert repr(classad.parse(classad.quote(value))) == repr(value)


@pytest.mark.parametrize(
    "text", ["", "010", "0x10", "1.2.3", "1 # c", "x86_64", '"a" "b"', "{a}", "inf"]
)
def test_what_is_no_literal(text):
    with pytest.raises(ValueError, match="not a literal"):
        classad.parse(text)


@pytest.mark.parametrize(
    ("expression", "parts"),
    [
        ('((a && f(b && c)) && d == "x && (y")', ["a", "f(b && c)", 'd == "x && (y"']),
        ("a && b || c", ["a && b || c"]),
        ("a =?= 1 && (b || c)", ["a =?= 1", "b || c"]),
        ("a ? b && c : d", ["a ? b && c : d"]),
        ("(a) == (b)", ["(a) == (b)"]),
    ],
)
def test_clauses(expression, parts):
    assert clauses.split(expression) == parts


def test_references():
    assert clauses.references('f(TARGET.a, "b", 1e3) is undefined || c') == ["TARGET.a", "c"]
