"""A statement that is repeated with other constants is read once and checked quickly, and yet as if it were new."""

import asyncio
import random
from contextlib import closing
from dataclasses import replace

import pytest

from protocols.postgres.analysis.parsing import split
from protocols.postgres.describe import Describer
from tests.protocols.postgres.analysis.support import FIELDS, Session, own_query

pytestmark = pytest.mark.sample(3)

TEMPLATES = [
    "select name, city from customers where id = {n}",
    "  select city from customers where email = {s} and id > {n} ;  ",
    "select {s}, 'é', name from customers order by {k}",
    "select profile ->> {key} from customers where id in ({n}, {n})",
    "select profile #>> {path}, {s} from customers",
    "insert into customers (id, name, city) values ({n}, {s}, {s})",
    "update customers set salary = -{n}, name = {s}{s}, city = E{s} where id = {n}",
    'select $${n}$$, /* {s} */ "name" from customers -- {n}',
    "select set_config({setting}, {s}, true)",
    "select nextval({sequence}), {n}::numeric({k})",
    "select substring(name, {any}) from customers",
    "select {n}; select {s}",
    "select name, city from customers order by {place}",
    "select city from customers where id = -{n} and salary is null /*{c}*/",
    "/*{c}*/ select city/*{c}*/from customers where email = {s} /* a /*{c}*/ {s} */ ;",
    "select city from customers where email = {s} -- {s};",
    "select 1 as \"{n} {s}\", $a$ {s} /*{c}*/ $a$, E'\\'', {s}, U&{s}, city from customers",
    "update customers set salary = {n}-{n}, name = {s} \n {s} where id = {n}",
    "update customers set (city, tags) = (profile ->> {key}, null) where id = {k}",
    "update orders set (note, id) = (select pg_notify({setting}, '')::text, 1)",
    "update customers set profile = profile || {document} where id = 1",
]
CHOICES = {
    "{n}": ["0", "7", "123456789", "12345678901", "1.5", "0.25", "1e3"],
    "{place}": ["1", "2", "1.5", "9999999999", "0000000001"],
    "{k}": ["1", "2", "3"],
    "{s}": ["''", "'a'", "'ação'", "'*/ --'", "'$$'", "'x@example.com'", "'it''s'", r"'a\b'", "'/*'"],
    "{c}": ["", "*", " id='1' ", "name = 'Ana'", "/ -- ;", " /* */ "],
    "{key}": ["'ssn'", "'plan'", "'home'"],
    "{path}": ["'{home,street}'", "'{home,city}'"],
    "{setting}": ["'role'", "'application_name'", "'client_encoding'"],
    "{sequence}": ["'customers_id_seq'", "'other_seq'"],
    "{document}": ["'[1]'", "'{}'", """'{"plan": 1}'""", """'{"ssn": 1}'"""],
    "{any}": ["2", "'^A'"],
}


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_repeat_is_described_as_a_first_reading_would_be(shared, template):
    generator, fields = random.Random(template), replace(FIELDS, subjects=("customers.id",))
    repeating, parsing = Describer(shared._ask), Describer(shared._ask)

    async def described(describer, statements):
        found = [await describer.describe(each, fields, requires_analysis=True) for each in statements[:1]]
        assert await describer.is_current(found[0])
        action = found[0].with_writes(replace(found[0].action, sought=sorted(found[0].action.sought)), [], {})
        writes = [(each.place, each.how, list(each.values)) for each in action.writes]
        action = replace(action, writes=()), writes
        return [each.text for each in statements], action, found[0].columns, found[0].sensitive

    for _ in range(25):
        sql = template
        for slot, choices in CHOICES.items():
            while slot in sql:
                sql = sql.replace(slot, generator.choice(choices), 1)
        parsing._plans.clear()
        expected = asyncio.run(described(parsing, split(sql)))
        assert asyncio.run(described(repeating, repeating.split(sql.encode()))) == expected, sql


def test_a_repeat_is_not_parsed(shared):
    describer = Describer(shared._ask)
    for sql, parsed in (
        (b"select name from customers where id = 1", True),
        (b"select name from customers where id = 22", False),
        (b"select name from customers where id = '22'", True),
    ):
        (statement,) = describer.split(sql)
        assert (statement.plan is None) == parsed
        asyncio.run(describer.describe(statement, FIELDS, requires_analysis=True))


@pytest.mark.parametrize("reads", [1, 8])
@pytest.mark.parametrize(
    "change",
    [
        "create table cats () inherits (low)",
        "alter table low rename to cats",
        "create table cats (keeper text); alter table low inherit cats",
    ],
)
def test_a_mask_that_comes_to_apply_far_below_a_table_is_noticed(postgres, change, reads):
    tables = "create table top (keeper text); create table mid () inherits (top); create table low () inherits (mid)"
    database = postgres.database(tables)
    with closing(Session(database.connect())) as session:

        async def ask(sql):
            return own_query(session.connection, sql, prepare=True).fetchall()

        session.describer = Describer(ask)
        assert {session.masks("select keeper from top") for _ in range(reads)} == {"-"}
        database.run(change)
        assert session.masks("select keeper from top") == "name"
