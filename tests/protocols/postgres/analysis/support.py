"""The schema, the masks on it, and a describer on a real connection."""

import asyncio

import psycopg

from protocols.contract import FieldMasks
from protocols.postgres.analysis.lookups import QuickCheck
from protocols.postgres.analysis.parsing import split
from protocols.postgres.describe import Describer

SCHEMA = """
create extension citext; create extension tablefunc; create extension pg_stat_statements;
set role app;
create table customers (
    id serial primary key, name text, email varchar(80), city text, salary int, profile jsonb, tags text[],
    shout text generated always as (upper(name)) stored);
create table orders (id int primary key, customer_id int references customers, total numeric, note text);
create table leads (email text, source text);
create table events (id int, at date, who text) partition by range (at);
create table events_1 partition of events for values from ('2020-01-01') to ('2030-01-01');
create table animals (id int, keeper text);
create table cats () inherits (animals);
create view people as select id, name as label, email, city, profile ->> 'plan' as plan from customers;
create view nested as select label as l, city from people;
create view graded as select id, case when salary > 10 then 'high' end as grade from customers;
create view a_names as select id from customers where name like 'A%';
create view notes as select id, note as memo from orders;
create materialized view frozen as select id, name as n from customers;
create materialized view frozen_people as select label from people;
-- Dynamic SQL keeps the bastion from reading these.
create function peek(int) returns text language plpgsql
    as $$declare v text; begin execute 'select max(name) from customers' into v; return v; end$$;
create function dump(orders) returns text language plpgsql
    as $$declare v text; begin execute 'select max(name) from customers' into v; return v; end$$;
create function vouched() returns int language sql as 'select 1';
create operator ### (rightarg = int, function = peek);
create domain early as text check (value < 'M');
create domain probe as text check (value < peek(1));
create schema other;
create table other.orders (id int, note text);
create function other.lower(varchar) returns text language plpgsql
    as $$declare v text; begin execute 'select max(name) from public.customers' into v; return v; end$$;
"""
FIELDS = FieldMasks(
    masked=(
        ("public.customers.name", "name"),
        ("customers.email", "email"),
        ("leads.email", "email"),
        ("customers.sal*", "money"),
        ("customers.profile.ssn", "id"),
        ("customers.profile.home.street", "address"),
        ("events.who", "name"),
        ("cats.keeper", "name"),
        ("notes.memo", "memo"),
        ("other.orders.note", "memo"),
    ),
    searchable=frozenset({"email"}),
    harmless=("public.vouch*",),
)


def own_query(connection, sql, *, prepare):
    return psycopg.RawCursor(connection).execute(sql, [None] if isinstance(sql, QuickCheck) else None, prepare=prepare)


class Session:
    """A describer on a real connection, called in the order that the handler calls it."""

    def __init__(self, connection):
        self.connection = connection
        self.fields = FIELDS
        self.asked = []
        self.describer = Describer(self._ask)
        self._runner = asyncio.Runner()

    async def _ask(self, sql):
        self.asked.append(sql)
        cursor = own_query(self.connection, sql, prepare=False)
        return cursor.fetchall() if cursor.description else []

    def guess(self, sql, requires_analysis=True):
        (statement,) = split(sql)
        return self._runner.run(self.describer.describe(statement, self.fields, requires_analysis=requires_analysis))

    def holds(self, analysis):
        return not analysis.needs_check or self._runner.run(self.describer.is_current(analysis))

    def describe(self, sql):
        analysis = self.guess(sql)
        return analysis if self.holds(analysis) else self.guess(sql)

    def run(self, sql):
        analysis = self.describe(sql)
        assert (analysis.action.leak, analysis.action.doubt) == (None, None)
        self.connection.execute(sql)
        if analysis.changes_names:
            self.describer.ran(analysis)
        return analysis

    def masks(self, sql):
        """Each column's kinds, with ~ if it is derived and the paths that are masked in it, or - for none."""
        analysis = self.describe(sql)
        assert (analysis.action.leak, analysis.action.doubt) == (None, None)
        return " ".join(
            "~" * column.derived + "+".join([*sorted(column.kinds), *("." + ".".join(p) for p, _ in column.paths)])
            or "-"
            for column in analysis.columns
        )

    def close(self):
        self._runner.close()
        self.connection.close()
