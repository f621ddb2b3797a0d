import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeagent.htcondor.evaluation import ERROR, parse

AD = {
    "YES": True,
    "WORD": "false",
    "KB": 64,
    "CUDA": "12.10",
    "NEVER": {"expression": "KB * 2 > 1000"},
    "LOOP": {"expression": "Loop =?= error"},
    "FOREIGN": {"expression": 'regexp("a", Word)'},
}


def evaluate(text, ad=AD):
    return parse(text).evaluate(lambda name: ad.get(name.upper()))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("yes && my.Kb >= 64", True),
        ("Word", "false"),
        ('Word == "FALSE"', True),
        ('Word =?= "FALSE"', False),
        ("Word && true", ERROR),
        ("Missing > 1", None),
        ("Missing && false", False),
        ("Missing || Yes", True),
        ("!Missing", None),
        ("Missing isnt true", True),
        ("1 =?= 1.0", False),
        ("-KB < -1", True),
        ('versionGE(CUDA, "12.2")', True),
        ('version_in_range(CUDA, "11", "12.9")', False),
        ("Never", False),
        ("Loop", ERROR),
        ("Foreign =!= false", ERROR),
        ("Yes || Foreign", True),
    ],
)
def test_values(text, value):
    assert repr(evaluate(text)) == repr(value)


def test_names_are_as_written_and_listed_once():
    assert parse('MY.b > 1 && versionGE(Cuda, "x") || B is undefined').names == ("b", "Cuda")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A = 1", "write `==`, not `=`"),
        ("A AND B", "write `&&`"),
        ("A | B", r"write `\|\|`"),
        ("not A", "write `!`"),
        ("A => 1", "write `>=`"),
        ("A == 'x'", "double quotes"),
        ("A == \u201cx\u201d", "double quotes"),
        ('A == "x', "no closing quote"),
        (r'A == "x\" || B', "no closing quote"),
        ("versonGE(A, 1)", "did you mean versionGE"),
        ('regexp("a", A)', "unknown function regexp; known are"),
        ("versionGE(A)", "takes 2 arguments, not 1"),
        ("A >= 12.2.0", "a version takes quotes"),
        ("A > 4GB", "no unit"),
        ("A > 010", "leading 0"),
        ("A > 9223372036854775808", "64 bits"),
        ("A > 2 * 1024", r"cannot use `\*`"),
        ("TARGET.Owner", "no job to ask"),
        ("A\u00a0> 1", r"invisible character U\+00A0"),
        ("$(A)", "not expanded"),
        ("(A", r"`\)` is missing at the end"),
        ("A)", r"has no `\(`"),
        ("A B", "an operator is missing before `B`"),
        ("A &&", "a value is missing at the end"),
        (" ", "a value is missing"),
        ("(" * 21 + "A" + ")" * 21, "nested more than 20"),
        ("!" * 21 + "A", "nested more than 20"),
        ("A&&" * 2000 + "A", "longer than 4096"),
    ],
    ids=lambda each: each[:30],
)
def test_a_mistake_is_named(text, words):
    with pytest.raises(ValueError, match=words):
        parse(text)


def test_the_largest_rules_and_adverts_are_evaluated_in_few_steps():
    assert evaluate("Yes&&" * 800 + "Yes") is True
    assert evaluate("(No||Yes&&1==1<" * 20 + "2" + ")" * 20) is not ERROR
    doubling = {f"A{n}": {"expression": f"A{n + 1} && A{n + 1}"} for n in range(5000)}
    assert evaluate("A0", {**doubling, "A60": True}) is True
    assert evaluate("A0", doubling) is ERROR


PIECES = [*AD, *'()!-<,."\\1e?:+/é ', "&&", "||", "==", "is", "strcat(", "versionGE("]


@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join), st.booleans())
def test_any_text_is_refused_or_has_a_value(text, is_rule):
    try:
        rule = parse(text, is_rule)
    except ValueError as error:
        assert str(error)
    else:
        value = rule.evaluate(AD.get)
        assert value is None or value is ERROR or isinstance(value, (int, float, str))
