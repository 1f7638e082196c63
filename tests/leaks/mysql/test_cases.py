"""No case leaks, to any kind of user, in any protocol.

Each case is tried as text and as prepared statements. Users and the use of a cursor take turns from case to case; with
LEAKS_EXHAUSTIVE=1 in the environment, every case is tried with all of them.
"""

import pytest

from tests.leaks.mysql.client import MODES
from tests.leaks.mysql.database import each_case, each_vendor, load
from tests.leaks.twins import attempts

pytestmark = pytest.mark.sample(8)


def check(twins, case, users):
    twins.assert_tells(case, "text")
    for user, mode in attempts(case, users, MODES):
        twins.assert_hides(case, user, mode)


@each_case("values")
def test_a_mask_follows_its_column(twins, case):
    check(twins, case, ["reader", "writer"])


@each_case("readings")
def test_text_is_read_as_the_server_reads_it(twins, case):
    check(twins, case, ["reader", "writer"])


@each_case("side_doors")
def test_side_doors_are_closed(twins, case):
    check(twins, case, ["reader", "writer"])


@each_case("writes")
def test_writing_and_creating_gain_nothing(twins, case):
    check(twins, case, ["writer"])


@each_case("batches")
def test_each_statement_of_a_batch_is_masked(twins, case):
    twins.assert_tells(case, "text")
    for user in ("reader", "writer"):
        twins.assert_hides(case, user, "text")


@each_vendor
def test_whatever_an_opaque_statement_returns_is_masked(twins, vendor):
    names = ("function", "function-in-view", "procedure", "error-procedure", "prepare-from-variable", "mariadb-block")
    for case in (case for case in load("side_doors", vendor) if case.name in names):
        # MySQL opens no cursor on PREPARE.
        for mode in MODES[:2] if case.name.startswith("prepare") else MODES:
            assert not twins.assert_hides(case, "opaque", mode).refused, case
