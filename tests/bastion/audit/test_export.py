"""The `audit` verbs, by stock ssh against a real server."""

import csv
import io
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bastion.audit import formats
from recordings.statement_log import StatementLogWriter
from tests.bastion.audit import outsider
from tests.harness.bastion import POLICY, USERS
from tests.harness.history import History
from tests.harness.waiting import DEADLINE, until

CPF = "529.982.247-25"
FORMULA = '=HYPERLINK("x") 2>/dev/null;@a'


@pytest.fixture(scope="module")
def bastion(start_module_bastion):
    roles = {"auditor": ["security"], "admin": ["operators"]}
    bastion = start_module_bastion(policy=POLICY | {"roles": roles}, users=USERS | {"ada": ["operators"]})
    bastion.auditor, bastion.ana, bastion.admin = map(bastion.user, ("rita", "ana", "ada"))
    bastion.old = bastion.audit("audit", "checkpoint")
    assert bastion.ana.ssh("web-1@bastion", f"echo answer$((6 * 7)) {CPF}").returncode == 0
    bastion.user("bruno").ssh("web-1@bastion", FORMULA)
    until(lambda: len(bastion.events("transcript")) == 2)
    return bastion


def export(bastion, *options):
    return bastion.audit("audit", "export", *options)


def refused(client, *words):
    done = client.ssh("bastion", "--", "audit", *words)
    assert done.returncode and not done.stdout
    return done.stderr.decode()


def laptop(folder, *words):
    """With no config, no ssh and no server."""
    command = [sys.executable, "-m", "bastion", "audit", "verify", *words]
    env = {"HOME": str(folder), "PATH": ""}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=DEADLINE)


@pytest.mark.slow
def test_a_bundle_is_verified_on_a_laptop(bastion, tmp_path):
    key, data = bastion.audit("audit", "key"), export(bastion, "--format", "bundle", "--user", "ana")
    _, files = outsider.check(data.encode(), key, [bastion.old])
    assert b"answer42" in b"".join(files.values()) and CPF.encode() not in b"".join(files.values())
    (tmp_path / "b").write_text(data)
    (tmp_path / "key").write_text(key, "utf-8-sig", newline="\r\n")
    (tmp_path / "old").write_text(bastion.old, newline="\r\n")
    (tmp_path / "sent").write_text(json.dumps({"data": {"checkpoint": bastion.old}}))
    done = laptop(tmp_path, "b", "--key", "key", "--checkpoint", "old", "--checkpoint", "sent", "--extract", "out")
    assert done.returncode == 0 and "partial (user=ana)" in done.stdout, done
    assert "extends the checkpoint old" in done.stdout and "extends the checkpoint sent" in done.stdout
    assert {path.read_bytes() for path in tmp_path.glob("out/*")} == set(files.values())
    (tmp_path / "b").write_text(data.replace("echo", "ohce"))
    done = laptop(tmp_path, "b", "--key", key, "--extract", "bad")
    assert not (tmp_path / "bad").exists()
    assert done.returncode == 1 and done.stdout.startswith("FAILED: event") and "ok" not in done.stdout
    assert "mistyped" in laptop(tmp_path, "b", "--key", key.replace("+", "0+", 1)).stderr


def test_over_ssh_no_file_is_read(bastion):
    there, absent = (refused(bastion.auditor, "verify", f, "--key", f) for f in (bastion.config_file, "/absent"))
    assert there == absent and "not over ssh" in there


def test_answers_come_only_when_asked_for_and_masked(bastion):
    assert "answer42" not in export(bastion)
    session = bastion.event("session.start", user="ana")["session"]
    lines = list(map(json.loads, export(bastion, "--with-answers", "--session", session[:6]).splitlines()))
    (at,) = (at for at, line in enumerate(lines) if line["type"] == "answer")
    assert lines[at]["text"].strip() == "answer42 " + "*" * 14 and lines[at]["event"] == lines[at + 1]["seq"]
    assert bastion.event("export", with_answers=True)["filters"] == {"session": session}


def test_csv_keeps_a_formula_as_text(bastion):
    rows = list(csv.DictReader(io.StringIO(export(bastion, "--format", "CSV", "--user", "bruno"))))
    (action,) = (row for row in rows if row["type"] == "action")
    assert action["text"] == "'=HYPERLINK(\"x\") 2>/dev/null;'@a" and json.loads(action["details"])["grants"] == [
        "hosts"
    ]


def test_times_narrow_an_export(bastion):
    third, fifth = bastion.events()[2:5:2]
    found = export(bastion, "--since", third["time"], "--until", fifth["time"]).splitlines()
    assert [json.loads(line)["seq"] for line in found] == [3, 4]


def test_following_from_a_cursor_misses_and_repeats_nothing(bastion):
    follower = bastion.auditor.start("ssh", "bastion", "audit export --follow --after 3")
    seen = [json.loads(follower.stdout.readline())]
    bastion.user("otto")
    while seen[-1].get("user") != "otto":
        seen.append(json.loads(follower.stdout.readline()))
    assert seen == bastion.events()[3 : 3 + len(seen)]
    bastion.admin.verb("lock", "rita", "--reason", "left")
    try:
        assert follower.wait(DEADLINE) != 0
    finally:
        bastion.admin.verb("unlock", "rita")
        bastion.auditor = bastion.user("rita")


def test_bad_requests_are_explained(bastion):
    assert "before the cursor" in refused(bastion.auditor, "export", "--after", "999999")
    assert "no end" in refused(bastion.auditor, "export", "--follow", "--format", "bundle")
    assert "before --until" in refused(bastion.auditor, "export", "--since", "1h", "--until", "2h")
    assert "empty" in refused(bastion.auditor, "export", "--user=")
    for words in ("export --format bundle", "checkpoint", "key", "holds", "hold --reason x"):
        assert "auditor role" in refused(bastion.ana, words)


def test_a_verification_is_an_event(bastion):
    report = json.loads(bastion.audit("audit", "verify", "--json"))
    assert bastion.event("verify", user="rita", result="ok")["size"] == report["events"]


def test_a_hold_stops_the_keeper_until_an_administrator_lifts_it(bastion):
    """Last, since it erases what the others read."""
    held = json.loads(bastion.audit("audit", "hold", "--user", "ana", "--json", "--reason", "case", CPF))
    (listed,) = json.loads(bastion.audit("audit", "holds", "--json"))
    assert held["known"] and (listed["id"], listed["reason"]) == (held["id"], "case " + "*" * 14)
    bastion.reload({"retention": {"events": "1s"}})
    until(lambda: [session["user"] for session in bastion.sessions()] == ["ana"])
    until(lambda: not any(b"HYPERLINK" in data for data in bastion.stored().values()))
    assert "answer42" in export(bastion, "--with-answers")
    assert "admin role" in refused(bastion.auditor, "lift", held["id"], "--reason", "closed")
    bastion.admin.verb("audit", "lift", held["id"], "--reason", "closed")
    until(lambda: not bastion.sessions())
    assert "by a period as short as 1s" in bastion.audit("audit", "verify")
    outsider.check(export(bastion, "--format", "bundle").encode(), bastion.audit("audit", "key"), [bastion.old])
    bastion.configure({"retention": {"recordings": "2d", "events": "1d"}})
    assert "cannot be kept longer" in bastion.run("check").stderr


def test_a_hold_that_left_its_table_with_no_event_fails_verification(storage, tmp_path):
    past = History(storage, tmp_path)
    past.add(1, "hold", hold="case", of={"user": "ana"})
    assert "legal hold case is missing" in past.store_problems()


def test_a_users_export_has_the_approvals_of_their_requests(storage, tmp_path):
    past = History(storage, tmp_path)
    for requester in ("a_a", "ana", "a_a2"):
        past.add(1, "approval", user="rita", requester=requester)
    assert [json.loads(line)["requester"] for line in past.export("jsonl", user="A_a").splitlines()] == ["a_a"]


def test_rows_are_exported_one_by_one_and_a_changed_recording_is_withheld(storage, tmp_path):
    past, name = History(storage, tmp_path), "day/s.1.answers.jsonl"
    writer = StatementLogWriter(storage.recordings.create(name))
    writer.write(2, 0, columns=["a"])
    writer.write(2, 0, rows=[["\x9b1"], [None]])
    past.add(1, "action.end", session="s", step=1, recording=name, recording_sha256=writer.close().sha256)
    data = past.export("jsonl", with_answers=True)
    found = [(line["step"], line.get("columns") or line["row"]) for line in map(json.loads, data.splitlines()[1:-1])]
    assert found == [(2, ["a"]), (2, ["\x9b1"]), (2, [None])] and data.isascii()
    storage.recordings.put(name, b'{}\n{"step":2,"rows":[["forged"]]}\n')
    data = past.export("csv", with_answers=True)
    assert b"forged" not in data and b"was changed" in data


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text(st.sampled_from('=+-@\uff1d;," \t\r\n\x1b\xa0\u200ba1'), max_size=8), st.sampled_from(",;"))
def test_no_cell_is_a_formula_whichever_separator_a_spreadsheet_takes(text, separator):
    body = json.dumps({"type": "action", "user": text, "text": text, "more": [text]})
    (line,) = b"".join(formats.csv_rows([(1, 0, body)], None)).decode().splitlines()
    for cell in next(csv.reader([line], delimiter=separator)):
        assert not cell.lstrip().startswith(tuple("=+-@\uff1d")) and "\x1b" not in cell


def test_a_long_cell_is_cut_and_says_so():
    assert formats.cell("x" * 40_000).endswith("x [cut: see the JSON export]")
