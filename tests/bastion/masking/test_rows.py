"""Rows and JSON, which must stay valid."""

import json
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bastion.masking import MaskPlan
from bastion.masking.rows import RowMasker
from protocols.contract import Column
from tests.bastion.masking.samples import WIDEST

CPF = "529.982.247-25"
NAME = frozenset({"name"})


@pytest.fixture(scope="module")
def masked(engine):
    """One column as it is shown, and as it is stored."""

    def run(column, cells, **plan):
        rows = RowMasker(engine.masker(replace(WIDEST, **plan)), engine.masker(WIDEST))
        cells = [cell.encode() if isinstance(cell, str) else cell for cell in cells]
        shown, stored = rows.mask([Column("before"), column], [[b"x"] * len(cells), cells])
        return tuple([cell and cell.decode() for cell in side] for side in (shown.get(1, cells), stored[1]))

    return run


@pytest.mark.parametrize(("form", "stars"), [("text", "***"), ("json", '"***"'), ("other", None)])
def test_a_field_gives_away_neither_its_length_nor_a_computed_null(masked, form, stars):
    cells = ["Ana", "", None, "Bartolomeu"]
    assert masked(Column("a", NAME, form=form), cells) == ([stars, stars, None, stars], ["***", "***", None, "***"])
    assert masked(Column("a", NAME, derived=True, form=form), cells) == ([stars] * 4, ["***"] * 4)


def test_a_style_applies_to_a_field_as_it_stands_and_never_to_what_is_computed_or_stored(masked):
    partial = {"styles": frozenset({("name", "partial")})}
    assert masked(Column("a", NAME), ["Bartolomeu", "Ana"], **partial) == (["********eu", "***"], ["***", "***"])
    assert masked(Column("a", NAME, derived=True), ["Bartolomeu"], **partial)[0] == ["***"]


def test_a_revealed_field_is_still_searched_for_other_kinds_and_stored_masked(masked):
    assert masked(Column("a", NAME), [f"Ana {CPF}"], reveal=NAME) == (["Ana " + "*" * 14], ["***"])
    assert masked(Column("a", NAME | {"health"}), ["Ana"], reveal=NAME)[0] == ["***"]


def test_a_columns_name_is_a_keyword_for_its_cells_only(masked):
    cells = ["2125551234", None, f"a\n{CPF}"]
    assert masked(Column("home_phone", judged_by=None), cells)[0] == ["*" * 10, None, "a\n" + "*" * 14]
    assert masked(Column("order"), cells)[0][0] == "2125551234"


def test_json_is_masked_after_unescaping_and_keeps_the_rest_as_written(masked):
    cell = r'{"n": 1.00000000000000000000001, "a":52998224725, "b": "jo\u00e3o@example.com", '
    cell += r'"cep": "01310100", "c":"\u00e9"}'
    shown = r'{"n": 1.00000000000000000000001, "a":null, "b": "****************", "cep": "********", "c":"\u00e9"}'
    assert masked(Column("j", form="json"), [cell]) == ([shown], [shown])


@pytest.mark.parametrize("form", ["json", "text"])
@pytest.mark.parametrize(
    "cell",
    [
        '{"card":{"id":4111111111111111}}',
        '{"companyId":11222333000181}',
        '{"kind":"phone","v":"11987654321"}',
        r'{"q":"What is your phone?","a":"\t 11987654321"}',
        '[["phone","11987654321"]]',
        '{"cpf":-52998224725}',
    ],
)
def test_json_hides_all_that_its_text_would(masked, form, cell):
    for (side,) in masked(Column("j", form=form), [cell]):
        assert json.loads(side) and not re.search(r"\d{5}", side)


def test_a_path_covers_all_below_it_through_arrays(masked):
    column = Column("j", paths=((("home", "str*"), "address"),), form="json")
    cell = '{"home": [{"Street": {"no": [7, null]}, "city": "Recife"}], "street": "x", "n\\u0061me": "Ana"}'
    shown = '{"home": [{"Street": {"***": [null, null]}, "city": "Recife"}], "street": "x", "n\\u0061me": "***"}'
    assert masked(column, [cell]) == ([shown], [shown])


texts = st.sampled_from([CPF, "name", "cep", "é", '"', "\\", "\n", " ", "ana@example.com", "name=", "[", "a"])
strings = st.lists(texts, max_size=4).map(" ".join)
documents = st.recursive(
    st.one_of(st.none(), st.booleans(), st.sampled_from([1, 52998224725, 0.5]), strings),
    lambda inner: st.one_of(st.lists(inner, max_size=3), st.dictionaries(strings, inner, max_size=3)),
)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(documents, st.booleans())
def test_any_json_stays_json_and_loses_its_values(masked, document, escaped):
    for (cell,) in masked(Column("j", form="json"), [json.dumps(document, ensure_ascii=escaped)]):
        text = json.dumps(json.loads(cell))
        assert not any(value in text for value in (CPF, "52998224725", "ana@example.com"))


def test_colours_inside_a_short_value_do_not_hide_it(engine):
    masker, text = engine.masker(MaskPlan(frozenset({"cpf"}))), "\x1b[0m".join(CPF)
    assert not any(digit in masked for masked in (masker.text(text), masker.redact(text)) for digit in "2598")


@pytest.mark.parametrize("first", ["id,mother_name,city", 'password = "', "phone", "first_name\tdob"])
def test_a_cell_does_not_change_how_the_next_is_read(masked, first):
    later = ["7,kettle,blue", "2025550123", "kettle\t2020-01-02"]
    assert masked(Column("a"), [first, *later])[0][1:] == later


def test_a_detected_column_keeps_its_nulls_and_what_the_detectors_make_of_a_whole_value(masked):
    column = Column("a", frozenset({"cpf"}), detected=True)
    expected = ["*" * len(CPF), "***", "***", b"", None]
    assert masked(column, [CPF, "12345", f"{CPF} or 12345", "", None]) == (expected, expected)


def test_allow_spares_no_list_that_only_ends_in_an_allowed_address(masked):
    column, allow = Column("a", frozenset({"email"}), detected=True), frozenset({("email", "*@example.org")})
    cells = ["desk@example.org", "ana@example.com, desk@example.org"]
    assert masked(column, cells, allow=allow)[0] == ["desk@example.org", "***"]
