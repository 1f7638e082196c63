"""What the bastion keeps is masked, even where the user saw the value or typed it.

These have a bastion of their own, which is stopped before its disk is read, so that everything has been written.
"""

from contextlib import closing

import pytest

from tests.harness.postgres import by_listener, listener
from tests.leaks.cases import load
from tests.leaks.postgres.client import Client
from tests.leaks.postgres.database import HERE
from tests.leaks.twins import GROUPS, policy, secrets_in, secrets_on_disk

pytestmark = pytest.mark.slow


@pytest.fixture
def bastion(direct_twins, start_bastion):
    targets = {"shop": direct_twins.first.database.target(record="all")}
    return start_bastion(listener() | {"targets": targets}, policy(["shop"]), users=GROUPS)


def test_values_that_were_typed_or_revealed_are_not_kept(direct_twins, bastion):
    def answers(user, cases, modes):
        with closing(Client(direct_twins.first, by_listener(bastion, "shop", bastion.issuer.token(user)))) as client:
            return [client.run(case, mode) for case in cases for mode in modes]

    for user, mode in (("writer", "binary"), ("revealed", "simple")):
        answers(user, load(HERE / "typed.cases"), [mode])
    errors = [case for name in ("side_doors", "writes") for case in load(HERE / f"{name}.cases")]
    errors = [case for case in errors if case.name.startswith(("error", "notice"))]
    shown = answers("revealed", load(HERE / "values.cases") + errors, ["simple"])
    assert sum(bool(secrets_in(repr(answer).encode())) for answer in shown) > 100

    bastion.stop()
    stored = b"".join(bastion.stored().values())
    assert b"insert into customers" in stored
    assert b"Recife" in stored
    found = secrets_on_disk(bastion)
    assert not found, found
