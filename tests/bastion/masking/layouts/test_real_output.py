"""What real clients print of a table of people, in each of their formats."""

import subprocess

import pytest

from bastion.masking import KINDS, MaskPlan
from tests.harness.postgres import binary

TABLE = """
create table customers (id int primary key, name text, plan text, address text, birth_date date, diagnosis text,
  password text, notes text);
insert into customers values
  (1, 'Zyxá O''Quorn', 'gold', 'Vex St 12, "Ulmo"', '1987-06-05', 'qasthma', 'hunterq', 'a, b'),
  (2, 'Wubb', 'gold', null, null, null, 'p|q;x&z', null),
  (3, 'Kwyj da Frob', 'gold', '7 Plonk Lane', '1963-11-22', 'qflu and qgout', 'x', repeat('long ', 500));
"""
HIDDEN = [
    "Zyx",
    "Quorn",
    "Vex",
    "Ulmo",
    "1987",
    "qasthma",
    "hunterq",
    "Wubb",
    "p|q",
    "Kwyj",
    "Frob",
    "Plonk",
    "1963",
    "qflu",
    "qgout",
]
QUERY = "select * from customers"


@pytest.fixture(scope="module")
def check(engine):
    masker = engine.masker(MaskPlan(KINDS))

    def check(*command):
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        masked = masker.redact(done.stdout)
        assert "Quorn" in done.stdout
        assert [value for value in HIDDEN if value in masked] == []
        assert masked.count("gold") == 3

    return check


@pytest.fixture(scope="module")
def in_postgres(postgres):
    return postgres.database(TABLE)


@pytest.fixture(scope="module")
def in_mariadb(mariadb):
    return mariadb.database(TABLE)


@pytest.mark.parametrize(
    "options",
    ["", "-x", "--csv", "-Pborder=2", "-Pborder=0", "-Plinestyle=unicode", "-x -Plinestyle=unicode", "-x -Pborder=2"],
)
def test_psql(check, in_postgres, options):
    check(binary("psql"), "-X", *options.split(), "-c", QUERY, in_postgres.dsn())


@pytest.mark.parametrize("options", ["", "--inserts", "--column-inserts", "--rows-per-insert=9"])
def test_pg_dump(check, in_postgres, options):
    check(binary("pg_dump"), *options.split(), in_postgres.dsn())


@pytest.mark.parametrize("option", ["--table", "--vertical", "--batch", "--xml"])
def test_mysql(check, in_mariadb, option):
    check(*in_mariadb.direct().command(), option, "-e", QUERY, in_mariadb.name)


def test_mysqldump(check, in_mariadb):
    check(*in_mariadb.direct().command(name="mysqldump"), in_mariadb.name)


@pytest.mark.parametrize("mode", ["csv", "column", "box", "line", "json", "markdown", "tabs", "insert customers"])
def test_sqlite(check, mode):
    check("sqlite3", "-header", ":memory:", TABLE.replace("repeat('long ', 500)", "'c'"), f".mode {mode}", QUERY)
