import json

import pytest

from bastion.masking import KINDS, MaskPlan
from bastion.masking.json_paths import KeyPaths
from bastion.masking.json_stream import JsonStream
from protocols.contract import FieldMasks, JsonLayout


@pytest.fixture(scope="module")
def masked(engine):
    def run(document, size=None, **plan):
        masker = engine.masker(MaskPlan(KINDS, **plan))
        stream, data = JsonStream(masker, masker.redactor, KeyPaths(FieldMasks(), JsonLayout())), json.dumps(document)
        size = size or len(data)
        pieces = [stream.feed(data[at : at + size].encode()) for at in range(0, len(data), size)]
        pieces.append(stream.feed(b"", last=True))
        shown, stored = (json.loads(b"".join(getattr(each, side) for each in pieces)) for side in ("shown", "stored"))
        return shown, stored, sorted(kind for piece in pieces for kind in piece.counts.elements())

    return run


@pytest.mark.parametrize(
    ("document", "expected", "kinds"),
    [
        ({"name": "Zyx", "n": [1, {}], "dob": 19900102}, {"name": "***", "n": [1, {}], "dob": None}, "birthdate name"),
        ({"pacientes": [{"nome": "Zyx"}]}, {"pacientes": [{"nome": "***"}]}, "name"),
        ({"password": 'a"b\nc', "token": 12}, {"password": "*****", "token": 12}, "secret"),
        ({"address": {"city": "Ulm", "type": "home"}}, {"address": {"city": "***", "type": "home"}}, "address"),
        ({"allergies": ["nuts", None]}, {"allergies": ["****", None]}, "health"),
        ({"name": "DB_PASSWORD", "value": "abcd"}, {"name": "DB_PASSWORD", "value": "****"}, "secret"),
        ({"text": "last_name,n\nZyx,1\n"}, {"text": "last_name,n\n***,1\n"}, "name"),
        ({"text": '{"senha": "abcd"}'}, {"text": '{"senha": "****"}'}, "secret"),
        ([{"name": "Kettle"}, {"dob": "1990-01-02"}], [{"name": "Kettle"}, {"dob": "*" * 10}], "birthdate"),
        (["last_name,n", "Zyx,1"], ["last_name,n", "Zyx,1"], ""),
        ({"metadata": {"name": "Web", "phone": None}, "address": "10.0.0.1"}, None, ""),
        ({"name": "Kettle", "text": "x" * 5000, "dob": None}, None, ""),
    ],
)
def test_a_label_masks_its_whole_value_wherever_the_document_is_cut(masked, document, expected, kinds):
    expected = expected or document
    assert masked(document) == masked(document, 1) == masked(document, 7) == (expected, expected, kinds.split())


def test_a_labelled_value_obeys_reveal_and_allow(masked):
    document = {"last_name": "Zyx"}
    assert masked(document, reveal=frozenset({"name"}))[:2] == (document, {"last_name": "***"})
    assert masked(document, allow=frozenset({("name", "zyx")}))[0] == document
