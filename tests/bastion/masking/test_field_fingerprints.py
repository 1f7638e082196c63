"""What the styles leave of a field is known again, by its looks or by its fingerprints."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from bastion.masking import MaskPlan
from bastion.masking.fingerprints import SentText, ShownMasks, context, looks_masked, may_contain_mask, token_kinds
from bastion.masking.rows import RowMasker
from protocols.contract import Column
from protocols.transport import large, scanning

QUICK = settings(derandomize=True, deadline=None, database=None, max_examples=150)
STYLES = st.sampled_from(["redact", "partial", "token"])
words = st.text("abcçXY012 .-'", max_size=12)
additions = st.sampled_from(["", " Jr", ", phoned", "\nmore", " (x)"]), st.sampled_from(["", "Dr ", "see: ", "x\n"])


def shown_by(engine, style, column, text):
    plan = MaskPlan(frozenset({"cpf", "email"}), styles=frozenset((kind, style) for kind in ("cpf", "email", "name")))
    masker, fingerprints = engine.masker(plan), ShownMasks()
    changed, _ = RowMasker(masker, masker.redactor, fingerprints).mask([column], [[text.encode()]])
    return changed[0][0].decode(), fingerprints.take()[0]


@QUICK
@given(STYLES, st.sampled_from(["name", "email"]), words, words, *additions)
def test_a_masked_field_looks_masked_whatever_is_put_around_it(engine, style, kind, one, other, after, before):
    value = f"x{one.strip()}@{other}" if kind == "email" else one + other
    written = (before + shown_by(engine, style, Column("a", frozenset([kind])), value)[0] + after).encode()
    assert looks_masked(written, partial=style == "partial") or token_kinds(written, [kind])


@QUICK
@given(STYLES, st.sampled_from(["529.982.247-25", "52998224725", "a@example.com", "zuleica@example.com"]), words, words)
def test_a_detected_value_is_known_in_its_column_whatever_stands_beside_it(engine, style, value, before, after):
    shown, fingerprints = shown_by(engine, style, Column("note"), f"call {value} today")
    mask = shown.removeprefix("call ").removesuffix(" today")
    shapes = SentText(f"{before} {mask} {after}".encode()).in_field()
    assert not fingerprints.isdisjoint((context("Note"), shape) for shape in shapes)


@QUICK
@given(st.integers(1, 9), words, st.sampled_from(["", " "]))
def test_emphasis_and_banners_do_not_look_masked(count, text, space):
    assume(text[:1].isalnum() and text[-1:].isalnum())
    assert not looks_masked(space.join(["*" * count, text, "*" * count]).encode(), partial=True)


@pytest.mark.parametrize(
    "text", ["*** ***", "*** *** URGENT ***", "{***,Ana,***}", '["***", "x", "***"]', "*******va *******ra"]
)
def test_two_masks_are_no_pair(text):
    assert looks_masked(text.encode(), partial=True)


def test_a_mask_at_the_edge_of_a_line_is_known_after_its_only_neighbour_is_edited():
    shown = ShownMasks()
    shown.text(b"529.982.247-25,Recife\n", b"**************,Recife\n")
    sent = SentText(b"**************,Olinda\n")
    assert not shown.take()[1].isdisjoint(each for each, _ in sent.fingerprints(sent.shapes))


@pytest.mark.parametrize("mask", [b"*", b"\\u002a", b"cpf_abcdefghijklmnop ", b"cpf_abcdefghijklmnopq", b"\\u00"])
def test_a_long_value_is_searched_for_masks_as_a_short_one_wherever_it_is_cut(mask):
    for before in range(large.LARGE - len(mask), large.LARGE + 1):
        long = b" " * before + mask + b" " * scanning.WINDOW
        assert may_contain_mask(long) == may_contain_mask(mask)
