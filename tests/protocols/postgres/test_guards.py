"""What the handler itself keeps from the server."""

import psycopg
import pytest

from tests.harness.postgres_raw import SYNC, bind, error_in, execute, kinds, parse, query


def test_a_statement_whose_table_changes_at_every_try_is_refused(plain, connect, mark):
    """The planner calls an immutable function, so each Bind gives the table one more child."""
    plain.run(
        f"""create schema {mark}; set search_path = {mark}; create table t (id int);
        create function grow() returns int language plpgsql as $$ begin
            execute format('create table {mark}.%I () inherits ({mark}.t)', gen_random_uuid()); return 1; end $$;
        create function chatter() returns int immutable language plpgsql as 'begin return {mark}.grow(); end'""",
        "app",
    )
    try:
        with pytest.raises(psycopg.Error, match="keeps being redefined"):
            connect("limited", "plain").execute(f"select {mark}.chatter() from {mark}.t")
    finally:
        plain.run(f"drop schema {mark} cascade")


def test_a_portal_that_was_refused_is_not_executed_later(raw, dsn_of):
    client = raw(dsn_of("limited", "plain"))
    client.ask(query("begin"))
    client.ask(parse("copy items to stdout") + bind(portal="p") + SYNC)
    client.ask(query("savepoint s"))
    assert "bind it again" in error_in(client.ask(execute("p") + SYNC))["M"]
    client.ask(query("rollback to s"))
    replies = client.ask(execute("p") + SYNC)
    assert kinds(replies) == "EZ" and error_in(replies)["M"].startswith('bastion: the portal "p"')
