"""What the pages show and do."""

import csv
import html
import io
import json
import re
import sqlite3
from contextlib import closing

import psycopg
import pytest

from bastion.operations.timeline import MOST_CHARACTERS, MOST_ROWS, RecordedResult
from tests.bastion.console.support import CPF, HOSTILE, problem
from tests.harness.postgres import by_listener, token
from tests.harness.waiting import until


@pytest.fixture
def database(bastion, client):
    with psycopg.connect(by_listener(bastion, "shop", token(client, "shop")), autocommit=True) as connection:
        yield connection


def link(page, rel="next"):
    found = re.search(rf'rel="{rel}" href="([^"]+)"', page.text)
    return found and html.unescape(found[1])


def test_a_grant_is_asked_for_decided_and_withdrawn(bastion, staff, engineer, visit):
    too_long = engineer.submit("/targets", grant="see-cpf", reason="a ticket", **{"for": "9h"})
    assert (too_long.status_code, problem(too_long)) == (400, "see-cpf can be asked for 1s to 30m")
    assert ">a ticket</textarea>" in too_long.text
    path = engineer.submit("/targets", grant="see-cpf", reason=f"about {CPF}").url.path
    assert "their own request" in problem(engineer.submit(path, decision="approve", reason="me"))
    assert visit("bystander").get(path).status_code == 404
    dpo = staff("dpo")
    assert path in dpo.get("/requests").text
    assert CPF not in dpo.get(path).text
    assert "give a reason" in problem(dpo.submit(path, decision="approve", reason=" "))
    assert "approved it" in dpo.submit(path, decision="approve", reason="fine").text
    assert dpo.submit(path, decision="deny", reason="late").status_code == 409
    assert bastion.event("approval", requester=engineer.name)["credential"] == "console"
    assert 'data-state="withdrawn"' in engineer.submit(path, decision="revoke").text


def test_a_form_that_no_page_makes_is_refused(staff, engineer):
    path = engineer.submit("/targets", grant="see-cpf", reason="a ticket").url.path
    assert "choose to approve, deny or revoke" in problem(staff("dpo").submit(path, decision="maybe", reason="x"))
    assert 'data-state="withdrawn"' in engineer.submit(path, decision="revoke").text
    assert "the format must be one of" in problem(staff("auditor").submit("/log/export", format="xml"))
    assert "too many fields" in problem(engineer.submit("/targets", **{f"field{n}": "x" for n in range(30)}))


def test_the_commands_for_targets(bastion, engineer, staff):
    text = engineer.get("/targets").text
    assert f"<code>ssh -p {bastion.port} deploy+web-1@127.0.0.1</code>" in text
    assert "bastion connect shop -- psql</code>" in text
    assert "web-1" not in staff("dpo").get("/targets").text


def test_a_recording_is_for_its_user_and_auditors_and_each_look_is_logged(bastion, staff, engineer, client, session_of):
    client.ssh("deploy+web-1@bastion", f"echo needle-$((6 * 7)) {CPF}")
    session = session_of()
    for path in (f"/sessions/{session}", f"/sessions/{session}/cast", f"/sessions/{session}.1/text"):
        for visitor in (engineer, staff("auditor")):
            text = visitor.get(path).text
            assert "needle-42" in text
            assert CPF not in text
        assert {staff(name).get(path).status_code for name in ("dpo", "admin")} == {404}
    looks = [e for e in bastion.events("replay", user=staff("auditor").name) if e["of"]["session"] == session]
    assert [look["format"] for look in looks] == ["page", "cast", "text"]
    assert session not in staff("dpo").get("/sessions").text
    assert session in staff("admin").get("/sessions", params={"user": engineer.name.upper()}).text
    assert session in staff("auditor").submit("/sessions", search="NEEDLE-42", user=engineer.name).text
    assert session not in staff("auditor").submit("/sessions", search="needle-43", user=engineer.name).text
    assert session not in staff("admin").submit("/sessions", search="needle-42").text
    search = bastion.event("search", user=staff("auditor").name)
    assert (search["characters"], "text" in search) == (9, False)

    with closing(sqlite3.connect(bastion.state / "bastion.db")) as db:
        (name,) = db.execute("select name from recordings where session = ?", [session]).fetchone()
    until(lambda: bastion.events("transcript", session=session), "the transcript")
    (file,) = (path for path in (bastion.state / "recordings").rglob("*") if path.as_posix().endswith(name))
    file.rename(aside := bastion.folder / "aside")
    try:
        for path in (f"/sessions/{session}", f"/sessions/{session}/cast"):
            assert "missing or was changed" in problem(engineer.get(path))
    finally:
        aside.rename(file)


def test_a_database_session_is_a_timeline_of_masked_results(staff, database, session_of):
    database.execute("select name, cpf, city from customers")
    with pytest.raises(psycopg.Error):
        database.execute("delete from orders")
    for number in range(60):
        database.execute(f"select 1000 + {number}")
    database.close()
    auditor, path = staff("auditor"), f"/sessions/{session_of()}"
    first = auditor.get(path)
    assert "<td>Recife</td>" in first.text
    assert "refused by rule no-mass-changes" in first.text
    assert CPF not in first.text
    assert "Customer One" not in first.text
    second = auditor.get(link(first))
    assert re.findall(r'id="step-(\d+)"', first.text + second.text) == [str(step) for step in range(1, 64)]
    assert "<td>1059</td>" in second.text
    assert link(second) is None
    assert re.findall(r'id="step-(\d+)"', auditor.get(f"{path}?step=62").text) == ["62", "63"]
    assert "Recife" in auditor.get(f"{path}/text").text
    assert re.search(r"<strong>cpf</strong><small>[1-9][\d,]* masked", auditor.get("/").text)
    assert re.search(r"[1-9][\d,]* refused</span>", auditor.get("/?period=30d").text)


def test_filter_is_described_to_its_user_its_approver_and_the_auditor(staff, engineer, database, session_of):
    assert "Filters by" in engineer.get("/targets").text and "You may filter" not in engineer.get("/targets").text
    path = engineer.submit("/targets", grant="find-names", reason="a lost order").url.path
    assert "name. It stays masked, but they can infer its values." in staff("dpo").get(path).text
    staff("dpo").submit(path, decision="approve", reason="yes")
    assert "You may filter by these, which stay masked: name" in engineer.get("/targets").text
    assert database.execute("select id from customers where name like 'Th%'").fetchall() == [(3,)]
    database.close()
    page = staff("auditor").get(f"/sessions/{session_of()}").text
    assert page.count("filtered by: name") == page.count("to filter by name (grant find-names)") == 1


def test_a_page_holds_only_so_much_of_an_answer():
    rows, body = RecordedResult(), RecordedResult()
    for _ in range(3):
        rows.add({"rows": [["a", None]] * MOST_ROWS})
        body.add({"body": "x" * (MOST_CHARACTERS - 1)})
    assert (rows.rows, rows.more) == ([["a", None]] * MOST_ROWS, True)
    assert (body.body, body.more) == ("x" * MOST_CHARACTERS + "…", True)


def test_hostile_text_stays_text(staff, engineer, client, database, session_of):
    lead = staff("lead")
    database.execute(f'select $${HOSTILE}$$ as "<script>", %s::text', [HOSTILE])
    database.close()
    pages = [lead.get(f"/sessions/{session_of()}")]
    client.ssh("deploy+web-1@bastion", f"cat # {HOSTILE}", input=HOSTILE.encode())
    request = engineer.submit("/targets", grant="break-glass", reason=f"{HOSTILE} \u202egnp.exe\rhidden")
    assert "\\u202egnp.exe\\rhidden" in request.text
    pages += [request, lead.get(f"/sessions/{session_of()}"), lead.get("/requests"), lead.get("/")]
    pages += [lead.get("/log", params={key: HOSTILE}) for key in ("user", "type", "since")]
    pages += [lead.get("/log", params={"user": engineer.name}), lead.submit("/sessions", search=HOSTILE)]
    pages += [lead.submit("/locks", user="someone", reason=HOSTILE), lead.submit("/locks/lift", name=HOSTILE)]
    for page in pages:
        assert "&lt;img src=x" in page.text, page.url
        assert not re.search("<img src=x|<script>|\u202e", page.text), page.url


def events_of(response):
    return (line for line in response.iter_lines() if line.startswith(("data: ", "event: ")))


def test_a_session_is_watched_and_ended(bastion, staff, client, session_of):
    terminal = client.terminal("ssh", "deploy+web-1@bastion", width=90, height=20)
    path = f"/live/{session_of(ended=False)}"
    terminal.type("echo ready-$((1 + 1))\r")
    terminal.expect("ready-2")
    assert path in staff("admin").get("/live").text
    assert path not in staff("dpo").get("/live").text
    assert [staff(name).get(f"{path}/stream").status_code for name in ("dpo", "admin")] == [404, 403]
    assert "needs the admin role" in problem(staff("auditor").submit(path))
    with staff("auditor").stream("GET", f"{path}/stream") as response:
        lines = events_of(response)
        assert json.loads(next(lines)[6:]) == {"cols": 90, "rows": 20, "time": 0}
        terminal.type(f"echo {CPF} seen-$((2 + 2))\r")
        seen = ""
        while "seen-4" not in seen:
            seen += json.loads(next(lines)[6:])[2]
        assert CPF not in seen
        staff("admin").submit(path, reason="enough").raise_for_status()
        assert "event: done" in list(lines)
    assert terminal.wait() != 0
    assert bastion.event("kill", reason="enough")["user"] == staff("admin").name


def test_watching_ends_with_the_login(visit, client, session_of):
    client.terminal("ssh", "deploy+web-1@bastion")
    auditor = visit("auditor")
    with auditor.stream("GET", f"/live/{session_of(ended=False)}/stream") as response:
        auditor.submit("/sign-out")
        assert "your login has ended" in "".join(events_of(response))


def test_the_log_is_filtered_exported_verified_and_reported(bastion, staff, engineer):
    auditor = staff("auditor")
    page = auditor.get("/log", params={"user": engineer.name.upper(), "type": "login", "since": "1h"})
    assert re.findall(r'id="event-(\d+)"', page.text) == [str(bastion.event("login", user=engineer.name)["seq"])]
    assert "No event matches" in auditor.get("/log", params={"until": "2001-01-01"}).text
    assert bastion.events("browse", user=auditor.name)

    lines = auditor.submit("/log/export", format="jsonl", user=engineer.name)
    assert lines.headers["Content-Disposition"] == 'attachment; filename="audit.jsonl"'
    assert [json.loads(line)["type"] for line in lines.text.splitlines()] == ["login"]
    table = auditor.submit("/log/export", format="csv", user=engineer.name).content.decode("utf-8-sig")
    assert [row["user"] for row in csv.DictReader(io.StringIO(table))] == [engineer.name]
    (bundle := bastion.folder / "console.bundle").write_bytes(auditor.submit("/log/export", format="bundle").content)
    bastion.local("audit", "verify", bundle, "--key", bastion.audit("audit", "key").strip())
    assert {event["format"] for event in bastion.events("export", user=auditor.name)} == {"jsonl", "csv", "bundle"}

    # This page is not kept current, so it gives the time and not how long ago that was.
    assert re.search(r'<span class="badge good">Verified <time [^>]*>20\d\d-', auditor.submit("/log/verify").text)
    report = auditor.submit("/log/report", language="pt-BR", **{"from": "1d"})
    assert "attachment" in report.headers["Content-Disposition"]
    assert 'lang="pt-BR"' in report.text


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/log?since=yesterday", "is not a time"),
        ("/log?until=1e999d", "is not a time"),
        ("/log?before=-1", "whole number"),
        (f"/sessions?before={'9' * 30}", "whole number"),
        (f"/sessions?target={'x' * 501}", "longer than 500"),
        ("/sessions/%00%ff", "is not a session"),
        ("/requests/%00", "is not a request"),
        ("/nowhere", "no such page"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_input_is_told_its_cause(staff, path, cause):
    page = staff("auditor").get(path)
    assert page.status_code in (400, 404)
    assert cause in problem(page)


def test_a_form_has_a_limit(staff):
    assert "larger than 32 KB" in problem(staff("auditor").submit("/subjects", value="x" * 40_000))
