"""Following a live session."""

from tests.harness.samples import CPFS
from tests.harness.sshd import PROMPT
from tests.harness.waiting import until


def live(bastion, target):
    return until(lambda: [s["id"] for s in bastion.sessions("--target", target) if not s["ended"]])[-1]


def test_an_auditor_follows_a_terminal_masked_until_it_ends(bastion, ana):
    shell = ana.terminal("ssh", "deploy+web-1@bastion")
    shell.expect(PROMPT)
    session = live(bastion, "web-1")
    assert b"not a session that you can see" in bastion.user("bruno").ssh("bastion", "watch", session).stderr
    watcher = bastion.auditor.terminal("ssh", "-t", "bastion", "watch", session)
    watcher.expect(PROMPT)
    shell.type(f"printf '\\033]52;c;aGk=\\007%s%s is %d\\n' {CPFS[9][:5]} {CPFS[9][5:]} $((6*7))\r")
    watcher.expect("*" * 14 + " is 42")
    shell.type("exit\r")
    assert watcher.wait() == 0 and b"\x1b]52" not in watcher.output
    assert bastion.event("watch", user="rita")["of"] == {"session": session, "user": "ana"}


def test_statements_show_as_they_run_and_ctrl_c_stops(bastion, connection):
    watcher = bastion.auditor.terminal("ssh", "-t", "bastion", "watch", live(bastion, "shop"))
    connection.execute("select id, name from customers where id = 7029")
    watcher.expect("select id, name")
    watcher.expect("7029 | ***")
    watcher.type("\x03")
    assert watcher.wait() == 0
