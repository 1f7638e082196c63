"""What the gate and the log are told of a statement."""

from dataclasses import replace

from tests.protocols.mysql.analysis.statements import EFFECTS
from tests.protocols.mysql.analysis.support import FIELDS


def test_effects(session):
    assert {sql: session.pairs(sql) for sql in EFFECTS} == EFFECTS


def test_a_password_among_settings_needs_a_grant(session):
    action = session.describe("set @a = 1, password = '*00'").action
    assert [pair.verb for pair in action.pairs] == ["alter"] and "*00" not in action.text


def test_literals_and_parameters(session):
    analysis = session.describe("update customers set name = 'A' 'na', city = ?, email = ? where email = 'a\\'b'")
    assert analysis.action.text == "update customers set name = '***' '***', city = ?, email = ? where email = '***'"
    assert (analysis.hidden_parameters, analysis.action.sought) == ({2}, (("email", "a'b"),))
    session.fields = replace(FIELDS, masked=())
    for sql in (
        "create user u identified by 's3cret'",
        "set password = 's3cret'",
        "alter user u /*!99999 identified by 's3cret' */",
        "execute immediate 'create user u identified by ''s3cret'''",
    ):
        action = session.describe(sql, requires_analysis=False).action
        assert "s3cret" not in action.text and not action.leak
    assert not session.describe("set names gbk", requires_analysis=False).action.leak
