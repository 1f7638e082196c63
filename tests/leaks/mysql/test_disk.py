"""What the bastion keeps is masked, even where the user saw the value or typed it.

This has a bastion of its own, which is stopped before its disk is read, so that everything has been written.
"""

import copy
from contextlib import closing

import pytest

from tests.harness.mysql import listener
from tests.leaks.mysql.client import Client
from tests.leaks.mysql.database import each_vendor, load
from tests.leaks.twins import GROUPS, policy, secrets_in, secrets_on_disk

pytestmark = pytest.mark.slow


@each_vendor
def test_values_that_were_typed_or_revealed_are_not_kept(twins, vendor, start_bastion):
    twin = copy.copy(twins.first)
    targets = {twin.route: twin.database.target(record="all")}
    bastion = twin.bastion = start_bastion(listener() | {"targets": targets}, policy([twin.route]), users=GROUPS)

    def answers(user, cases, mode):
        with closing(Client(twin, user)) as client:
            return [client.run(case, mode) for case in cases]

    for user, mode in (("writer", "binary"), ("revealed", "text")):
        answers(user, load("typed", vendor), mode)
    errors = [case for table in ("side_doors", "writes") for case in load(table, vendor)]
    errors = [case for case in errors if case.name.removeprefix(f"{vendor}-").startswith(("error", "warning"))]
    shown = answers("revealed", load("values", vendor) + errors, "text")
    assert sum(bool(secrets_in(repr(answer).encode())) for answer in shown) > 50

    bastion.stop()
    stored = b"".join(bastion.stored().values())
    assert b"insert into customers" in stored
    assert b"Recife" in stored
    found = secrets_on_disk(bastion)
    assert not found, found
