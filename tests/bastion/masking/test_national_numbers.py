import subprocess
import sys

import pytest

from bastion.masking import MaskPlan
from bastion.masking.detectors.numbers import NUMBER_SHAPES
from bastion.masking.labels import Strength, labels_of
from bastion.masking.labels.national_numbers import NATIONAL_NUMBERS
from benchmarks.masking.spellings import NATIONAL, bare, national_numbers


@pytest.fixture(scope="module")
def redact(engine):
    return engine.masker(MaskPlan(frozenset({"national_id"}))).redact


@pytest.mark.parametrize(("label", "module", "form"), NATIONAL)
def test_a_number_is_masked_only_beside_its_label(redact, label, module, form):
    for number in national_numbers(module, form, 3):
        for written in (number, number if module == "fi.hetu" else bare(number)):
            assert redact(f"o {label} é {written}, ok") == f"o {label} é {'*' * len(written)}, ok"
            assert any(NUMBER_SHAPES[each.shape](written.encode()) for each in labels_of(f"customer {label}"))
            assert redact(f"order {written}") == f"order {written}"


@pytest.mark.parametrize(
    ("shape", "right", "wrong"),
    [
        ("cnh", "58316794534", "58316794535"),
        ("voter", "1023 8501 0671", "1023 8501 0672"),
        ("voter", "4356870906", "4356870907"),
        ("niss", "11234567892", "11234567893"),
        ("nuss", "28/12345678/40", "28/12345678/41"),
        ("hungarian", "8071592153", "8071592154"),
        ("luxembourg", "1893120105732", "1893120105742"),
        ("dni", "12345678Z", "12345678A"),
    ],
)
def test_check_digits(shape, right, wrong):
    assert NUMBER_SHAPES[shape](right.encode())
    assert not NUMBER_SHAPES[shape](wrong.encode())


def test_every_label_has_a_test_that_takes_any_text():
    for meaning in NATIONAL_NUMBERS:
        for text in (b"", b"\xff", b"0" * 11, b"not given", b"1" * 99, b"1 / + -.", b"A1+++++++++"):
            assert not NUMBER_SHAPES[meaning.shape](text) or (meaning.shape, text) == ("document", b"0" * 11)


@pytest.mark.parametrize("name", ["pps", "rx_pps", "rfc", "nir", "cc", "cf", "tin", "document", "insee"])
def test_an_abbreviation_with_other_meanings_needs_more_than_its_name(name):
    assert all(label.strength < Strength.SURE for label in labels_of(name))


@pytest.mark.slow
def test_the_checks_are_imported_only_when_needed():
    code = "import sys, bastion.masking; sys.exit('stdnum' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
