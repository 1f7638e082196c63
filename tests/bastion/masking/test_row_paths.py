"""A result comes to the same by each way through the gate: one row, rewritten rows, a thread, or slices."""

import asyncio
import contextlib
import hashlib
import io
import json
import random
from dataclasses import replace
from types import SimpleNamespace

import orjson
import pytest

from bastion.audit.subjects import SubjectCollector, SubjectHasher
from bastion.gate import row_recorder
from bastion.gate.row_recorder import RowRecorder
from bastion.masking import cell_spans, json_cells, json_parts
from bastion.masking.engine import Masker
from bastion.masking.fingerprints import ShownMasks
from bastion.masking.json_spans import LONGEST_STYLED
from bastion.masking.json_stream import JsonStream
from bastion.masking.plan import MaskPlan
from protocols.contract import Action, Column, ValueType
from protocols.database.rewriting import rewrite
from protocols.postgres import framing, notices, wire
from protocols.transport.large import LARGE
from recordings import statement_log

PLAN = MaskPlan(frozenset({"cpf", "email"}))
EMAIL, NAME = frozenset({"email"}), frozenset({"name"})


class Checks:
    """In place of `ResultChecks`. It keeps all that it is told."""

    fail_closed = contextlib.nullcontext
    has_many_subjects = False

    def __init__(self, masker, limit=None, watched=()):
        self.masker, self.fingerprints = masker, ShownMasks()
        self.subjects, self.fields = SubjectCollector(SubjectHasher(b"key")), SimpleNamespace(subjects=("c.id",))
        self.policy, self.file, self.counts = SimpleNamespace(record_limit=limit), io.BytesIO(), []
        self.writer = statement_log.StatementLogWriter(self.file)
        self.log = SimpleNamespace(redact=str, record_rows=self.record_rows)
        rules = {kind: SimpleNamespace(when=SimpleNamespace(returns=[kind])) for kind in watched}
        self.step = SimpleNamespace(number=1, action=Action((), "select"), tracker=SimpleNamespace(watched=rules))
        self.recorder = RowRecorder(self)

    def record(self, **facts):
        self.writer.write(1, 0, **facts)

    async def record_rows(self, step, rows, **facts):
        self.writer.begin(step, 0, rows, **facts)
        assert self.writer.write_more()
        self.record(between=True)

    async def count(self, rows_with, found, columns):
        self.counts += [rows_with(frozenset([kind])) for kind in self.step.tracker.watched]

    async def save_fingerprints(self, found):
        pass

    def feed(self, columns, cells):
        size = sum(len(cell or b"") for column in cells for cell in column)
        shown = asyncio.run(self.recorder.feed(columns, cells, len(cells[0]), size))
        return [list(shown.get(place, column)) for place, column in enumerate(cells)]

    def rewrite(self, columns, cells):
        rows = wire.Framer(1 << 20).feed(b"".join(framing.write_rows(cells)))
        if template := self.recorder.template(columns):
            new = rewrite(rows, template, False)
            if asyncio.run(self.recorder.feed_rewritten(columns, new.cells, new.lines, len(rows))):
                return framing.read_columns(wire.Framer(1 << 20).feed(new.rows[0]), len(columns))
        return self.feed(columns, cells)

    @property
    def recorded(self):
        return list(statement_log.read(io.BytesIO(self.file.getvalue())))

    def evidence(self):
        taken = sorted(self.subjects.take()), self.fingerprints.take()
        return self.recorder.finish(), self.recorder.nulled, self.recorded, self.counts, taken


def test_each_way_shows_and_keeps_the_same(engine, monkeypatch):
    dice = random.Random(1)
    values = [b"ana@example.com", b"Ana <ana@example.com>", b"529.982.247-25", b'\xc3\xa9"', b"", None]
    for _ in range(120):
        masker = engine.masker(replace(PLAN, reveal=dice.choice([frozenset(), EMAIL, NAME])))
        columns = [
            Column(f"c{place}", dice.choice([frozenset(), EMAIL, NAME]), form=form, subject=subject, judged_by=None)
            for place in range(dice.randint(1, 3))
            for form, subject in [(dice.choice(["text", "text", "json", "other"]), dice.choice([None, None, "c.id"]))]
        ]
        batches = [
            [[dice.choice(values) if dice.random() < 0.15 else b"%d" % row for row in range(size)] for _ in columns]
            for size in (1, dice.choice([1, 10]))
        ]
        options = dice.choice([None, 3, 60]), dice.choice([(), (), ["email"]])
        short, rewritten, threaded = (Checks(masker, *options) for _ in range(3))
        with monkeypatch.context() as patch:
            patch.setattr(row_recorder, "_MANY_CELLS", 0)
            patch.setattr(row_recorder, "_SMALL", -1)
            shown = [threaded.feed(columns, cells) for cells in batches]
        assert [short.feed(columns, cells) for cells in batches] == shown
        assert [rewritten.rewrite(columns, cells) for cells in batches] == shown
        assert short.evidence() == rewritten.evidence() == threaded.evidence()


@pytest.fixture
def largest(monkeypatch):
    """The sizes of the texts that are given whole to the detectors or to the JSON parser."""
    sizes, find, loads = [0], Masker.find, orjson.loads
    monkeypatch.setattr(Masker, "find", lambda self, data: sizes.append(len(data)) or find(self, data))
    parser = SimpleNamespace(loads=lambda data: sizes.append(len(data)) or loads(data))
    monkeypatch.setattr(json_parts, "orjson", parser)
    return sizes


@pytest.mark.parametrize("form", ["json", "text", "array"])
def test_a_large_cell_is_masked_counted_and_attributed_in_slices(engine, largest, monkeypatch, form):
    monkeypatch.setattr(cell_spans, "_IN_ONE_SET", 100)
    addresses = [f"user{number:04}@example.com" for number in range(1000)]
    people = [{"id": number, "email": each, "note": "é" * 140} for number, each in enumerate(addresses * 2)]
    cell = json.dumps(people, ensure_ascii=False).encode()
    checks = Checks(engine.masker(PLAN), watched=["email"])
    [[shown]] = checks.feed([Column("all", form=form, subject_keys=(("id", "c.id"),), judged_by=None)], [[cell]])
    assert json.loads(shown) == [each | {"email": "*" * 20} for each in people]
    assert len(cell) > 2 * LARGE and max(largest) <= LONGEST_STYLED
    end, _, recorded, counts, (subjects, (fields, _)) = checks.evidence()
    line = orjson.dumps([shown.decode()]) + b"\n"
    assert (end["masked"], end["sha256"], counts) == ({"email": 2000}, hashlib.sha256(line).hexdigest(), [1000])
    assert [each.get("rows") for each in recorded] == [[[shown.decode()]], None]
    assert [(part.field, len(part.hashes) // 8) for part in subjects] == [("c.id", 2000), ("email", 1000)]
    assert (b"all", b"20") in fields


def test_everyone_in_a_large_computed_cell_is_attributed_and_nobody_else(engine):
    addresses, checks = [b"user%d@example.com.br" % number for number in range(8000)], Checks(engine.masker(PLAN))
    assert checks.feed([Column("all", EMAIL, derived=True)], [[b",".join(addresses)]]) == [[b"***"]]
    assert checks.subjects.take()[0].hashes == b"".join(sorted(map(checks.subjects.hasher, addresses)))


def test_a_large_row_that_does_not_fit_is_hashed_and_not_recorded(engine):
    checks, cells = Checks(engine.masker(PLAN), 1000), [b"a", b"\xc3" * LARGE + "é".encode() * 9, b"b"]
    checks.feed([Column("a", form="other")], [cells])
    lines = b"".join(orjson.dumps([cell.decode(errors="replace")]) + b"\n" for cell in cells)
    assert checks.recorder.finish()["sha256"] == hashlib.sha256(lines).hexdigest()
    assert [each.get("rows", each.get("cut")) for each in checks.recorded] == [[["a"]], True]


@pytest.mark.parametrize("style", ["token", "partial", "fake"])
def test_a_style_reads_no_more_of_a_field_than_its_limit(engine, style):
    checks = Checks(engine.masker(replace(PLAN, styles=frozenset({("name", style)}))))
    [[shown]] = checks.feed(
        [Column("a", NAME, stored=ValueType("bytes" if style == "fake" else "text"))], [[b"a" * LARGE]]
    )
    assert len(shown) == LONGEST_STYLED and b"aaaa" not in shown if style == "fake" else shown == b"***"


def test_a_long_document_is_valid_in_parts_only_if_it_is_as_a_whole(monkeypatch):
    dice, document = random.Random(2), json.dumps([{"a": [1, {"b,": '"]'}], "c": "x" * 40, "d": {}}] * 4).encode()
    monkeypatch.setattr(json_parts.large, "SLICE", 16)
    for _ in range(300):
        at = dice.randrange(len(document))
        changed = document[:at] + dice.choice([b"", b",", b"]", b"{", b'"', b" "]) + document[at + dice.randrange(2) :]
        verdicts = set()
        for long in (0, len(changed)):
            monkeypatch.setattr(json_parts, "LONG", long)
            verdicts.add(json_parts.is_document(changed))
        assert len(verdicts) == 1, changed


def test_an_error_that_is_too_long_to_mask_gives_only_its_size():
    report = wire.report(b"E", {b"C": "22P02", b"M": "x" * (LARGE + 1), b"H": "a hint"})
    assert wire.read_report(notices.shortened(report)) == {
        b"C": "22P02",
        b"M": f"(a text of {LARGE + 1} bytes)",
        b"H": "a hint",
    }


@pytest.mark.parametrize("style", ["redact", "token", "partial"])
def test_json_cells_come_to_the_same_together_as_one_by_one(engine, monkeypatch, style):
    dice, sizes, whole = random.Random(3), [], JsonStream.whole
    monkeypatch.setattr(JsonStream, "whole", lambda self, *given: sizes.append(given[0]) or whole(self, *given))
    values = ["ana@example.com", "529.982.247-25", 52998224725, "cpf", "a\nb", 'é"', None, '{"n": "b@example.com"}', []]
    odd = [b'{"n": "ana@example.com', b'"ana@example.com"', b'{"n":\n"x"}', b" [1] ", b"[" * 900 + b"]" * 900, None]

    def cell():
        document = {key: dice.choice(values) for key in dice.sample(["n", "cpf", "note", "bo@example.com"], 2)}
        return json.dumps(dice.choice([document, [document]]), ensure_ascii=dice.random() < 0.5).encode()

    for _ in range(12):
        styles, reveal = frozenset((kind, style) for kind in PLAN.detect), dice.choice([frozenset(), EMAIL])
        masker = engine.masker(replace(PLAN, styles=styles, reveal=reveal))
        paths, form = dice.choice([(), ((("n",), "name"),)]), dice.choice(["json", "text"])
        columns = [Column("doc", paths=paths, form=form, judged_by=None)]
        cells = [[dice.choice(odd) if dice.random() < 0.1 else cell() for _ in range(15)]]
        together, apart = Checks(masker, watched=["email"]), Checks(masker, watched=["email"])
        shown = together.feed(columns, cells)
        with monkeypatch.context() as patch:
            patch.setattr(json_cells, "_LONGEST_CELL", 0)
            assert apart.feed(columns, cells) == shown
        assert apart.evidence() == together.evidence()
    assert max(each.count(b"\n") for each in sizes) > 5


@pytest.mark.parametrize("count", [1, 100])
def test_the_quick_scan_does_not_pass_a_value_that_a_table_in_a_cell_has_wrapped(engine, count):
    table = b" id |  x     \n----+--------\n  1 | DE8937.\n    |.040044.\n    |.053201.\n    |.3000\n"
    checks = Checks(engine.masker(MaskPlan(frozenset({"iban"}))))
    [shown] = checks.rewrite([Column("output", judged_by=None)], [[table] * count])
    assert not any(b"040044" in cell for cell in shown)
