"""The schema, the masks on it, and a describer on a real connection."""

import asyncio

from protocols.contract import FieldMasks
from protocols.mysql.describe import Describer, SessionSettings

SCHEMA = """
create table customers (id int primary key, name varchar(40), email varchar(80), city varchar(40), profile json,
    shout varchar(40) as (concat(upper(name), 'it''s')) virtual);
create table orders (id int primary key, customer_id int, total int, note varchar(40));
create table hushed (id int, secret varchar(9) invisible, name varchar(9));
create view people as select id, name as label, city from customers;
create view spend as select c.city, max(c.name) n, sum(o.total) t from customers c join orders o on o.customer_id = c.id
    group by c.city;
create function peek(n int) returns text reads sql data
    return coalesce((select name from customers where id = n), load_file(''));
create function vouched() returns int deterministic return 1;
create function `max`(n int) returns text reads sql data return peek(n);
insert into customers (id, name, email, city) values (1, 'Ana', 'ana@example.com', 'Recife');
insert into orders values (1, 1, 10, 'x')
"""
FIELDS = FieldMasks(
    masked=(
        ("customers.name", "name"),
        ("customers.email", "email"),
        ("customers.profile.ssn", "id"),
        ("hushed.secret", "name"),
    ),
    searchable=frozenset({"email"}),
    harmless=("vouched",),
)


class Session:
    def __init__(self, database):
        self.name = database.name
        self.own, self.other = database.connect(), database.connect(sql_mode="")
        self.fields = FIELDS
        version, mode = self.rows("select version(), @@sql_mode")[0]
        self.describer = Describer(self._ask, SessionSettings(version, mode, database.name, 0))
        self.runner = asyncio.Runner()

    def rows(self, sql):
        self.cursor = self.own.cursor()
        self.cursor.execute(sql)
        return self.cursor.fetchall()

    async def _ask(self, sql):
        with self.other.cursor() as cursor:
            cursor.execute(sql)
            return [[None if cell is None else str(cell) for cell in row] for row in cursor.fetchall()]

    def describe(self, sql, requires_analysis=True):
        statement, _ = self.describer.first(sql)
        return self.runner.run(
            self.describer.describe(
                statement, self.fields, requires_analysis=requires_analysis, masked=requires_analysis
            )
        )

    def run(self, sql):
        analysis = self.describe(sql)
        assert (analysis.action.leak, analysis.action.doubt) == (None, None), sql
        self.rows(sql)
        self.describer.ran(analysis, True)
        if analysis.columns:
            assert len(analysis.columns) == len(self.cursor.description), sql
        return analysis

    def masks(self, sql):
        columns = self.run(sql).columns
        for column, (name, *_) in zip(columns, self.cursor.description, strict=True):
            assert column.name in ("", name.lower()), sql
        return " ".join("~" * c.derived + "+".join(sorted(c.kinds)) + "." * len(c.paths) or "-" for c in columns)

    def pairs(self, sql):
        pairs = self.run(sql).action.pairs
        return {f"{p.verb}{'!' * p.no_where} {p.object.removeprefix(self.name + '.')}" for p in pairs}

    def close(self):
        self.runner.close()
        self.own.close()
        self.other.close()
