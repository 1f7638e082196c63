"""The statements that migration tools write, and what other sessions see of a rename."""

import pytest

from tests.harness.waiting import until
from tests.migrations.support import ERRORS

FIELDS = {"users.name": "name", "users.email": "email", "users.pay": "salary", "cards.email": "email"}
SCHEMA = """
create table users (id int primary key, name varchar(40), email varchar(40), pay int, city varchar(40));
create table cards (id int primary key, email varchar(255), mother_name varchar(40));
insert into users values (1, 'Zuleica', 'z-at-home', 5200, 'Olinda');
insert into cards values (1, 'z-at-home', 'Odete Quaresma'), (2, 'z-at-home', 'Odete Quaresma');
"""
MASKED = [(1, "***", "***", None, "Olinda")]
# In the forms of Rails, Prisma, Knex, and what people write by hand for Flyway.
POSTGRES = """
ALTER TABLE "users" ALTER COLUMN "name" TYPE character varying, ALTER COLUMN "name" SET NOT NULL
ALTER TABLE "users" ALTER COLUMN "pay" TYPE bigint USING CAST("pay" AS bigint)
CREATE UNIQUE INDEX CONCURRENTLY "index_users_on_lower_email" ON "users" (lower((email)::text))
ALTER TABLE "users" ADD CONSTRAINT "chk_rails_1" CHECK (char_length(name) <= 255) NOT VALID
ALTER TABLE "users" VALIDATE CONSTRAINT "chk_rails_1"
ALTER TABLE "users" ALTER COLUMN "name" SET DATA TYPE TEXT, ALTER COLUMN "pay" SET DATA TYPE DECIMAL(65,30)
CREATE UNIQUE INDEX "users_email_key" ON "users"("email")
ALTER INDEX "users_email_key" RENAME TO "users_mail_key"
alter table "users" alter column "email" drop default
alter table "users" alter column "email" type varchar(255) using ("email"::varchar(255))
alter table "users" add constraint "users_name_unique" unique ("name")
ALTER TABLE "cards" ADD CONSTRAINT "fkey" FOREIGN KEY ("email") REFERENCES "users"("email") ON UPDATE CASCADE
ALTER TABLE cards ADD COLUMN user_id int, ADD CONSTRAINT owner FOREIGN KEY (user_id) REFERENCES users
ALTER TABLE cards DROP CONSTRAINT fkey
CREATE EXTENSION citext
ALTER TABLE users ALTER COLUMN email TYPE citext
ALTER TABLE users ALTER COLUMN email TYPE text
CREATE INDEX IF NOT EXISTS live ON users (email) WHERE city IS NULL
alter table "users" rename "name" to "c1"
ALTER TABLE "users" RENAME TO "t1"
"""
MYSQL = """
ALTER TABLE `users` CHANGE `name` `name` varchar(255) DEFAULT NULL
ALTER TABLE `users` MODIFY `email` VARCHAR(191) NOT NULL, MODIFY `pay` DECIMAL(65, 30) NULL
CREATE UNIQUE INDEX `users_email_key` ON `users`(`email`)
ALTER TABLE `users` RENAME INDEX `users_email_key` TO `users_mail_key`
alter table `users` modify `name` text CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci not null comment 'who'
alter table `users` add index `users_name_index`(`name`(191))
ALTER TABLE users ADD CONSTRAINT `chk_rails_1` CHECK (pay >= 0), ALGORITHM = COPY
ALTER TABLE `cards` ADD CONSTRAINT `fkey` FOREIGN KEY (`email`) REFERENCES `users`(`email`) ON UPDATE CASCADE
ALTER TABLE cards ADD COLUMN user_id int, ADD CONSTRAINT owner FOREIGN KEY (user_id) REFERENCES users (id)
alter table `users` change `name` `c1` text NOT NULL
RENAME TABLE `users` TO `t1`
"""


@pytest.mark.slow
def test_what_the_tools_write(open_site):
    site = open_site(FIELDS, SCHEMA)
    ask = site.session()
    for sql in (POSTGRES if site.is_postgres else MYSQL).strip().splitlines():
        (site.database.run if "EXTENSION" in sql else ask)(sql)
    assert ask("select * from t1") == MASKED
    assert site.direct("select * from t1") == [(1, "Zuleica", "z-at-home", 5200, "Olinda")]


@pytest.mark.sample(2)
def test_a_rename_is_followed_exactly_and_errors_show_no_value(open_site):
    site = open_site(FIELDS, SCHEMA)
    ask, other = site.session(), site.session()
    for column, value in (("email", "z-at-home"), ("mother_name", "Odete")):
        with pytest.raises(ERRORS, match=r"(?i)could not create unique index|one value for key") as caught:
            ask(f"create unique index one on cards ({column})")
        assert value not in str(caught.value)
    with pytest.raises(ERRORS, match=r"already exists|Duplicate column"):
        ask("alter table users rename column name to city")
    assert other("select * from users") == MASKED
    if site.is_postgres:
        ask("begin; alter table users rename name to c1")
        assert ask("select * from users") == MASKED
        ask("commit")
    else:
        ask("alter table users change name c1 varchar(40) after pay, add c2 varchar(40) default 'plain' after id")
        assert other("select c2 from users") == [("plain",)]
    alert = site.bastion.event("alert", code="renamed", target="site")
    assert alert["fields"] == ['"users.c1" = "name"'] and "was renamed to" in alert["reason"]
    assert other("select c1, city from users") == [("***", "Olinda")]


@pytest.mark.slow
def test_detected_columns_are_kept_out_of_errors(open_site):
    site = open_site({}, SCHEMA)
    ask = site.session()
    retype = "alter mother_name type int using mother_name::int" if site.is_postgres else "modify mother_name int"
    for sql in ("create unique index one on cards (mother_name)", f"alter table cards {retype}"):
        with pytest.raises(ERRORS, match=r"\*\*\*") as caught:
            ask(sql)
        assert "Odete" not in str(caught.value) + ("" if site.is_postgres else str(ask("show warnings")))
    if site.is_postgres:
        ask("alter table cards add n serial, add unique (mother_name, n) initially deferred; commit")
        ask("begin; update cards set n = 1")
        with pytest.raises(ERRORS, match=r"=\(\*\*\*\)"):
            ask("commit")


@pytest.mark.slow
def test_tables_that_exchange_names_stay_masked_in_every_worker_and_target(open_site):
    spare = "create table spare (id int primary key, name varchar(40), pay int);"
    schema = f"{spare} {spare.replace('spare', 'users')} insert into users values (1, 'Zuleica', 5200);"
    site = open_site({"users.pay": "salary"}, schema, workers=2)
    until(lambda: site.bastion.log.count("ssh is listening") == 2, "the second worker")
    sessions = [site.session("ana", target) for target in ("site", "same") for _ in range(3)]
    assert all(ask("select pay from spare") == [] for ask in sessions)
    sessions[0]("alter table spare rename to gone")
    sessions[0]("alter table users rename to spare")
    site.direct("alter table gone rename to users")
    assert all(ask("select pay from spare") == [(None,)] for ask in reversed(sessions))


@pytest.mark.slow
@pytest.mark.parametrize("server", ["postgres"], indirect=True)
def test_a_table_that_is_made_and_renamed_in_one_transaction(open_site):
    site = open_site({"later.pay": "salary"}, SCHEMA)
    ask = site.session()
    ask(
        "begin; create table later (pay int); alter table later rename pay to n; alter table later rename to t1; commit"
    )
    site.direct("insert into t1 values (5200)")
    assert site.session()("select n from t1") == [(None,)]
    assert site.bastion.event("alert", code="renamed", target="site")["fields"] == ['"t1.n" = "salary"']


@pytest.mark.slow
@pytest.mark.parametrize("server", ["postgres"], indirect=True)
def test_no_rename_while_its_mask_might_not_follow(open_site, server):
    site = open_site(FIELDS, SCHEMA)
    ask = site.session()
    server.maintenance.run(f"alter database {site.database.name} connection limit 1")
    with pytest.raises(ERRORS, match="sure to follow"):
        ask("alter table users rename name to c1")
    assert ask("select name from users") == [("***",)]


@pytest.mark.slow
@pytest.mark.parametrize("server", ["postgres"], indirect=True)
@pytest.mark.parametrize("waits", ["alter table users alter id type text using note", "copy users (note) to stdout"])
def test_a_statement_that_waits_for_a_rename_is_judged_after_it(open_site, background, waits):
    site = open_site(
        {"users.pay": "salary"}, "create table users (id int, note int, pay int); insert into users values (1, 2, 5200)"
    )
    ask, cursor = site.session(), site.connect().cursor()

    def run():
        try:
            if not waits.startswith("copy"):
                return cursor.execute(waits).execute("select id from users").fetchall()
            with cursor.copy(waits) as rows:
                return list(rows.rows())
        except ERRORS as error:
            return error

    ask("begin; alter table users rename note to gone; alter table users rename pay to note")
    answer = background(run)
    # A sample gives up after a second.
    blocked = "select from pg_stat_activity where wait_event_type = 'Lock' and datname = current_database()"
    blocked += " and query_start < now() - '1.5 s'::interval"
    until(lambda: site.database.run(f"select exists ({blocked})")[0][0], "the statement to wait")
    ask("commit")
    assert "5200" not in str(answer.result()) and ("None" in str(answer.result()) or "masked" in str(answer.result()))


@pytest.mark.slow
@pytest.mark.parametrize("server", ["postgres"], indirect=True)
@pytest.mark.parametrize("fields", [{"users.name": "name"}, {}], ids=["listed", "detected"])
def test_a_citext_column_is_masked_as_text(open_site, fields):
    site = open_site(fields, SCHEMA)
    site.database.run("create extension citext")
    site.direct("update users set city = 'ask zuleica@quaresma.com'")
    connection, sql = site.connect(), "select name, city from users where id = %s"
    as_text = connection.execute(sql, [1]).fetchall()
    connection.execute("alter table users alter name type citext, alter city type citext")
    assert connection.execute(sql, [1]).fetchall() == as_text and as_text[0][0] == "***" and "*" in as_text[0][1]
    assert connection.execute(sql, [1], binary=True).fetchall() == [tuple(map(str.encode, as_text[0]))]
    connection.execute("begin; declare c cursor for select name, city from users")
    assert connection.execute("fetch c").fetchall() == as_text


@pytest.mark.slow
def test_filter_allows_any_condition_and_no_copy(open_site):
    site = open_site(FIELDS, SCHEMA)
    plain, filtering = site.session(), site.session("web")
    narrow = "alter name type varchar(14)" if site.is_postgres else "modify name varchar(14)"
    for change in ("add check (name like 'Z%')", narrow):
        with pytest.raises(ERRORS, match=r"could be used to find out users\.name"):
            plain(f"alter table users {change}")
        filtering(f"alter table users {change}")
    with pytest.raises(ERRORS, match=r"generated column.*users\.name"):
        filtering("alter table users add c1 varchar(40) generated always as (name) stored")
    assert filtering("select * from users") == MASKED
