"""JSON that could not be masked in bounded memory, or whose keys cannot be told from its values."""

import pytest

from bastion.masking import Engine, MaskPlan, json_stream
from bastion.masking.json_paths import KeyPaths
from protocols.contract import FieldMasks, JsonLayout, Malformed


@pytest.fixture
def stream():
    plan = MaskPlan(frozenset({"cpf"}))
    masker = Engine(plan).masker(plan)
    return json_stream.JsonStream(masker, masker, KeyPaths(FieldMasks(), JsonLayout()))


def test_a_value_that_never_ends_is_not_held_for_ever(stream, monkeypatch):
    monkeypatch.setattr(json_stream, "MAX_VALUE", 100)
    stream.feed(b'["' + b"x" * 60)
    with pytest.raises(Malformed, match="a JSON value is longer than"):
        stream.feed(b"x" * 60)


@pytest.mark.parametrize("text", [b'{"name" "Ana"}', b'{"a": 1, : "Ana": 2}'])
def test_a_colon_out_of_place_is_not_json(stream, text):
    with pytest.raises(Malformed, match="this is not JSON"):
        stream.feed(text, last=True)
