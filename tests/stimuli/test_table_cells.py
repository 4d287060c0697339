import pytest

from visattn.errors import VisattnError
from visattn.stimuli.tables.cells import NumberParser, parse_boolean


@pytest.mark.parametrize(
    ("text", "other_text", "expected"),
    [
        ("12,5", "", 12.5),
        ("1.385E+02", "", 138.5),
        ("\u22125", "", -5),
        ("\uff11\uff12", "", 12),
        ("1,234.5", "", 1234.5),
        ("1.234,5", "", 1234.5),
        ("1\xa0234,5", "", 1234.5),
        ("1 234", "", 1234),
        ("0,125", "", 0.125),
        ("138.125", "20", 138.125),
        ("138,125", "20,5", 138.125),
    ],
)
def test_number_is_parsed(text, other_text, expected):
    assert NumberParser([text, other_text]).parse_number("x", text) == expected


@pytest.mark.parametrize(("text", "other"), [("1,234", "20"), ("1,234", "2.5"), ("1.234", "2,5")])
def test_ambiguous_number_is_rejected(text, other):
    with pytest.raises(VisattnError, match=r"x is ambiguous: .* may be 1\.234 or 1234"):
        NumberParser([text, other]).parse_number("x", text)


@pytest.mark.parametrize("text", ["", ".", "inf", "1e999", "ca. 5", "1_0", "12 5", "1,2,3", "5%"])
def test_other_text_is_not_a_number(text):
    with pytest.raises(VisattnError, match="x must be a number"):
        NumberParser([text]).parse_number("x", text)


def test_booleans_are_parsed():
    for expected, texts in (
        (True, "TRUE T 1 1.0 1,0 WAHR yes"),
        (False, "False F 0.0 FAUX absent"),
    ):
        assert {parse_boolean("p", text) for text in texts.split()} == {expected}
    with pytest.raises(VisattnError, match=r"p must be true or false .* got '0\.5'"):
        parse_boolean("p", "0.5")
