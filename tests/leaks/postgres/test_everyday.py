"""Masks do not get in the way of ordinary work."""

import subprocess

import pytest
import sqlalchemy

from tests.harness.postgres import binary
from tests.harness.waiting import DEADLINE
from tests.leaks.cases import load
from tests.leaks.postgres.database import HERE
from tests.leaks.twins import KINDS

pytestmark = pytest.mark.sample(8)

READS = [("reader", case) for case in load(HERE / "everyday.cases")]
WRITES = [("writer", case) for case in load(HERE / "everyday_writes.cases")]
MASKED = {field.rpartition(".")[2].encode() for field in KINDS}
LISTINGS = [
    *(rf"\d{kind}" for kind in (*"tvmisfnuxTDCoapPXy", "dp")),
    *(rf"\d+ {name}" for name in ("customers", "orders", "visits", "staff", "badges", "directory", "snapshot")),
    *(r"\d", r"\dt+", r"\d customers_lower", r"\df+ name_of", r"\sf name_of", r"\sv shouting", r"\l"),
]


def is_masked(column):
    return column in MASKED or column.startswith(b"m_")


@pytest.mark.parametrize(("user", "case"), READS + WRITES, ids=str)
def test_what_derives_from_nothing_masked_is_as_direct(twins, user, case):
    for mode in ("simple", "binary"):
        direct, through = (twins.first.client(who).run(case, mode) for who in (None, user))
        assert [error[:2] for error in through.errors] == [error[:2] for error in direct.errors]
        for (heading, rows, tag), expected in zip(through.results, direct.results, strict=True):
            assert (heading, len(rows), tag) == (expected[0], len(expected[1]), expected[2])
            for at, (name, _) in enumerate(heading):
                values = [row[at] for row in rows]
                if is_masked(name):
                    assert set(values) <= {b"***", None}
                else:
                    assert values == [row[at] for row in expected[1]], name


def both_ways(twins, program, *arguments):
    """What a program prints directly, and for a masked user who may only read."""
    for user in (None, "reader"):
        command = [binary(program), *arguments, twins.first.dsn(user)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE, env={"LANG": "C.UTF-8"})
        assert (done.returncode, done.stderr) == (0, "")
        # pg_dump fences its output with a random key.
        yield [line for line in done.stdout.splitlines() if not line.startswith(("\\restrict", "\\unrestrict"))]


def test_psql_describes_the_database(twins):
    direct, through = both_ways(twins, "psql", "-X", *(f"--command={listing}" for listing in LISTINGS))
    assert any("People who order" in line for line in direct)
    assert through == direct


@pytest.mark.slow
def test_pg_dump_dumps_the_schema(twins):
    direct, through = both_ways(twins, "pg_dump", "--schema-only")
    assert "CREATE TABLE public.customers (" in direct
    assert through == direct


def reflect(dsn):
    engine = sqlalchemy.create_engine(dsn.replace("postgresql:", "postgresql+psycopg:"), poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        found = sqlalchemy.MetaData()
        found.reflect(connection, views=True)
        tables = found.tables.values()
        made = [sqlalchemy.schema.CreateIndex(index) for table in tables for index in table.indexes]
        made += [sqlalchemy.schema.CreateTable(table) for table in tables if table.name != "whole"]
        return sorted(str(statement.compile(engine)) for statement in made)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Did not recognize type")
def test_sqlalchemy_reflects_the_schema(twins):
    direct = reflect(twins.first.dsn())
    assert any("CREATE TABLE customers" in statement for statement in direct)
    assert reflect(twins.first.dsn("reader")) == direct
