"""The compiled JSON kernels do what their source does as plain Python."""

import json
import random
from itertools import pairwise

import pytest

from bastion.masking import Engine, MaskPlan, json_spans, json_stream, json_values
from bastion.masking.json_paths import KeyPaths
from protocols.contract import FieldMasks, JsonLayout
from tests.harness.compiled import both_forms, outcome

PLAN = MaskPlan(frozenset({"cpf", "phone"}))
FIELDS = FieldMasks((("*.name", "name"),), subjects=("*.id",))
KEYS = ["id", "name", "note", "phone", "type", "value", "ké y", "k" * 5000]
SCALARS = [
    "",
    "phone",
    "(11) 98765-4321",
    "529.982.247-25",
    'a"\\\n' * 20,
    "x" * 4200,
    52998224725,
    -1.5e30,
    None,
    True,
]
DAMAGE = [b"", b'"', b"\\", b":", b",", b"]", b"{", b"-", b"e", b".", b"\xff", b"\0"]


def value(rng, depth=0):
    match rng.randrange(6) if depth < 3 else None:
        case 0:
            return [value(rng, depth + 1) for _ in range(rng.randrange(4))]
        case 1 | 2:
            return {rng.choice(KEYS): value(rng, depth + 1) for _ in range(rng.randrange(5))}
        case 3:
            return json.dumps(value(rng, depth + 1))[: rng.choice([None, 30])]
    return rng.choice(SCALARS)


def masked(masker, chunks):
    stream = json_stream.JsonStream(masker, masker, KeyPaths(FIELDS, JsonLayout()))
    return [*map(stream.feed, chunks), stream.feed(b"", last=True)]


def test_both_forms_give_the_same_pieces_and_errors():
    rng, masker, cases = random.Random(1), Engine(PLAN).masker(PLAN), []
    for _ in range(300):
        data = json.dumps(value(rng)).encode()
        if rng.random() < 0.4:
            at = rng.randrange(len(data))
            data = data[:at] + rng.choice(DAMAGE) + data[at + rng.randrange(3) :]
        cuts = [0, *sorted(rng.randrange(len(data) + 1) for _ in range(rng.randrange(4))), None]
        cases.append([data[start:end] for start, end in pairwise(cuts)])
    results = []
    forms = both_forms("bastion.masking.json_reader"), both_forms("bastion.masking.json_writer")
    for reader, writer in zip(*forms, strict=True):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(json_stream, "JsonReader", reader.JsonReader)
            patch.setattr(json_values, "PathState", reader.PathState)
            patch.setattr(json_stream, "lines_of", reader.lines_of)
            patch.setattr(json_stream, "place_spans", writer.place_spans)
            patch.setattr(json_spans, "clipped", writer.clipped)
            for name in ("STARS", "JsonWriter", "add", "add_spans"):
                patch.setattr(json_values, name, getattr(writer, name))
            results.append([outcome(masked, masker, chunks) for chunks in cases])
    assert results[0] == results[1]
    assert {each[0] for each in results[0] if isinstance(each[0], str)} == {"Malformed"}
    assert sum(isinstance(each, list) and any(piece.found for piece in each) for each in results[0]) > 50
