"""Splitting text, and the limits on it."""

import pytest

from protocols.contract import FieldMasks
from protocols.postgres.analysis.parsing import CopyOptions, split
from protocols.postgres.analysis.settings import refused_setting


def test_statements_know_their_place():
    sql = "select 'é;'; ;\n copy t to stdout (format csv, header on)"
    first, second = split(sql)
    assert (first.text, first.offset, first.copy) == ("select 'é;'", 0, None)
    assert sql[second.offset :] == second.text
    assert second.copy == CopyOptions(False, {"format": "csv", "header": "true"})
    assert split(" -- nothing") == []


@pytest.mark.parametrize("count", [250, 3000, 40_000])
@pytest.mark.parametrize("link", ["+1", "::int", " isnull", " union select 1,1", " /* ' */ +1", "||E'a'\n'\\''"])
def test_deep_nesting_is_an_error_and_no_crash(link, count):
    (statement,) = split("select 1" + link * count)
    assert "more than 200 levels" in statement.error


def test_nesting_within_the_limit_is_followed(shared):
    assert shared.masks("select name" + " || 'a'" * 190 + " from customers") == "~name"
    assert shared.masks("select name from customers" + " union all select null" * 190) == "name"
    assert shared.masks("select * from (" * 60 + "select name from customers" + ") s" * 60) == "name"


def test_size_is_counted_in_tokens():
    assert "200,000 tokens" in split("select 1" + ",1" * 110_000)[0].error
    assert split("select '" + "(+" * 1_000_000 + "'")[0].error is None


def test_a_statement_that_multiplies_is_given_up(shared):
    sql = "select *, *, *, * from (" * 20 + "select 1" + ") s" * 20
    assert "too large" in shared.describe(sql).action.doubt


@pytest.mark.parametrize("sql", ["select 1\0; drop table t", "select '\ud800'"])
def test_text_that_is_not_text(sql):
    assert split(sql)[0].error


def test_start_up_settings():
    for name, value in (("client_encoding", "'utf-8'"), ("DateStyle", "ISO"), ("search_path", "a"), ("app.id", "1")):
        assert refused_setting(name, value, FieldMasks()) is None
    for name, value in (("client_encoding", "SJIS"), ("standard-conforming-strings", "off"), ("role", "app")):
        assert name.replace("-", "_") in refused_setting(name, value, FieldMasks()).replace("-", "_")


def test_the_work_on_a_statement_is_bounded_though_no_row_is_too_wide(shared):
    wide = "select *, *, *, * from (" * 6 + "select 1" + ") s" * 6
    sql = f"with w as ({wide}) select 1 where " + " and ".join(["exists (select * from w)"] * 150)
    assert "too large" in shared.describe(sql).action.doubt
