"""Interactive shells behave as they do with no bastion, by the menu too."""

import re

import pytest

from tests.harness.sshd import PROMPT
from tests.harness.waiting import until

pytestmark = pytest.mark.sample(2)


def answer(terminal, command):
    terminal.type(command + "\r")
    return terminal.expect(PROMPT)


def test_typing_and_editing(routes):
    def case(route):
        return answer(route.shell(), "echo wrng\x7f\x7fong ação\x02\x06!")

    assert "\r\nwrong ação!\r\n".encode() in routes.same(case, menu=True)


def test_each_key_is_echoed_before_the_next(route):
    terminal = route.shell()
    for key in "echo 529.98 a@b":
        terminal.type(key)
        terminal.expect(key)


def test_kind_size_and_modes(routes):
    def case(route):
        ssh = " ".join(route.client.command("ssh", route.destination))
        command = f"stty intr ^T erase ^H -ixon iutf8; exec {ssh}"
        terminal = route.client.terminal("sh", "-c", command, env={"TERM": "vt220"}, width=111, height=33)
        if route.pick:
            terminal.expect(route.pick)
            terminal.type(f"{route.pick}\r")
        terminal.expect(PROMPT)
        return answer(terminal, "echo $TERM; stty -a").decode()

    seen = routes.same(case, menu=True)
    for setting in ("vt220", "rows 33; columns 111", "intr = ^T", "erase = ^H", "-ixon", " iutf8"):
        assert setting in seen


def test_environment(routes):
    def case(route):
        return answer(route.shell(["-o", "SetEnv=TEST_ONE=yes"]), "echo =$TEST_ONE=")

    assert b"=yes=" in routes.same(case, menu=True)


@pytest.mark.parametrize("way", ["named", "jump", "menu"])
def test_resize(route):
    terminal = route.shell()
    terminal.resize(132, 50)
    until(lambda: b"50 132" in answer(terminal, "stty size"), "the new size")


def test_control_c_interrupts_the_command_and_not_the_shell(routes):
    def case(route):
        terminal = route.shell()
        terminal.type("sh -c 'echo go$((1+1)); exec sleep 600'\r")
        terminal.expect("go2\r\n")
        terminal.type("\x03")
        terminal.expect(PROMPT)
        return answer(terminal, "echo status $?")

    assert b"status 130" in routes.same(case, menu=True)


def test_bytes_that_are_not_text(routes):
    def case(route):
        terminal = route.shell()
        return answer(terminal, r"printf '\x92\xff\n'") + answer(terminal, "echo alive")

    assert re.search(rb"\x92\xff\r\n.*\r\nalive", routes.same(case, menu=True), re.S)


def test_a_shell_gives_its_exit_status(routes):
    assert routes.same(lambda route: route.ssh(options=["-tt"], input=b"exit 2\n").returncode) == 2


def test_a_command_on_a_pty(routes):
    done = routes.same_ssh("test -t 0 && echo o; echo e >&2; exit 5", options=["-tt", "-q"])
    assert (done.stdout, done.stderr, done.returncode) == (b"o\r\ne\r\n", b"", 5)


def test_leaving_hangs_up_on_the_shell(route, remote):
    terminal = route.shell()
    answer(terminal, f"trap 'touch {remote}/hup' EXIT")
    terminal.close()
    until((remote / "hup").exists, "the shell to be hung up on")
