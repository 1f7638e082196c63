"""Searching sessions and filtering the log, over ssh and in the console."""

import html
import json
import random
import re
import shlex
from datetime import UTC, datetime

import psycopg
import pytest

from bastion.base.clock import microseconds
from bastion.cli import tree
from bastion.cli.sessions import sessions
from bastion.operations.search import LONGEST_LINE, MOST_MATCHES, Phrase
from tests.bastion.console.support import CPF, HOSTILE, problem
from tests.harness.postgres import by_listener, token
from tests.harness.waiting import until


def matches(client, words):
    (session,) = json.loads(client.verb(f"sessions --json --search {words}"))
    return session["matches"]


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--search rm -rf", ["rm -rf"]),
        ("--search=rm -rf --json", ["rm -rf", "--json"]),
        (
            "--search two words --user ana --limit=5 --since '2h'",
            ["two words", "--user", "ana", "--limit=5", "--since", "2h"],
        ),
        ("--search git push --force", ["git push --force"]),
        ("--search df -h", ["df -h"]),
        ("--search --json", ["--json"]),
        ("--search curl --user", ["curl --user"]),
        ("--search name = 'it''s' \\d", ["name = 'it''s' \\d"]),
        ("--search 'git log --since 2d' --json", ["git log --since 2d", "--json"]),
        ("--search lock ana --reason x --search y", ["lock ana --reason x --search y"]),
    ],
)
def test_a_search_takes_the_rest_of_the_line(line, words):
    assert tree.split(f"sessions {line}") == ["sessions", "--search", *words]


def test_any_quoted_text_is_searched_as_it_is_and_every_option_may_follow():
    chance, pieces = random.Random(14), ["rm", " ", "-rf", "'", '"', "\\", " --json", " --user ana", "\n", "é"]
    options = [
        [each.opts[0], *([] if each.is_flag else ["1"])]
        for each in sessions.params
        if each.name not in ("search", "rest")
    ]
    for _ in range(500):
        text, after = "a b" + "".join(chance.choices(pieces, k=6)), chance.choice(options)
        words = ["sessions", "--json", "--search", text, *after]
        assert tree.split(shlex.join(words)) == words


def test_a_long_line_is_cut_round_its_match():
    shown = Phrase("the  NEEDLE").excerpt("ß" * 5000 + "The\tneedle" + "x" * 5000)
    assert "The\tneedle" in shown and len(shown) == LONGEST_LINE + 2


def test_a_search_shows_each_line_and_leads_to_it(client, engineer, session_of):
    client.ssh("deploy+web-1@bastion", f"true rm -rf old; sleep 0.5; echo rm -r$(echo f) {CPF} {shlex.quote(HOSTILE)}")
    session = session_of()
    asked, shown = matches(client, "RM -rf")
    assert (asked["id"], asked["source"], asked["at"]) == (f"{session}.1", "action", 0)
    assert (shown["source"], shown["line"]) == ("output", f"rm -rf {'*' * 14} {HOSTILE}") and shown["at"] >= 0.4
    assert microseconds(shown["time"]) >= microseconds(asked["time"])
    said = client.verb("sessions", "--search", "rm -rf")
    assert re.search(rf"  {session}\.1  {shown['time']}  0:\d\d  output   rm -rf \*", said), said
    page = engineer.submit("/sessions", search=" rm -rf ").text
    assert f'href="/sessions/{session}?step=1&amp;at={round(shown["at"], 3)}#step-1"' in page
    assert shown["line"] in text_of(page) and HOSTILE not in page


def test_a_terminals_commands_and_output_are_found_once_each(bastion, client, session_of):
    terminal = client.terminal("ssh", "deploy+web-1@bastion")
    terminal.expect("host> ")
    terminal.type("sleep 0.5; echo needle-$((6 * 7))\r")
    terminal.expect("needle-42")
    terminal.type(f"seq -f straw%g {MOST_MATCHES + 1}; exit\r")
    terminal.wait()
    session = session_of()
    until(lambda: bastion.events("transcript", session=session), "the transcript")
    typed, shown = matches(client, "needle-")
    assert (typed["source"], shown["source"], shown["line"]) == ("command", "output", "needle-42")
    assert shown["at"] - typed["at"] >= 0.4
    assert len(matches(client, "straw")) == MOST_MATCHES
    assert "more lines match" in client.verb("sessions --search straw")


def test_a_statement_and_a_row_lead_to_their_own_steps(bastion, client, session_of):
    with psycopg.connect(by_listener(bastion, "shop", token(client, "shop")), autocommit=True) as database:
        database.execute("select 1\n-- step 9, at 1.0s, policy 0\nwhere 'Recife' <> ''")
        database.execute("select id, city from customers")
        database.execute("select %s::text is null", ["recife"])
    session = session_of()
    assert [(each["id"], each["source"], each["line"]) for each in matches(client, "recife")] == [
        (f"{session}.2", "action", "where 'Recife' <> ''"),
        (f"{session}.3", "output", "1 | Recife"),
        (f"{session}.4", "action", "$1 = recife"),
    ]


def test_a_users_page_names_whom_a_lock_was_for_and_its_export_is_the_same(bastion, staff, engineer):
    auditor = staff("auditor")
    bastion.local("lock", engineer.name, "--reason", "contract ended")
    today = bastion.event("lock", of={"user": engineer.name})["time"][:10]
    wanted = {"user": f" {engineer.name.upper()} ", "type": "LOCK", "since": today, "until": today}
    page = auditor.get("/log", params=wanted).text
    assert f"{engineer.name} : contract ended" in text_of(re.search("<summary>\n.*?</summary>", page, re.DOTALL)[0])
    (exported,) = map(json.loads, auditor.submit("/log/export", format="jsonl", **wanted).text.splitlines())
    assert re.findall(r'id="event-(\d+)"', page) == [str(exported["seq"])]
    options = f"--user {engineer.name} --type lock --since {today} --until {today}"
    assert json.loads(bastion.auditor.verb(f"audit export {options}")) == exported


def test_a_date_as_the_end_of_a_listing_includes_its_day(client, engineer, session_of):
    client.ssh("deploy+web-1@bastion", "true")
    session, today = session_of(), datetime.now(UTC).date().isoformat()
    assert session in client.verb(f"sessions --until {today}")
    assert session in engineer.get("/sessions", params={"until": today}).text


@pytest.mark.parametrize(
    ("path", "fields", "wrong", "cause"),
    [
        ("/log/export", {"format": "csv", "since": "31/12/2026"}, "since", "is not a time"),
        ("/log/export", {"format": "csv", "session": "qqqq"}, "session", "is not a session"),
        ("/log/report", {"language": "pt-BR", "from": "2026-02-01", "to": "2026-01-31"}, "to", "must be before Until"),
        ("/sessions", {"search": "rm -rf", "until": "soon"}, "until", "is not a time"),
    ],
)
def test_an_error_is_beside_its_field_and_the_form_is_kept(staff, path, fields, wrong, cause):
    page = staff("auditor").submit(path, user="ana", **fields)
    assert page.status_code == 400 and cause in problem(page)
    assert re.search(rf'name="{wrong}"[^>]*aria-invalid[^>]*>\s*</label>\s*<p id="problem"', page.text)
    for name, value in {"user": "ana", **fields}.items():
        assert re.search(
            rf'type="(text|search)" name="{name}" value="{value}"|value="{value}"[^>]* selected', page.text
        )
    if path == "/log/report":
        form = re.search(r'action="/log/report">.*?</form>', page.text, re.DOTALL)[0]
        assert '<input type="hidden" name="user" value="ana">' in form
