"""Columns under `detect`, with no field listed."""

import time

import psycopg
import pytest

from tests.harness import mysql
from tests.protocols.database.unseen import CPFS, ERRORS, MOTHER, NAME, REFERENCES, SSN, document, one, rows

pytestmark = pytest.mark.sample(2)
FIRST = "from customers where id = 1"


def test_labelled_columns_are_masked_and_the_rest_stay(session):
    found = rows(session, f"select name, email, email_verified, birthdate, city, note {FIRST}")
    assert found == [("***", "*" * 19, True, None, "Recife", f"write to {'*' * 14} at noon")]
    assert rows(session, "select p.name, c.name from products p join customers c using (id)") == [
        ("Blue Kettle", "***")
    ]
    columns = "select column_name from information_schema.columns where table_name = 'customers'"
    assert ("birthdate",) in rows(session, columns)


def test_a_detected_column_is_followed(session, unseen):
    for sql in (
        f"select name as x {FIRST}",
        f"select upper(name) {FIRST}",
        f"select nullif(name, '') {FIRST}",
        f"select concat('dear ', left(name, 4)) {FIRST}",
        f"select case when id = 1 then name end {FIRST}",
        "select label from directory",
        "with t (a) as (select name from customers) select a from t",
        "select name from products where id = 0 union all select name from customers",
        "select (select max(name) from customers)",
        "select left(c3, 8) from payments",
    ):
        assert one(session, sql) == "***", sql
    if unseen.is_postgres:
        assert one(session, "update customers set city = city where id = 1 returning name as x") == "***"
        assert NAME not in str(rows(session, "select c, c::text, array[name] from customers c"))
        session.execute("begin; declare c cursor for select upper(name), city from customers order by id")
        assert rows(session, "fetch 1 from c") == [("***", "Recife")]
        with session.cursor().copy("copy (select name x, birthdate, id from customers order by id) to stdout") as copy:
            assert next(copy.rows()) == ("***", None, "1")


def test_conditions_and_counts_are_allowed_and_readable(session):
    for sql, expected in {
        "select id from customers where name like 'Q%' and lower(email) = 'qorvath@example.com'": 1,
        "select a.id from customers a join customers b on upper(a.name) = upper(b.name) order by lower(a.name)": 2,
        "select count(distinct upper(name)) from customers": 2,
        "select count(email) as email from customers": 2,
        "select sum(case when birthdate < '1990-01-01' then 1 else 0 end) from customers": 1,
        "select count(*) from customers group by left(name, 1)": 1,
        f"select length(name) {FIRST}": len(NAME),
        f"select name like 'Q%' {FIRST}": True,
    }.items():
        assert one(session, sql + " desc" * ("order by" in sql)) == expected, sql


def test_numbers_go_by_their_label_or_their_sample(session, unseen):
    for sql in (
        "select payer_cpf as payer from payments",
        "select max(payer_cpf) from payments",
        "select document from payments where id = 1",
        "select document + 0 from payments",
        "select document from single",
    ):
        assert {value for (value,) in rows(session, sql)} == {None}, sql
    assert one(session, "select reference from payments where id = 1") == REFERENCES[0]
    assert one(session, "select sum(reference) from payments where id = 1") == REFERENCES[0]
    if unseen.is_postgres:
        with session.cursor().copy("copy payments (reference, document) to stdout") as copy:
            assert next(copy.rows()) == (str(REFERENCES[0]), None)


def test_a_column_that_is_shown_as_null_is_named(connect, unseen):
    session, said = connect(), []
    if unseen.is_postgres:
        session.add_notice_handler(lambda notice: said.append(notice.message_primary))
    rows(session, "select document as d, reference from payments")
    said = said or [text for _, _, text in rows(session, "show warnings")]
    assert said == ["bastion: masked values are shown as NULL in the column d"]


def test_styles_allow_and_reveal_apply(connect):
    emails = connect("emails")
    assert rows(emails, "select name, email, lower(email), left(email, 5) from customers order by id") == [
        (NAME, "*******@example.com", "*******@example.com", "***"),
        ("Wuxley Brandt", "desk@example.org", "desk@example.org", "***"),
    ]
    [(name, alias)] = rows(
        connect("tokens"), "select name, label from customers join directory using (id) where id = 1"
    )
    assert name == alias and name.startswith("name_")
    assert rows(connect(user="dpo"), f"select upper(name), concat(name, birthdate) {FIRST}") == [(NAME.upper(), "***")]
    assert rows(connect("mixed"), f"select email, name {FIRST}") == [("*" * 14 + "e.com", "*" * 11 + "nik")]


def test_what_is_not_understood_still_runs_and_is_masked(connect, unseen):
    session = connect()
    assert rows(session, f"select shout(name), shout(city) {FIRST}") == [("***", "RECIFE")]
    assert rows(session, "select nth(1) as x") == [("***",)]
    everyone = rows(session, unseen.own(("select * from everyone()", "call everyone()")))
    assert NAME not in str(everyone) and "Recife" in everyone[0]
    table = "select t.* from customers, json_table(profile, '$' columns (x text path '$.family.mother_name')) t"
    if not unseen.is_postgres:
        assert MOTHER not in str(rows(session, table))
    if isinstance(unseen.database.server, mysql.MariaDB):
        assert one(session, f"begin not atomic select left(name, 4) {FIRST}; end") == "***"
        assert "Qorvath" not in str(rows(session, "select * from customers procedure analyse()"))
        rows(session, "handler customers open")
        assert SSN not in str(rows(session, "handler customers read first"))


def test_variables_and_statements_that_sql_prepares_are_followed(connect, unseen):
    session = connect()
    if unseen.is_postgres:
        rows(session, "prepare p as select upper(name), city from customers where id = $1")
        assert rows(session, "execute p(1)") == [("***", "Recife")]
        reads = ("select current_setting('my.who')", "show my.who")
        rows(session, "set my.who = 'nobody'")
        assert [one(session, each) for each in reads] == ["nobody"] * 2
        rows(session, f"select set_config('my.who', name, false) {FIRST}")
        assert [one(session, each) for each in (*reads, "show timezone")] == ["***", "***", "UTC"]
        return
    rows(session, f"set @a = (select name {FIRST})")
    rows(session, "select left(c3, 8) into @b from payments where id = 1")
    rows(session, "set @n = 7")
    assert [one(session, f"select {each}") for each in ("@a", "upper(@b)", "@n")] == ["***", "***", 7]
    rows(session, f"set @sql = 'select upper(name), city {FIRST}'")
    rows(session, "prepare p from @sql")
    assert rows(session, "execute p") == [("***", "Recife")]


def test_copies_and_renamed_columns_stay_masked(connect, mark):
    session = connect()
    rows(session, f"create table {mark} as select id, name as x, city from customers")
    rows(session, f"create temporary table {mark}_t as select name as x from customers")
    assert one(session, f"select upper(x) from {mark}_t") == one(session, f"select * from {mark}_t") == "***"
    rows(session, f"alter table {mark} rename column x to y")
    rows(session, f"create table {mark}_b (z text)")
    rows(session, f"insert into {mark}_b select y from {mark}")
    assert rows(connect(), f"select y, city, z from {mark}, {mark}_b where id = 1")[0] == ("***", "Recife", "***")
    rows(session, f"drop table {mark}_b")
    rows(session, f"create table {mark}_b as select city as z {FIRST}")
    assert one(session, f"select z from {mark}_b") == "Recife"


def test_what_others_add_is_masked_at_once(session, unseen, mark):
    direct = lambda sql: unseen.database.run(sql, "app")  # noqa: E731
    direct(f"create table {mark} (id int, old text); insert into {mark} values (1, null)")
    # A busy session no longer checks the catalogue for each statement.
    for _ in range(12):
        assert rows(session, f"select * from {mark}") == [(1, None)]
    direct(f"alter table {mark} add mother_name text; update {mark} set mother_name = '{MOTHER}'")
    assert rows(session, f"select * from {mark}") == [(1, None, "***")]
    assert one(session, f"select upper(mother_name) from {mark}") == "***"
    direct(f"update {mark} set old = 'qorvath@example.com'")
    assert one(session, f"select left(old, 7) from {mark}") == "***"


def test_a_column_that_others_rename_stays_masked(connect, unseen, mark):
    session = connect()
    unseen.database.run(f"create table {mark} as select birthdate, city {FIRST}", "app")
    assert rows(session, f"select * from {mark}") == [(None, "Recife")]
    unseen.database.run(f"alter table {mark} rename column birthdate to d", "app")
    assert rows(connect(), f"select d, city from {mark}") == [(None, "Recife")]


def test_capitals_part_the_words_of_a_name(connect, unseen, mark):
    name = unseen.own(('"mfaSecret"', "mfaSecret"))
    unseen.database.run(f"create table {mark} ({name} text); insert into {mark} values ('plover')", "app")
    assert rows(connect(), f"select {name}, upper({name}) from {mark}") == [("***", "***")]


def test_a_login_that_may_read_only_part_of_a_table_gets_no_more_of_it(connect, unseen, mark):
    if not unseen.is_postgres:
        pytest.skip("MySQL has no row security, and lists only the columns that the login has a right on")
    unseen.database.run(
        f"create table {mark} as select c3, remark from payments; grant select (c3) on {mark} to app;"
        f"create table {mark}_r as select document as d from payments; grant select on {mark}_r to app;"
        f"alter table {mark}_r enable row level security;"
        f"create policy own on {mark}_r using (current_setting('my.tenant', true) = '1')"
    )
    session = connect()
    assert one(session, f"select left(c3, 6) from {mark}") == "***"
    rows(session, "set my.tenant = 1")
    assert set(rows(session, f"select d + 0 from {mark}_r")) == {(None,)}


def test_a_history_that_a_trigger_fills_is_masked(connect, unseen, mark):
    session, copying = connect(), f"insert into {mark}_h values (old.name, old.email)"
    triggers = (
        f"create function {mark}() returns trigger language plpgsql as $$ begin {copying}; return new; end $$;"
        f"create trigger {mark} after update on {mark} for each row execute function {mark}()",
        f"create trigger {mark} after update on {mark} for each row {copying}",
    )
    tables = (
        f"create table {mark} as select name, email from customers; create table {mark}_h (old_name text, was text)"
    )
    unseen.database.run(f"{tables}; {unseen.own(triggers)}", "app" if unseen.is_postgres else mysql.SUPERUSER)
    assert rows(session, f"select old_name, left(was, 4) from {mark}_h") == []
    rows(session, f"update {mark} set name = 'Yorl'")
    assert rows(session, f"select old_name, left(was, 4) from {mark}_h") == [("***", "***")] * 2


def test_a_sample_leaves_the_transaction_alone_and_waits_for_no_lock(connect, unseen, mark):
    session = connect()
    unseen.database.run(f"create table {mark} (id int, name text, cpf bigint, c3 text)", "app")
    rows(session, "begin")
    rows(session, unseen.own((f"lock table {mark}", f"lock tables {mark} write")))
    started = time.monotonic()
    rows(session, f"insert into {mark} values (1, '{NAME}', {CPFS[1]}, 'x')")
    assert rows(session, f"select * from {mark}") == [(1, "***", None, "x")]
    assert time.monotonic() - started < 9
    if unseen.is_postgres:
        with pytest.raises(psycopg.errors.DivisionByZero):
            rows(session, "select 1 / 0")
        with pytest.raises(psycopg.errors.InFailedSqlTransaction):
            rows(session, "select * from single")
        rows(session, "rollback")
        assert rows(session, f"select * from {mark}") == []


def test_statements_sent_together_see_what_the_earlier_ones_made(connect, unseen):
    if not unseen.is_postgres:
        pytest.skip("MySQL is always sent one statement at a time")
    cursor = connect().execute("create temp view v as select name as x from customers; select upper(x) from v")
    assert cursor.nextset() and cursor.fetchone() == ("***",)


def test_documents_keep_their_other_keys(session, unseen):
    built = unseen.own(("json_build_object", "json_object"))
    assert document(one(session, f"select {built}('a', name, 'b', city) {FIRST}")) == {"a": "***", "b": "Recife"}
    picks = (
        ("profile -> 'family' ->> 'mother_name'", "upper(profile ->> 'plan')", "(profile ->> 'age')::int + 1"),
        (
            "json_value(profile, '$.family.mother_name')",
            "upper(json_value(profile, '$.plan'))",
            "json_extract(profile, '$.age') + 1",
        ),
    )
    assert rows(session, f"select {', '.join(unseen.own(picks))} {FIRST}") == [("***", "GOLD", 42)]
    assert document(one(session, f"select profile {FIRST}"))["family"] == {"mother_name": "***"}
    if unseen.is_postgres:
        [row] = one(session, f"select coalesce(json_agg(t), '[]') from (select name x, birthdate, city {FIRST}) t")
        assert (row["x"], row["city"]) == ("***", "Recife") and "1984" not in str(row)
        assert rows(session, "select e.* from products, jsonb_each_text(settings) e") == [("colour", "blue")]


TAKEN_APART = (
    (
        "select jsonb_each_text(profile) from customers",
        "select value from customers, jsonb_each(profile)",
        "select e.* from customers, jsonb_each_text(profile -> 'family') e",
        "select profile::text, profile::varchar(900), jsonb_pretty(profile) from customers",
        "select profile #>> '{}', profile ->> ('s' || 'sn'), jsonb_extract_path_text(profile, 'ssn') from customers",
        "select jsonb_path_query(profile, '$.**') from customers",
        "select r.* from customers, jsonb_to_record(profile) r (ssn text, family jsonb)",
        "select translate(profile::text, '\"', ''), profile || ''::text, concat(profile) from customers",
        "select jsonb_each_text(to_jsonb(c) -> 'profile') from customers c",
        "select jsonb_each_text(profile::text::jsonb), to_json(profile::text) from customers",
    ),
    (
        "select json_extract(profile, '$.*'), json_extract(profile, '$**.ssn') from customers",
        "select json_extract(json_extract(profile, '$.family'), '$.*') from customers",
        "select cast(profile as char), replace(profile, '\"', ''), concat('x', profile) from customers",
        "select json_unquote(json_extract(profile, concat('$.s', 'sn'))), json_quote(concat(profile)) from customers",
        "select json_object('p', profile), json_array(profile), json_set(profile, '$.a', 1) from customers",
        "select json_extract(profile, '$.ssn', '$.family.mother_name') from customers",
    ),
)


@pytest.mark.parametrize(("target", "secret"), [("keys", SSN), ("all", MOTHER)])
def test_a_key_stays_masked_however_its_document_is_taken_apart(connect, unseen, target, secret):
    session = connect(target)
    for sql in unseen.own(TAKEN_APART):
        assert secret in str(unseen.database.run(sql)) or "family" in sql or "ssn" in sql or "'sn'" in sql, sql
        assert secret not in str(rows(session, sql)), sql
    if unseen.is_postgres:
        assert document(one(session, f"select profile::text {FIRST}"))["plan"] == "gold"
        assert (
            one(session, "select r.plan from customers, jsonb_to_record(profile) r (plan text) where id = 1") == "gold"
        )
        assert ("plan",) in rows(session, "select key from customers, jsonb_each_text(profile)")


def test_statistics_show_no_detected_value(connect, unseen):
    if not unseen.is_postgres:
        pytest.skip("the login cannot read MySQL's statistics")
    unseen.database.run("analyze customers")
    sql = "select attname, histogram_bounds::text from pg_stats where (tablename, attname) = ('customers', 'name')"
    assert rows(connect(), sql) == [("name", "***")]


def test_errors_and_warnings_quote_no_detected_value(connect, unseen):
    session = connect()
    failing = ["insert into customers (id, name) select 9, name from customers where id = 1"]
    if unseen.is_postgres:
        failing += [f"select name::int {FIRST}", "update customers set id = null where id = 1"]
        failing += [f"select now() at time zone name {FIRST}", f"select current_setting(name) {FIRST}"]
    for sql in failing:
        with pytest.raises(ERRORS) as caught:
            rows(session, sql)
        assert "Qorvath" not in str(caught.value) and "***" in str(caught.value), sql
    with pytest.raises(ERRORS, match="nmae"):
        rows(session, "select nmae from customers")
    if not unseen.is_postgres:
        rows(session, "select id from customers where name + 0 = 1")
        warnings = str(rows(session, "show warnings"))
        assert "Truncated" in warnings and "Qorvath" not in warnings


def test_the_log_has_the_counts_and_none_of_the_values(bastion, connect, mark):
    session = connect()
    rows(
        session,
        f"select name, birthdate, city, email as {mark} from customers where name <> %s and city <> 'Lima'",
        [MOTHER],
    )
    rows(session, f"update customers set name = '{MOTHER}', city = 'Quito' where id = -1 -- asked by qz@example.com")
    rows(session, f"select id /* for Maria Aparecida Souza */ from customers -- where name = '{NAME}'")
    rows(session, f"insert into single values (2, {CPFS[0]}), (3, {CPFS[3]})")
    rows(session, f"select 1 as {mark}_last")
    session.close()
    own = bastion.event("action", text=f"select 1 as {mark}_last")["session"]
    bastion.event("session.end", session=own)
    texts = " ".join(event["text"] for event in bastion.events("action", session=own))
    assert "'Lima'" in texts and "'Quito'" in texts and "(2, ***), (3, ***)" in texts
    counts = [event["masked"] for event in bastion.events("action.end", session=own) if event.get("masked")]
    assert counts == [{"name": 2, "birthdate": 1, "email": 2}]
    recordings = [data for path, data in bastion.stored().items() if own in str(path)]
    kept = f"{bastion.events(session=own)} {recordings}"
    assert "Recife" in kept
    assert [
        value for value in (NAME, MOTHER, "Aparecida", "1984-02", "qz@example.com", str(CPFS[0])) if value in kept
    ] == []


def test_rules_and_subjects_count_detected_columns(bastion, connect, mark):
    session = connect("ruled")
    with pytest.raises(ERRORS, match="bulk"):
        rows(session, "select document from payments")
    assert rows(session, f"select document as {mark} from payments where id = 4") == [(None,)]
    own = bastion.event("action", text=f"select document as {mark} from payments where id = 4")["session"]
    session.close()
    bastion.event("session.end", session=own)
    assert own in str(bastion.audit("audit", "subject", f"{CPFS[3]:011}"))
