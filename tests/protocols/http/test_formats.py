"""However a body is cut, its pieces hold the same values under the same names."""

import gzip
import json
import random
from urllib.parse import urlencode

import pytest

from protocols.contract import Refused
from protocols.http import assignments, formats

WORDS = ["", "***", "a*b", 'say "]}', "é\\", "a,b", "x\ny", "--cu", "a=b&c"]


def pieces(body, media, rng, limit=1 << 25):
    reader, at = formats.ContentParser(formats.ContentInfo("the body", media, limit)), 0
    while at < len(body):
        size = rng.choice((1, 2, 7, 60)) * (1 + len(body) // 5000)
        yield from (data for _, data in reader.feed(body[at : at + size], False))
        at += size
    yield from (data for _, data in reader.feed(b"", True))


def leaves(documents):
    return {(path, value) for path, value in assignments.walk(documents) if isinstance(value, str | None)}


def generated(rng, depth=0):
    if depth and rng.random() < depth / 5:
        return rng.choice([*WORDS, None, 1.5, True])
    values = [generated(rng, depth + 1) for _ in range(rng.randrange(4))]
    return values if rng.random() < 0.5 else {rng.choice([*WORDS, "value"]): each for each in values}


@pytest.mark.parametrize("longest", [1 << 20, 10])
def test_json_keeps_each_leaf_and_its_path(monkeypatch, longest):
    monkeypatch.setattr(formats, "_LONGEST", longest)
    for seed in range(300):
        rng = random.Random(seed)
        documents = [generated(rng) for _ in range(rng.randint(1, 3))]
        text = "\n".join(json.dumps(each, indent=rng.choice((None, 1)), ensure_ascii=seed % 2) for each in documents)
        body = text.encode(rng.choice(("utf-8", "utf-8-sig", "utf-16", "utf-32")))
        found = pieces(gzip.compress(body) if seed % 5 == 0 else body, "application/json", rng)
        read = [assignments.parsed(piece.decode()) for piece in found]
        assert None not in read and leaves(read) == leaves(documents), seed


def test_forms_parts_and_tables_keep_each_field():
    for seed in range(100):
        rng = random.Random(seed)
        fields = {f"k{number}": rng.choice([word for word in WORDS if "\n" not in word]) for number in range(4)}
        parts = (f'--cut\r\nContent-Disposition: form-data; name="{k}"\r\n\r\n{v}\r\n' for k, v in fields.items())
        cells = ",".join('"{}"'.format(value.replace('"', '""')) for value in fields.values())
        for body, media in (
            (urlencode(fields), "application/x-www-form-urlencoded"),
            ("".join(parts) + "--cut--\r\n", "multipart/form-data; boundary=cut"),
            (f'{",".join(fields)}\n"a\nb",,,\n{cells}', "text/csv"),
        ):
            read = [assignments.parsed(piece.decode(errors="replace")) for piece in pieces(body.encode(), media, rng)]
            assert leaves(read) >= {((key,), value or None) for key, value in fields.items()}, (seed, media)


def test_a_long_line_or_field_is_read_in_parts_that_overlap(monkeypatch):
    monkeypatch.setattr(formats, "_LONGEST", 4000)
    for length in range(3900, 9000, 97):
        body, media = b"note=" + b"x" * length + b"+cpf+*****+" + b"y" * 5000, "application/x-www-form-urlencoded"
        found = list(pieces(body, media, random.Random(length)))
        assert any(piece.startswith(b'{"note"') and b"cpf ***** y" in piece for piece in found)
        assert max(map(len, found)) < 5000


@pytest.mark.parametrize(
    ("body", "media", "why"),
    [
        (b'{"a": "' + b"x" * 3000, "application/json", "larger than 2000 bytes"),
        (b"[" * 1100, "application/json", "nested more than"),
        (b"--a\r\n" + b"x" * 70_000, "multipart/mixed; boundary=a", "headers of a part"),
        (
            b"--a\nContent-Type: multipart/mixed; boundary=b\n\n--b\n\n"
            + gzip.compress(gzip.compress(gzip.compress(b"x" * 9))),
            "multipart/mixed; boundary=a",
            "more than 4 deep",
        ),
    ],
    ids=["value", "depth", "headers", "nesting"],
)
def test_what_is_too_large_to_judge_is_refused(body, media, why):
    with pytest.raises(Refused, match=why):
        list(pieces(body, media, random.Random(1), limit=2000))


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("UPDATE t SET \"salary\" = NULL, name='***' WHERE a IS NULL", [(("salary",), None), (("name",), "***")]),
        (
            "INSERT INTO t (id, `name`, n) VALUES (f(1, 2), '***', NULL), (2, 'a', '*')",
            [(("name",), "***"), (("n",), "*")],
        ),
        ("REPLACE INTO t(id, n) VALUES (1, NULL); select '*'", [(("n",), None)]),
        ("insert into t values (1, '***')", [((), "***")]),
        ("if (ctx._source.a == null) { ctx._source['b'] = null }", [(("b",), None)]),
        ("- a: ~\n  b: is ***\n", [(("a",), None), (("b",), "is ***")]),
        ('<a x="1"><p:b nil="true"/><c><![CDATA[***]]></c></a>', [(("b",), None), (("c",), "***")]),
        ('{"field": "a.b", "value": null}', [(("a", "b"), None)]),
        ('[{"op": "test", "path": "/a", "value": "***"}]', []),
    ],
)
def test_fields_are_found_where_no_key_names_them(text, fields):
    assert set(assignments.fields_in(text.encode())) == set(fields)
