"""Well-formed values, made by independent libraries, in the shapes of text that hold them."""

import pytest

from bastion.masking import MaskPlan
from benchmarks.masking.texts import NAMED, NUMBERS, SHAPES, bare
from benchmarks.masking.values import MAKERS, generate


@pytest.mark.sample(3)
@pytest.mark.parametrize("kind", MAKERS)
def test_each_kind_is_masked_whole_by_its_own_detector(engine, kind):
    masker = engine.masker(MaskPlan(frozenset({kind})))
    for value in generate(kind, 300):
        for shape in SHAPES.values():
            assert masker.redact(shape(value)) == shape("*" * len(value))


@pytest.mark.parametrize("kind", NUMBERS)
def test_so_is_its_bare_form_where_it_is_named(engine, kind):
    masker = engine.masker(MaskPlan(frozenset({kind})))
    for value in map(bare, generate(kind, 100)):
        for shape in NAMED.values():
            assert masker.redact(shape(kind, value)) == shape(kind, "*" * len(value))


def test_an_iban_beside_a_hundred_words(masker):
    words = " ".join(["the bank will send money"] * 20)
    for value in generate("iban", 50):
        assert masker.redact(f"{words} {value} {words}") == f"{words} {'*' * len(value)} {words}"
