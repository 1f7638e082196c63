import json
import random
from dataclasses import replace
from urllib.parse import quote

import pytest

from bastion.audit.subjects import SubjectCollector, SubjectHasher
from bastion.masking import MaskPlan
from bastion.masking.identifiers import addresses_in, cpfs_in
from bastion.masking.json_paths import KeyPaths
from bastion.masking.json_stream import JsonStream
from bastion.masking.rows import RowMasker
from bastion.masking.scanner import Scanner
from bastion.operations.subject_values import read_values
from protocols.contract import Column

PLAN = MaskPlan(frozenset({"cpf", "email", "card", "phone"}))
ADDRESSES = ["ana%40example.com", "ana%2540example.com", r"ana\u0040example.com", "ANA&#64;example&period;com"]
CPFS = ["529.982.247\u201325", "529%2E982%2E247%2D25", "529&nbsp;982&nbsp;247&nbsp;25", "5299822472\u200b5"]
SPELT = [("ana@example.com", each) for each in ADDRESSES] + [("529.982.247-25", each) for each in CPFS]


def styled(engine, style):
    return engine.masker(replace(PLAN, styles=frozenset((kind, style) for kind in PLAN.detect)))


@pytest.mark.parametrize(("value", "spelt"), SPELT)
def test_two_spellings_are_one_value(engine, value, spelt):
    kind, text = "email" if "@" in value else "cpf", f"q=%3C{spelt}%3E"
    tokens = styled(engine, "token")
    assert tokens.text(text) == f"q=%3C{tokens.text(value)}%3E" != text
    assert engine.masker(replace(PLAN, allow=frozenset({(kind, value)}))).text(text) == text

    collector, hasher = SubjectCollector(SubjectHasher(b"key")), SubjectHasher(b"key")
    stream, wanted = tokens.stream(False), {kind: []}
    stream.collect(wanted)
    stream.close(text.encode())
    collector.add("returned", kind, wanted[kind])
    assert collector.take()[0].hashes == hasher(value.encode()) == hasher(read_values(spelt)[0].key)
    [found] = addresses_in(spelt.encode()) + cpfs_in(spelt.encode(), shortened=False)
    assert hasher(found) == hasher(value.encode())


@pytest.mark.parametrize(
    ("spelt", "shown"),
    [
        ("jo%C3%A3o%40example.com", "*********%40example.com"),
        ("ana&amp;#64;example.com", "***&amp;#64;example.com"),
        ("4111%201111%201111%201111", "*" * 21 + "1111"),
        ("529.982.247\u201325", "************25"),
    ],
)
def test_partial_shows_the_same_part_of_each_spelling(engine, run, spelt, shown):
    masker = styled(engine, "partial")
    assert masker.text(spelt) == shown == run([spelt.encode()], masker=masker)[0].decode()


def test_masked_json_stays_json(masker):
    dice = random.Random(1)
    pieces = [
        *ADDRESSES,
        *CPFS,
        *"\n\"\\'<é\u2028 ,:[{",
        "&quot;",
        "%22",
        "%5C",
        "%0A",
        "?password=x&",
        "%22name%22%3A%22Ana%22",
    ]
    for _ in range(300):
        first, second = ("".join(dice.choices(pieces, k=5)) for _ in range(2))
        document = {"a": first, "diagnosis": [second, "x"], "b": "ana\uff20example.com", "n": 1}
        masked = json.loads(masker.redact(json.dumps(document)))
        assert (masked.keys(), set(masked["b"]), masked["n"]) == (document.keys(), {"*"}, 1)


def test_cells_and_bodies_are_decoded_too(engine):
    masker, url = engine.masker(PLAN), "/in?next=" + quote("/u?to=" + quote("ana@example.com"), safe="")
    hidden = url.replace("ana%2540example.com", "*" * 19)
    assert RowMasker(masker, masker).mask([Column("url")], [[url.encode(), b"/"]])[0] == {0: [hidden.encode(), b"/"]}
    body = JsonStream(masker, masker, KeyPaths.in_column(Column(), ())).feed(json.dumps([url]).encode(), last=True)
    assert json.loads(body.shown) == json.loads(body.stored) == [hidden]


def test_an_escape_that_is_corrected_is_masked_and_counted_once(run):
    assert run([b"ana%41\b0example.com now\b\b\bok\n"])[1:] == (b"******\b************ now\b\b\bok\n", {"email": 1})


def test_a_value_far_into_a_long_line_is_found_wherever_it_is_cut(run):
    data = (b"word " * 300 + b"ana%40example.com ") * 2
    for size in (7, 512, 1503, len(data)):
        chunks = [data[start : start + size] for start in range(0, len(data), size)]
        assert run(chunks)[0] == data.replace(b"ana%40example.com", b"*" * 17)


def test_lines_with_escapes_share_one_more_scan(masker, monkeypatch):
    scanned, find = [], Scanner.find
    monkeypatch.setattr(Scanner, "find", lambda self, text: scanned.append(len(text)) or find(self, text))
    masker.redact("GET /a%20b%20c\nGET /another/page/that/has/no/escape\n" * 100)
    assert len(scanned) == 2
    assert scanned[1] < scanned[0] / 2


def test_an_encoded_phone_number_counts_once(run):
    data = b"a %2B55+11+96123-4567 b"
    assert run([data])[2] == run([bytes([byte]) for byte in data])[2] == {"phone": 1}
