"""What people run can be found: scripts on standard input, pastes, and the alerts on both."""

import json
import subprocess

import pytest

from bastion.archive.transcripts import transcript_name
from recordings.transcript import Transcript
from tests.harness.routes import Routes
from tests.harness.sshd import PROMPT

pytestmark = pytest.mark.sample(4)

CPF, STARS = "529.982.247-25", "*" * 14


@pytest.fixture(scope="module")
def bastion(bastions, sshd):
    everywhere = {"targets": ["web-*"]}
    policy = {
        "roles": {"auditor": ["security"]},
        "grant": [{"id": "staff", "groups": ["staff"], "logins": ["deploy"]} | everywhere],
        "mask": [{"id": "personal", "detect": ["cpf", "secret"]} | everywhere],
        "rule": [
            {"id": "wipes", "when": {"matches": r"^rm -rf|(?i:drop\s+table)"}, "then": "alert"} | everywhere,
            {"id": "others", "groups": ["security"], "when": {"matches": "rm"}, "then": "alert"} | everywhere,
        ],
    }
    targets = {"web-small": sshd.target(record="1KB")}
    with bastions() as start:
        server = start({"targets": targets}, policy, users={"ana": ["staff"], "rita": ["security"]})
        server.auditor, server.ana = server.user("rita"), server.user("ana")
        yield server


@pytest.fixture
def route(bastion, sshd):
    return Routes(sshd, bastion.ana).named


class Left:
    """What the latest session left, once its transcript is made."""

    def __init__(self, bastion):
        self.session = bastion.event("session.start")["session"]
        bastion.event("transcript", session=self.session)
        self.end = bastion.event("action.end", session=self.session)
        self.stored = bastion.stored()
        made = Transcript.from_json(self.stored[bastion.state / "recordings" / transcript_name(self.end["recording"])])
        self.text, self.commands = made.text, [command.text for command in made.commands]
        alerts = bastion.events("alert", session=self.session)
        self.alerts = [(*alert["rules"], alert["step"], alert["text"]) for alert in alerts]

    def holds(self, text):
        return any(text.encode() in data for data in self.stored.values())


@pytest.mark.parametrize("command", [["bash"], []])
def test_a_script_is_recorded_masked_and_alerted_on(bastion, route, remote, command):
    script = f"cd {remote}\nrm \\\n  -rf {CPF}\necho $((6*7))"
    assert route.ssh(*command, options=["-T"], input=script.encode()).stdout.endswith(b"42\n")
    left = Left(bastion)
    assert left.commands == [*command, f"cd {remote}", "rm \\", f"-rf {STARS}", "echo $((6*7))"]
    assert left.alerts == [("wipes", 1, f"rm -rf {STARS}")]
    assert (left.end["script"], left.end["sent"]) == ("recorded", len(script)) and not left.holds(CPF)
    assert "> echo $((6*7))" in bastion.audit("replay", left.session)
    exported = map(json.loads, bastion.audit("audit", "export", "--with-answers").splitlines())
    parts = [
        line.get("script", "") for line in exported if line["type"] == "answer" and line["session"] == left.session
    ]
    assert "".join(parts) == script.replace(CPF, STARS)


def test_sql(bastion, route, postgres):
    script = "create table t (a text);\nDROP\n  TABLE t;\nselect 6*7;\n"
    assert route.ssh(f"psql -XAtq '{postgres.database().dsn()}'", input=script.encode()).stdout == b"42\n"
    left = Left(bastion)
    assert left.commands[1:] == ["create table t (a text);", "DROP", "TABLE t;", "select 6*7;"]
    assert left.alerts == [("wipes", 1, "DROP\n  TABLE t;")]


@pytest.mark.parametrize(
    ("command", "given"),
    [
        ("bash -c 'read word; bash'", "open-sesame\ntrue\n"),
        ("bash", "read -r word\nopen-sesame\ntrue\n"),
        ("bash", 'echo "Password:"; read -s word\nopen-sesame\ntrue\n'),
        ("bash", "read name; IFS= read -p '<word> ' word\nana\nopen-sesame\ntrue\n"),
        ("sqlite3", "\\password app\nopen-sesame\nopen-sesame\n;select 1;\n"),
        ("sqlite3", "alter role app PASSWORD 'open''sesame';\ncreate user u identified by 'sesame';\n"),
        ("sqlite3", "open-sesame\n;select 1;\n"),
        ("bash", ": <<E\n-----BEGIN PRIVATE KEY-----\n" + "sesameAB" * 8 + "\n-----END PRIVATE KEY-----\nE\n"),
    ],
)
def test_a_password_is_kept_only_as_a_size(bastion, route, command, given):
    route.ssh(f"{command} 2>/dev/null", input=given.encode())
    left = Left(bastion)
    assert left.end["sent"] == len(given) and not left.holds("sesame")


def test_a_line_that_is_left_out_still_alerts(bastion, route):
    route.ssh("bash", input=b"false && read word\nrm -rf sesame\n")
    left = Left(bastion)
    assert left.alerts == [("wipes", 1, "[a line that may be a password is left out]")] and not left.holds("sesame")


def test_a_script_is_cut_at_the_limit_and_alerts_go_on(bastion, sshd, remote):
    script = f": {CPF}\n" * 5000 + f"rm -rf {remote}/old\n" * 101 + "echo $((6*7))\n"
    Routes(sshd, bastion.ana, "web-small").named.ssh("sh", input=script.encode())
    left = Left(bastion)
    assert left.end["script"] == "truncated" and 900 < len(left.text) < 1400 and "529" not in left.text
    assert left.text.endswith("[the rest of the script is kept as a size]\n42\n")
    assert left.alerts == [("wipes", 1, f"rm -rf {remote}/old")] * 100


def test_a_line_is_recorded_and_alerted_on_while_the_script_runs(bastion, route, remote):
    process = route.start("bash", stdin=subprocess.PIPE)
    process.stdin.write(f"rm -rf {remote}/early\n".encode())
    process.stdin.flush()
    alert = bastion.event("alert", text=f"rm -rf {remote}/early", source="script")
    assert f"rm -rf {remote}/early" in bastion.audit("replay", alert["session"], "--text")
    process.communicate()


def test_a_terminal_alerts_while_it_is_open_and_once(bastion, route, remote):
    terminal = route.shell()
    terminal.type(f"echo rm -rf; cd {remote}\r")
    terminal.expect(PROMPT)
    terminal.type(f"rm -rf {CPF}\r")
    terminal.expect(PROMPT)
    alert = bastion.event("alert", source="terminal", text=f"rm -rf {STARS}", user="ana", target="web-1")
    terminal.type("rm -rf last; exit\r")
    terminal.wait()
    left = Left(bastion)
    assert left.session == alert["session"] and not left.holds(CPF)
    assert left.alerts == [("wipes", 1, f"rm -rf {STARS}"), ("wipes", 1, "rm -rf last; exit")]


def paste_and_leave(bastion, route, command, prompt, paste, last, leave="exit"):
    terminal = bastion.ana.terminal("ssh", "-t", route.destination, command, width=80, height=24)
    terminal.expect(prompt)
    terminal.type(paste)
    terminal.expect(last)
    terminal.expect(prompt)
    terminal.type(f"{leave}\r")
    terminal.wait()
    return Left(bastion)


@pytest.mark.parametrize(
    ("shell", "bracketed", "count"),
    [
        *[("bash --norc", True, count) for count in (40, 100)],
        *[(shell, False, 40) for shell in ("bash --norc", "bash --norc --noediting", "dash", "busybox sh")],
    ],
)
def test_pasted_commands_are_all_listed(bastion, route, remote, shell, bracketed, count):
    lines = [f"echo {n}{'x' * (n * 13 % 90) * bracketed}" if n % 7 == 3 else f"touch f{n}" for n in range(count)]
    lines += [f"rm -rf {CPF}", "echo $((6*7))done"]
    paste = "\x1b[200~{}\x1b[201~\r" if bracketed else "{}\r"
    command = f"cd {remote}; PS1='in:~$ ' TERM=xterm {shell}"
    left = paste_and_leave(bastion, route, command, "in:~$ ", paste.format("\r".join(lines)), "42done")
    lines = [line.replace(CPF, STARS) for line in lines]
    assert left.commands[1:] == [*lines, "exit"]
    assert [line for line in lines if f"{line}\n" not in left.text] == []
    assert left.alerts == [("wipes", 1, f"rm -rf {STARS}")]


def test_a_paste_into_psql(bastion, route, postgres):
    lines = [f"select {n};" for n in range(40)] + ["select 6*7 || 'done';"]
    command, paste = f"TERM=xterm psql -XAt '{postgres.database().dsn()}'", "\r".join(lines)
    left = paste_and_leave(bastion, route, command, "=> ", f"\x1b[200~{paste}\x1b[201~\r", "42done", r"\q")
    assert left.commands[1:] == [*lines, r"\q"]


def test_what_is_pasted_into_a_program_is_no_command_and_unechoed_lines_leave_nothing(bastion, route):
    terminal = bastion.ana.terminal(
        "ssh", "-t", route.destination, "echo go; read a; read b; stty -echo; echo on; cat >/dev/null"
    )
    terminal.expect("go")
    terminal.type("one line\ranother\r")
    terminal.expect("another\r\non")
    terminal.type("open-sesame\ropen-sesame\r\x04")
    terminal.wait()
    left = Left(bastion)
    cast = bastion.audit("replay", left.session, "--cast")
    labels = " ".join(event[2] for event in map(json.loads, cast.splitlines()[1:]) if event[1] == "m")
    assert left.commands[1:] == [] and not left.holds("sesame") and "11" not in labels
