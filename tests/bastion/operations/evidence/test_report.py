"""The report on a period."""

import re
import sqlite3
import tomllib
from contextlib import closing, suppress
from datetime import UTC, datetime
from importlib.resources import files

import psycopg

from tests.harness.console import rows_of

HOSTILE = "<script>alert(1)</script>"


def test_it_adds_up_the_period_in_both_languages(bastion, ana, dpo, connection):
    connection.execute("select cpf from customers where id > 7026")
    since = datetime.now(UTC).isoformat()
    connection.execute("select name, cpf from customers where id > 7027")
    with suppress(psycopg.Error):
        connection.execute(f"delete from notes /* {HOSTILE} \x1b[2J */")
    asked = ana.verb("request", "see-email", "--no-wait", "--reason", "x").strip()
    dpo.verb("deny", asked, "--reason", HOSTILE)
    taken = ana.verb("request", "break-glass", "--reason", "outage").strip()
    connection.execute("select name from customers where id = 7030")
    ana.verb("revoke", taken)

    page = bastion.audit("audit", "report", "--since", since)
    assert rows_of(page, "Access by person") == [["ana", "shop", "0", "2", "1", "4", "6", "1"]]
    assert rows_of(page, "Access by purpose") == [["customer support", "contract", "ana", "2", "4", "6", "1"]]
    assert rows_of(page, "Personal data by kind") == [["cpf", "", "3", "0"], ["name", "ana", "3", "1"]]
    assert rows_of(page, "Approvals")[0][1:6] == ["ana", "see-email", "denied", "petra", HOSTILE]
    assert ["ana", "break-glass", "outage", "not reviewed in this period"] in [
        r[1:5] for r in rows_of(page, "Emergency access")
    ]
    assert HOSTILE in rows_of(page, "Refusals")[0][3] and "The audit log verifies." in page
    assert not re.search(r"<script|\x1b|https?://|\b(src|href)=", page)

    portuguese = bastion.audit("audit", "report", "--language", "pt-br")
    assert 'lang="pt-BR"' in portuguese and len(rows_of(portuguese, "Alterações da política")) == 1
    assert bastion.events("report", user="rita") and ana.ssh("bastion", "audit report").returncode == 1


def test_it_says_when_the_log_does_not_verify(bastion):
    with closing(sqlite3.connect(bastion.state / "bastion.db", isolation_level=None, timeout=30)) as db:
        [body] = db.execute("select body from events where seq = 1").fetchone()
        db.execute("update events set body = '{' where seq = 1")
        done = bastion.run("audit", "report")
        db.execute("update events set body = ? where seq = 1", [body])
    assert "does NOT verify" in done.stdout and "event 1 was changed" in done.stdout


def test_both_languages_have_every_word():
    english, portuguese = tomllib.loads(
        files("bastion.audit.report").joinpath("words.toml").read_text("utf-8")
    ).values()
    assert {key: text.count("{}") for key, text in english.items()} == {k: t.count("{}") for k, t in portuguese.items()}
