"""JSON that could not be masked in bounded memory, or whose keys cannot be told from its values."""

import json
import random
from itertools import pairwise

import pytest

from bastion.masking import Engine, MaskPlan, json_stream
from bastion.masking.fingerprints import SentText, ShownMasks
from bastion.masking.json_paths import KeyPaths
from bastion.masking.json_piece import JsonPiece
from bastion.masking.json_spans import masking
from bastion.masking.json_strings import finished
from bastion.masking.scanner import Scanner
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


CPF = "529.982.247-25"
STARS = "*" * len(CPF)


def with_fields(style="redact"):
    plan = MaskPlan(frozenset({"cpf"}), styles=frozenset({("name", style)}))
    masker = Engine(plan).masker(plan)
    return json_stream.JsonStream(masker, masker.redactor, KeyPaths(FieldMasks((("*.name", "name"),)), JsonLayout()))


def shaped(cpf, name):
    return {
        "one string": [f"{cpf}, " * 4000],
        "escapes": [f'"\U0001f600é\\\n{cpf} ' * 3000],
        "a key": {f"{cpf} " * 4000: None},
        "JSON in a string": [json.dumps([{"name": name, "note": cpf}] * 2000)],
        "JSON in a string in a string": [json.dumps([json.dumps([{"name": name, "note": cpf}] * 2000)])],
        "many strings": [cpf] * 4000,
        "many masked": {"name": [name] * 40_000},
        "many keys": {f"key {number}": cpf for number in range(2000)},
    }


@pytest.mark.parametrize("shape", shaped("", ""))
def test_a_large_document_is_masked_in_small_steps(shape, monkeypatch):
    stream, scanned = with_fields(), [0]
    find = Scanner.find

    def counted(scanner, text):
        scanned[-1] += len(text)
        return find(scanner, text)

    monkeypatch.setattr(Scanner, "find", counted)
    pieces = []
    for piece in stream.pieces(json.dumps(shaped(CPF, "Ana")[shape]).encode(), last=True):
        pieces.append(piece)
        scanned.append(0)
    whole = JsonPiece.joined(pieces)
    assert json.loads(whole.shown) == json.loads(whole.stored) == shaped(STARS, "***")[shape]
    assert whole.counts["cpf"] == json.dumps(shaped(CPF, "")[shape]).count(CPF)
    assert max(scanned) < 40_000
    assert max(piece.counts.total() for piece in pieces[1:]) < 16_000


@pytest.mark.parametrize("size", [777, 32 << 10])
def test_a_long_string_is_masked_wherever_it_is_cut(size):
    text = "".join(f'{"x" * (number % 50)} "\U0001f600\\ {CPF}\n' for number in range(2000))
    stream, data = with_fields(), json.dumps({"a": text, "b": text.replace(CPF, ""), "name": text}).encode()
    shown = b"".join(stream.feed(data[at : at + size]).shown for at in range(0, len(data), size))
    assert json.loads(shown) == {"a": text.replace(CPF, STARS), "b": text.replace(CPF, ""), "name": "***"}
    assert json.dumps(text.replace(CPF, "")).encode() in shown


def test_a_field_too_long_for_its_style_is_redacted():
    piece = with_fields("partial").feed(json.dumps([{"name": "a" * 8}, {"name": "a" * 70_000}]).encode(), last=True)
    assert json.loads(piece.shown) == [{"name": "******aa"}, {"name": "***"}]


@pytest.mark.parametrize("size", [5000, 50_000])
def test_what_is_under_a_key_too_long_to_match_is_masked(size):
    piece = with_fields().feed(json.dumps({"k" * size + ".name": "Ana", "city": "Recife"}).encode(), last=True)
    assert list(json.loads(piece.shown).values()) == ["***", "Recife"]


@pytest.mark.parametrize("around", [b"[%b]", rb'["{\"a\": %b, \"name\": \"Ana\"}"]'])
def test_a_number_has_a_limit(around):
    with pytest.raises(Malformed, match="a JSON number is longer than 256 KB"):
        with_fields().feed(around % (b"1" * 300_000), last=True)


def test_a_short_key_that_grows_as_it_is_decoded_is_read_to_its_end(stream):
    piece = stream.feed(b'{"%b\\t%b": 1}' % (b"\xff" * 2000, CPF.encode()), last=True)
    assert CPF.encode() not in piece.shown + piece.stored


@pytest.mark.parametrize("seed", range(3))
def test_the_pieces_have_their_values_in_the_order_of_the_records(seed):
    """Otherwise a rule would count a record twice, and one that names its owner could pass for nobody's."""
    rng, plan = random.Random(seed), MaskPlan(frozenset({"cpf", "phone"}))
    masker, fields = Engine(plan).masker(plan), FieldMasks((("*.name", "name"),), subjects=("*.id",))
    members = [("name", "Ana"), ("id", 7), ("a", CPF), ("b", f'"{CPF}"'), ("c", "é" * 50), ("number", "1234")]
    records = [dict(rng.sample(members, rng.randrange(7))) for _ in range(1500)]
    data, stream = json.dumps(records).encode(), json_stream.JsonStream(masker, masker, KeyPaths(fields, JsonLayout()))
    cuts = [0, *sorted(rng.sample(range(len(data)), 20 * seed)), len(data)]
    pieces = [each for start, end in pairwise(cuts) for each in stream.pieces(data[start:end], last=end == len(data))]
    numbers = [
        number
        for piece in pieces
        for number in sorted(each for group, _ in (*piece.found.values(), *piece.subjects.values()) for each in group)
    ]
    assert numbers == [number for number, each in enumerate(records, 2) for key in each if key not in ("c", "number")]
    assert JsonPiece.joined(pieces).shown == data.replace(b"Ana", b"***").replace(CPF.encode(), STARS.encode())


def shown_by(plan, document):
    masker = Engine(plan).masker(plan, b"key")
    paths = KeyPaths(FieldMasks((("*.name", "name"),)), JsonLayout())
    stream = json_stream.JsonStream(masker.faking or masker, masker.redactor, paths)
    piece = stream.feed(json.dumps(document).encode(), last=True)
    return json.loads(piece.shown), piece.counts


def test_a_secret_that_a_slice_ends_in_keeps_its_tokens_and_its_count():
    plan = MaskPlan(frozenset({"secret"}), styles=frozenset({("secret", "token")}))
    line = "-----BEGIN RSA PRIVATE KEY-----\\n" + "MIIEowIBAAKCAQEAx7Qp1sVb9kLmN3oP5qR7sT9uV1wX3yZ5\\n" * 30
    text = line + "-----END RSA PRIVATE KEY-----\n"
    (shown, many), counts = shown_by(plan, [text, text * 30])
    assert (many, counts.total()) == (shown * 30, 31 * shown.count("secret_"))


def test_a_value_has_the_same_stand_in_in_a_long_result_of_a_tool():
    plan = MaskPlan(frozenset({"cpf"}), styles=frozenset({("cpf", "fake")}))
    record = {"note": f"{CPF} {'word ' * 200}"}
    (short, long), _ = shown_by(plan, [json.dumps([record]), json.dumps([record] * 80) + f" {CPF}"])
    [faked] = json.loads(short)
    assert faked != record
    assert long == f"{json.dumps([faked] * 80)} {faked['note'].split()[0]}"


@pytest.mark.parametrize("size", [3000, 70_000])
def test_a_long_mask_is_known_by_its_signs_when_the_word_beside_it_is_edited(size):
    plan = MaskPlan(frozenset({"cpf"}))
    masker, shown = Engine(plan).masker(plan), ShownMasks()
    text = b"%bsee (%b)%b" % (b"\n" * 5000, b"x" * size, b"\n" * 5000)
    spans = [(5005, 5005 + size, "cpf")]
    masked = finished(masking(masker, text, spans, lambda *parts: shown.value(["note"], *parts)))
    assert shown.take()[1] & {each for each, _ in SentText(masked.replace(b"see", b"saw")).fingerprints([b"200"])}
