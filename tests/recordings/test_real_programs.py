"""Transcripts of real programs on a pty."""

import os
import re
import subprocess
import tempfile

import pexpect
import pytest

from recordings.cast import CastEvent, CastHeader
from recordings.emulator import FULL_SCREEN
from recordings.transcript import transcribe

pytestmark = pytest.mark.sample(3)

HEADER = CastHeader(40, 12, 0)
SHELLS = {
    "bash": "bash --norc --noprofile",
    "dash": "dash -i",
    "fish": "fish --init-command 'function fish_prompt; echo -n \"me@web:~\\$ \"; end'",
}
PROMPT = r"me@web:~\$"


class Terminal:
    def __init__(self, command, home):
        # Without this folder, fish starts a background job to fill it.
        (home / ".local/share/fish/generated_completions").mkdir(parents=True)
        environment = {"PATH": os.environ["PATH"], "HOME": str(home), "PS1": "me@web:~$ "}
        environment |= {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
        size = (HEADER.height, HEADER.width)
        self.child = pexpect.spawn(command, cwd=home, env=environment, dimensions=size, encoding="utf-8")
        self.child.delaybeforesend = None
        self.events = []

    @property
    def transcript(self):
        return transcribe(HEADER, self.events, terminal=True)

    @property
    def commands(self):
        return [command.text for command in self.transcript.commands]

    def type(self, keys, until):
        self.child.send(keys)
        while not re.search(until, text := self.transcript.text):
            try:
                self.events.append(CastEvent(len(self.events), "o", self.child.read_nonblocking(4096, 20)))
            except (pexpect.TIMEOUT, pexpect.EOF):
                pytest.fail(f"no {until!r} in:\n{text}")

    def interrupt(self, until):
        """A shell can miss a Ctrl-C that comes while it draws, so it is pressed again after a silence."""
        self.child.send("\x03")
        while not re.search(until, self.transcript.text):
            try:
                self.events.append(CastEvent(len(self.events), "o", self.child.read_nonblocking(4096, 2)))
            except pexpect.TIMEOUT:
                self.child.send("\x03")

    def run(self, keys, output):
        self.type(keys + "\r", rf"\n{output}\n{PROMPT}\n\Z")


@pytest.fixture
def shell(request, tmp_path):
    terminal = Terminal(SHELLS[getattr(request, "param", "bash")], tmp_path)
    try:
        terminal.type("", PROMPT)
        yield terminal
        assert terminal.transcript.gaps == 0
    finally:
        terminal.child.close(force=True)


@pytest.mark.parametrize("shell", SHELLS, indirect=True)
def test_commands(shell):
    shell.run("echo onx\x7fe", "one")
    shell.run("seq 300", "300")
    shell.type("echo never", "never")
    shell.interrupt(rf"never.*\n{PROMPT}\n\Z")
    long = "abcdefghij" * 8
    shell.type("echo ", r"echo.*\n\Z")
    for at, key in enumerate(long, 1):
        shell.type(key, r"\s*".join(long[:at]))
    shell.run("", long)
    shell.run("clear; echo two", "two")
    assert shell.commands == ["echo one", "seq 300", f"echo {long}", "clear; echo two"]
    assert "\n".join(map(str, range(1, 301))) in shell.transcript.text
    assert f"echo {long}\n" in shell.transcript.text


@pytest.mark.parametrize("shell", ["bash", "fish"], indirect=True)
def test_tab(shell, tmp_path):
    (tmp_path / "report-one").write_text("first\n")
    (tmp_path / "report-two").write_text("second\n")
    shell.type("cat rep\t", "cat report-")
    shell.type("t\t", "cat report-two")
    shell.run("", "second")
    assert shell.commands == ["cat report-two"]


def test_a_list_of_completions_is_not_a_command(shell, tmp_path):
    (tmp_path / "a1").write_text("first\n")
    (tmp_path / "a2").touch()
    shell.type("cat a\t\t", rf"a2\n{PROMPT} cat a")
    shell.run("1", "first")
    assert shell.commands == ["cat a1"]


@pytest.mark.parametrize("shell", ["fish"], indirect=True)
def test_a_suggestion_that_was_not_taken_is_not_listed(shell):
    shell.run("echo old command", "old command")
    shell.type("echo ol", r"(?s)echo old command.*echo old command")
    shell.run("", "ol")
    assert shell.commands == ["echo old command", "echo ol"]


@pytest.mark.parametrize(("program", "leave"), [("vim -u NONE -N", ":q\r"), ("less", "q")])
def test_full_screen_programs(shell, tmp_path, program, leave):
    (tmp_path / "f").write_text("# inside\nme@web:~$ not run\n")
    shell.run("echo before", "before")
    shell.type(f"{program} f\r", "not run")
    shell.type(leave, rf"{re.escape(FULL_SCREEN)}\n{PROMPT}")
    shell.run(r"printf '\033[?4mhello\n'", "hello")
    assert "\nbefore\n" in shell.transcript.text
    assert "inside" not in shell.transcript.text
    assert shell.commands == ["echo before", f"{program} f", r"printf '\033[?4mhello\n'"]


def test_what_ran_in_tmux_is_kept(shell):
    # Not under tmp_path, which can be too long for a socket's name.
    with tempfile.TemporaryDirectory() as folder:
        start = f"tmux -S {folder}/s -f /dev/null new 'PS1=\"in:~$ \" dash'"
        try:
            shell.type(start + "\r", r"\nin:~\$\n")
            shell.type("echo hello\r", r"\nhello\nin:~\$\n")
            shell.type("exit\r", rf"exited.*\n{PROMPT}")
        finally:
            subprocess.run(["tmux", "-S", f"{folder}/s", "kill-server"], capture_output=True)
    assert "\nhello\n" in shell.transcript.text
    assert shell.commands[:2] == [start, "echo hello"]
