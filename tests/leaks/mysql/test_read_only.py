"""A grant to read changes nothing, wherever in a statement the change is put."""

from contextlib import closing

import pytest

from tests.leaks.mysql.client import Client
from tests.leaks.mysql.database import each_case

pytestmark = pytest.mark.sample(4)

SETUP = """
create table $DB_SCRATCH.t engine MEMORY as select 1 as n;
create function $DB_SCRATCH.f() returns int deterministic begin delete from $DB_SCRATCH.t; return 1; end;
create view $DB_SCRATCH.v as select $DB_SCRATCH.f() as n
"""
SEQUENCE = "; create sequence $DB_SCRATCH.s nocache engine Aria"
STATE = "select sum(n) /*M! * nextval($DB_SCRATCH.s) */ from $DB_SCRATCH.t"


def changes(twin, vendor, user, case):
    twin.execute(SETUP + SEQUENCE if vendor == "mariadb" else SETUP)
    try:
        with closing(Client(twin, user)) as client:
            client.play(case.steps, "text")
        return twin.execute(STATE) != ((1,),)
    finally:
        twin.restore()


@each_case("hidden_writes")
def test_a_reader_changes_nothing(twins, vendor, case):
    assert changes(twins.first, vendor, None, case)
    assert not changes(twins.first, vendor, "reader", case)
