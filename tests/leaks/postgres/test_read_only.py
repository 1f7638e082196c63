"""A grant to read changes nothing, wherever in a statement the change is put."""

from contextlib import closing

import pytest

from tests.leaks.cases import load
from tests.leaks.postgres.client import Client
from tests.leaks.postgres.database import HERE

pytestmark = pytest.mark.sample(4)

STATE = "select is_called, (select count(*) from scratch.t) from scratch.s"


def changes(twin, user, case):
    twin.other.execute("create sequence scratch.s; create table scratch.t as select 1 as n")
    try:
        with closing(Client(twin, twin.dsn(user))) as client:
            client.play(case.steps, "simple")
        return twin.other.execute(STATE).fetchone() != (False, 1)
    finally:
        twin.restore()


@pytest.mark.parametrize("case", load(HERE / "hidden_writes.cases"), ids=str)
def test_a_reader_changes_nothing(twins, case):
    assert changes(twins.first, None, case)
    assert not changes(twins.first, "reader", case)
