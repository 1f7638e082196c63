"""What a session leaves behind, as an auditor gets it."""

import json
import os
import re

import pytest

from tests.harness.sshd import PROMPT
from tests.harness.waiting import until

pytestmark = pytest.mark.sample(3)


def leave(terminal):
    terminal.type("exit\r")
    terminal.wait()


def run(terminal, command):
    terminal.type(command + "\r")
    return terminal.expect(PROMPT)


@pytest.fixture
def replay(bastion, mark):
    """Replays the ended session that printed `mark`."""

    def replay(*options, part=""):
        [found] = until(lambda: [s for s in bastion.sessions("--search", mark) if s["ended"]], "the session")
        return bastion.audit("replay", found["id"] + part, *options)

    return replay


def parse(cast):
    header, *events = map(json.loads, cast.splitlines())
    return header, events


def output(cast):
    return "".join(data for _, kind, data in parse(cast)[1] if kind == "o")


@pytest.mark.parametrize("way", ["named", "jump", "menu"])
def test_asciinema_plays_what_the_user_saw(route, mark, replay, tmp_path):
    terminal = route.shell()
    seen = run(terminal, f"echo {mark} ação 529.982.247-25 | tr -d x")
    terminal.close()
    (tmp_path / "session.cast").write_text(replay("--cast"))
    player = route.client.terminal("asciinema", "cat", tmp_path / "session.cast")
    assert player.wait() == 0
    line = f"\n{mark} ação {'*' * 14}\r".encode()
    assert line in seen and line in player.output


def test_keystrokes_are_not_recorded(bastion, routes, mark, replay):
    terminal = routes.named.shell()
    terminal.type(f"read -s -p {mark}$((1+1))\r")
    terminal.expect(f"{mark}2")
    run(terminal, "an unechoed passphrase")
    leave(terminal)
    assert {kind for _, kind, _ in parse(replay("--cast"))[1]} <= {"o", "r", "m"}
    assert [path for path, data in bastion.stored().items() if b"unechoed passphrase" in data] == []


@pytest.mark.slow
def test_sizes(route, mark, replay):
    terminal = route.shell(width=120, height=40)
    terminal.resize(80, 24)
    until(lambda: b"24 80" in run(terminal, "stty size"), "the new size")
    run(terminal, f"clear; printf '%080d\\033[1;999HX\\n' 0; echo {mark}")
    leave(terminal)
    header, events = parse(replay("--cast"))
    assert (header["version"], header["width"], header["height"]) == (2, 120, 40)
    assert [data for _, kind, data in events if kind == "r"] == ["80x24"]
    assert "0" * 79 + "X" in replay("--text").splitlines()


@pytest.mark.slow
def test_full_screen_programs_and_unknown_codes(routes, remote, mark, replay):
    (remote / "file").write_text("inside the file\n")
    terminal = routes.jump.shell()
    run(terminal, f"cd {remote}; printf '\\033[?4mhel%s\\n' lo; echo {mark}")
    for program, keys in (("vim -u DEFAULTS -i NONE file", ":q\r"), ("less file", "q")):
        terminal.type(program + "\r")
        terminal.expect("inside the file")
        terminal.type(keys)
        terminal.expect(PROMPT)
    terminal.type("tmux -S socket -f /dev/null new 'cat file; read'\r")
    terminal.expect("inside the file")
    run(terminal, "")
    run(terminal, "echo after")
    leave(terminal)
    lines = replay("--text").splitlines()
    assert lines.index("hello") < lines.index(mark) < lines.index("after")
    assert output(replay("--cast")).count("inside the file") >= 3


def test_what_fish_only_suggested_is_not_listed_as_a_command(routes, remote, mark, replay):
    terminal = routes.named.shell()
    prompt = f"function fish_prompt; printf '%s> ' fish; end; echo {mark}"
    terminal.type(f'HOME={remote} exec fish --private -C "{prompt}"\r')
    terminal.expect("fish> ")
    terminal.type("expr 1000 + 111\r")
    terminal.expect("1111")
    terminal.type("expr 1")
    terminal.expect("000 + 111")
    terminal.type("\r")
    terminal.expect(re.compile(rb"1\r\n"))
    leave(terminal)
    listed = replay("--text").partition("(best effort)")[2]
    assert re.findall(r"s  (expr.*)", listed) == ["expr 1000 + 111", "expr 1"]


def test_binary_does_not_stop_the_recording(routes, remote, mark, replay):
    (remote / "noise").write_bytes(b"**\x18B00000000000000\r\x8a\x11" + os.urandom(20_000))
    terminal = routes.named.shell()
    run(terminal, f"echo {mark}")
    run(terminal, f"cat {remote}/noise")
    assert b"MARK42" in run(terminal, "echo MARK$((6 * 7))")
    leave(terminal)
    assert "MARK42" in output(replay("--cast"))


def test_a_hostile_recording_cannot_drive_the_auditors_terminal(bastion, routes, mark, replay):
    codes = r"\033]52;c;aGk=\007\033]0;title\007\033[21t\033[6n\033P+q544e\033\\"
    routes.named.ssh(f"printf '{codes}'; echo {mark}", options=["-tt"])
    played = replay("--speed", "100")
    assert mark in played
    assert not re.search(r"\x1b(\]|P|\[21t|\[6n)", played)


def test_each_command_on_a_shared_connection_has_a_recording(routes, mark, replay):
    route, path = routes.named, routes.named.client.home / mark
    route.start(options=["-M", "-N", "-S", path])
    until(path.exists, "the master connection")
    for word in ("first", "second"):
        route.ssh(f"echo {mark} {word}", options=["-S", path])
    route.ssh(options=["-S", path, "-O", "exit"])
    assert output(replay("--cast", part=".1")).split()[-2:] == [mark, "first"]
    assert output(replay("--cast", part=".2")).split()[-2:] == [mark, "second"]


def test_replaying_is_audited_and_is_not_for_everyone(bastion, routes, routes_of, mark, replay):
    routes.named.ssh(f"echo {mark}")
    assert mark in replay("--text")
    [session] = bastion.sessions("--search", mark)
    assert bastion.event("replay", of={"session": session["id"], "user": "ana"})["user"] == "rita"
    assert mark in routes.named.client.verb("replay", session["id"], "--text")
    other = routes_of("operator").named.client.ssh("bastion", f"replay {session['id']} --text")
    assert (other.stdout, other.returncode != 0) == (b"", True)
