"""Rewriting in one pass, in both its forms, against splitting and joining."""

import random

import orjson
import pytest

from protocols.contract import RowTemplate
from protocols.database.joined_rows import Packets
from protocols.mysql import framing as mysql
from protocols.postgres import framing as postgres
from protocols.postgres.wire import Framer
from protocols.transport.packed import is_full
from tests.harness.compiled import both_forms
from tests.harness.tables import damaged, random_columns


def written(columns, is_mysql):
    if is_mysql:
        return Packets.of(mysql.write_rows(columns, [mysql.COUNTED] * len(columns), False))
    return Framer(1 << 20).feed(b"".join(postgres.write_rows(columns)))


def expected(columns, template, is_mysql):
    def replaced(cells, constant):
        return [None if cell is None else constant for cell in cells]

    shown, stored, given = list(columns), list(columns), []
    for place, cells in enumerate(columns):
        if place in template.replaced:
            shown[place] = replaced(cells, template.replaced[place])
        if template.starred[place]:
            stored[place] = replaced(cells, b"***")
        given.append(cells if place in template.read else replaced(cells, b"*") if template.starred[place] else [])
    texts = (
        [None if cell is None else cell.decode(errors="replace") for cell in row] for row in zip(*stored, strict=True)
    )
    rows = written(shown, is_mysql)
    joined = rows if is_mysql else [b"".join(rows)]
    return joined, b"".join(orjson.dumps(row) + b"\n" for row in texts), given


@pytest.mark.parametrize("is_mysql", [False, True], ids=["PostgreSQL", "MySQL"])
def test_rows_come_out_as_if_they_had_been_split_and_joined(is_mysql):
    dice, forms = random.Random(1), both_forms("protocols.database.rewriting")
    for _ in range(500):
        signs = bytes(dice.choices(dice.choice([b"ab ~", b'abcdefgh"\\\n\x7f\xc3\xa9']), k=256))
        columns = [[cell and cell.translate(signs) for cell in cells] for cells in random_columns(dice)]
        places = range(len(columns))
        replaced = {at: dice.choice([b"***", b"***", b'"***"', None]) for at in places if dice.random() < 0.5}
        starred = [at in replaced or dice.random() < 0.2 for at in places]
        template = RowTemplate(replaced, starred, frozenset(at for at in places if dice.random() < 0.4))
        rows = written(columns, is_mysql)
        framed = Packets.of if is_mysql else list
        bad, cut, longer = (framed([row]) for row in (damaged(dice, rows[0]), rows[0][:-1], rows[0] + b"\0"))
        for form in forms:
            shown, lines, cells = form.rewrite(rows, template, is_mysql)
            assert (shown, lines, list(map(list, cells))) == expected(columns, template, is_mysql)
            assert [is_full(each) for each in cells] == [all(each) for each in cells]
        assert forms[0].rewrite(bad, template, is_mysql) == forms[1].rewrite(bad, template, is_mysql)
        assert [forms[0].rewrite(each, template, is_mysql) for each in (cut, longer)] == [None] * 2


@pytest.mark.parametrize("template", [RowTemplate({}, [False], frozenset()), RowTemplate({}, [True], frozenset({0}))])
def test_mysql_s_text_in_utf_16_is_left_to_the_codec(template):
    for form in both_forms("protocols.database.rewriting"):
        assert form.rewrite(Packets.of([b"\4\0a\0b"]), template, True) is None


@pytest.mark.parametrize("is_mysql", [False, True], ids=["PostgreSQL", "MySQL"])
@pytest.mark.parametrize("cell", [b"\1", b"a\1b", b"a\0b"])
def test_a_value_that_would_pass_for_a_null_or_for_two_is_left_to_the_codec(cell, is_mysql):
    rows, template = written([[None, cell]], is_mysql), RowTemplate({}, [True], frozenset({0}))
    for form in both_forms("protocols.database.rewriting"):
        assert form.rewrite(rows, template, is_mysql) is None


def test_packets_are_numbered_as_if_one_by_one():
    payloads = [b"x" * size for size in (1, 70_000, 0, 300)] * 3
    for form in both_forms("protocols.mysql.framing"):
        packets = bytearray(b"".join(form.numbered([each], 0) for each in payloads))
        assert (form.renumber(packets, 250), packets) == (6, form.numbered(payloads, 250))
