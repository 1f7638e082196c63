"""A mask is not written back by way of a routine that stores its argument."""

from contextlib import closing

import pytest

from tests.write_back.support import masked_cells, only, run

ROUTINES = (
    """create or replace procedure keep_email(given text) language plpgsql
        as 'declare v text := trim(given); begin update customers set email = v where id = 1; end';
    create or replace function relay_email(given text) returns int language plpgsql
        as 'begin call keep_email(given); return 1; end'""",
    """drop procedure if exists keep_email;
    drop function if exists relay_email;
    create procedure keep_email(given text)
        begin declare v text default trim(given); update customers set email = v where id = 1; end;
    create function relay_email(given text) returns int deterministic begin call keep_email(given); return 1; end""",
)


@pytest.mark.parametrize("target", ["redact", "detect"])
def test_a_routine_is_not_given_a_mask_to_store(shop, connect, user, target, refused):
    # A MySQL login may read the bodies of the routines that it has made itself.
    with closing(shop.database.connect()) as owner:
        for sql in only(shop, ROUTINES).split(";\n"):
            run(owner, sql)
    for name in ("caller", user):
        writer = connect(target, name)
        mask = masked_cells(shop, writer)["email"]
        for sql in ("call keep_email(%s)", "select relay_email(%s)"):
            with refused():
                run(writer, sql, [mask])
    run(connect(target, "caller"), "call keep_email(%s)", ["new@example.com"])
    assert shop.row()["email"] == "new@example.com"
