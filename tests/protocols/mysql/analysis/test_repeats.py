"""A statement that is repeated with other constants is filled in from its plan, and yet described as if it were new."""

import random
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from protocols.mysql.planning import Planner
from tests.protocols.mysql.analysis.support import FIELDS

TEMPLATES = [
    "select name, city from customers where id = {n}",
    "  select city from customers where id > {n} and email = {s} ;  ",
    "select city from customers where email = {s}",
    "select city from customers where email like {s}",
    "select {s}, 'é', {s}, name from customers order by {k}",
    "select city, name from customers group by {k} limit {n}, {n}",
    "select profile ->> {path}, json_extract(profile, {path}) from customers where id in ({n}, {n})",
    "select json_object({s}, name) from customers",
    "select city {s}, name as {s} from customers",
    "insert into customers (id, name, city) values ({n}, {s}, {s}), ({n}, {s}, {s})",
    "update customers set id = -{n}, name = {s} {s}, city = N{s} where id = {n}",
    "update customers set name = _latin1{s}, profile = json_set(profile, {path}, {s}) where id = {n}-{n}",
    "delete from customers where id = {n}",
    "select substring(name, {n}), left(email, {n}), cast(city as char({k})) from customers",
    "select char_length(name) + {n}, concat(name, {s}) from customers",
    "select {n}; select {s}",
    "select city from customers /*{c}*/ where email = {s} -- {s};",
    "select city from customers where email = {s} # name = {s}",
    "select /*!{version} name, */ /*! {n}, {s}, */ city from customers",
    "select `{n} {s}`, \"{n} {s}\", '\\'', {s}, x'{k}{k}', {n}e{k}, t{k}.{k}c from customers",
    "select city from customers where id = date {s} or @{k} or @{s}",
    "set statement max_statement_time = {n} for select city from customers where id = {n}",
]
CHOICES = {
    "{n}": ["0", "7", "123456789", "9223372036854775807", "1.5", "1e3", "0x1F"],
    "{k}": ["1", "2"],
    "{s}": ["''", "'a'", "'ação'", "'*/ --'", "'A%'", "'x@example.com'", "'it''s'", r"'a\'", "'# name=7'", "';'"],
    "{c}": ["", "*", " id='1' ", "name = 'Ana'", "/ -- ;"],
    "{path}": ["'$.ssn'", "'$.plan'", "'$.*'"],
    "{version}": ["50000", "99999", "5"],
}


class Planned:
    """A session's planner, with no locks and no detection."""

    def __init__(self, session):
        async def share(tables):
            pass

        self.session = session
        session.fields = replace(FIELDS, subjects=("customers.id",))
        self.view = SimpleNamespace(fields=session.fields, requires_analysis=True, has_masks=True)
        self.planner = Planner(
            session.describer, None, SimpleNamespace(share=share), SimpleNamespace(wait_for_changes=share)
        )

    def describe(self, sql):
        statement = self.planner.recognise(sql.encode(), self.view) or self.session.describer.first(sql)[0]
        return self.session.runner.run(self.planner.describe(statement, self.view))

    def compare(self, sql):
        planned = self.describe(sql)
        assert seen(planned) == seen(self.session.describe(sql)), sql
        return planned


def seen(analysis):
    action = analysis.with_writes(analysis.action, [], {})
    writes = sorted((each.place, each.how, sorted(map(repr, each.values))) for each in action.writes)
    return replace(action, sought=sorted(action.sought), writes=writes), analysis.columns, analysis.sensitive


def variants(template, generator):
    """Each differs from the one before in a single place, so that many have its shape."""
    parts = re.split(r"(\{\w+\})", template)
    chosen = [generator.choice(CHOICES.get(part, [part])) for part in parts]
    for _ in range(30):
        place = generator.randrange(1, len(parts), 2)
        chosen[place] = generator.choice(CHOICES[parts[place]])
        yield "".join(chosen)


@pytest.mark.sample(9)
@pytest.mark.parametrize("mode", ["", "ANSI_QUOTES,NO_BACKSLASH_ESCAPES"])
@pytest.mark.parametrize("template", TEMPLATES)
def test_a_repeat_is_described_as_a_first_reading_would_be(session, template, mode):
    session.run(f"set sql_mode = '{mode}'")
    planned = Planned(session)
    for sql in variants(template, random.Random(template + mode)):
        planned.compare(sql)


def test_a_repeat_shares_all_that_does_not_depend_on_its_constants(session):
    planned = Planned(session)
    one, two = (planned.describe(f"select name from customers where id = {n};") for n in (1, 22))
    assert two.action.text == "select name from customers where id = 22"
    assert one.action.plan is two.action.plan is not None
    assert one.action.pairs is two.action.pairs and one.columns is two.columns
    assert planned.describe("select name from customers where id = '22'").plan is not one.plan


@pytest.mark.parametrize(
    "change",
    [
        "set sql_mode = 'ANSI_QUOTES'",
        "set names latin1",
        "set time_zone = '+01:00'",
        "use information_schema",
        "create temporary table orders (note int)",
        "lock tables orders read",
    ],
)
def test_a_plan_does_not_outlast_the_session_s_settings(session, change):
    planned, sql = Planned(session), 'select "note" from orders where id = 1'
    before = planned.compare(sql)
    session.run("set autocommit = 1")
    assert planned.compare(sql).plan is before.plan
    session.run(change)
    assert planned.compare(sql).plan is not before.plan


@pytest.mark.parametrize("sql", ["select @v from orders", "select @@warning_count", "select peek(1)"])
def test_what_depends_on_more_than_its_text_gets_no_plan(session, sql):
    assert Planned(session).compare(sql).plan is None
