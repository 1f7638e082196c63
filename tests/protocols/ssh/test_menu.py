"""`ssh bastion` with a terminal."""

import re

import pytest

from tests.harness.sshd import PROMPT
from tests.harness.waiting import until

EVERYTHING = ["backup+web-1", "backup+web-far", "deploy+web-1", "deploy+web-far", "echo"]


@pytest.fixture
def menu(routes):
    terminal = routes.menu.client.terminal("ssh", "bastion")
    terminal.expect("target: ")
    return terminal


def rows(terminal):
    return re.findall(r"^[> ] (\S+) +(?:ssh|tcp)", terminal.screen(), re.M)


def shows(terminal, names):
    return until(lambda: sorted(rows(terminal)) == names, lambda: f"{names} in\n{terminal.screen()}")


def test_it_lists_what_is_granted_and_typing_filters(menu):
    assert shows(menu, EVERYTHING)
    menu.type("far")
    assert shows(menu, ["backup+web-far", "deploy+web-far"])
    menu.type("\x7f\x7f\x7f")
    assert shows(menu, EVERYTHING)


def test_enter_with_no_match_goes_nowhere(menu):
    menu.type("vault\r")
    menu.expect("nothing matches")
    menu.type("\x04")
    assert menu.wait() == 0


def test_arrows_choose(menu):
    menu.type("far")
    shows(menu, ["backup+web-far", "deploy+web-far"])
    second = rows(menu)[1].partition("+")[0]
    menu.type("\x1b[B\r")
    menu.expect(PROMPT)
    menu.type("echo =$USER=\r")
    menu.expect(f"={second}=")


def test_leaving_a_host_returns_to_it(bastion, menu, mark):
    for target in ("web-1", "web-far"):
        menu.type(f"{target}\r")
        menu.expect(PROMPT)
        menu.type(f"echo {mark}; exit 3\r")
        menu.expect(f"\n{mark}\r\n")
        menu.expect("target: ")

    def ended():
        return sorted(session["target"] for session in bastion.sessions("--search", mark) if session["ended"])

    until(lambda: ended() == ["web-1", "web-far"], "each visit to end as a session of its own")
    menu.type("\x04")
    assert menu.wait() == 0


def test_what_is_typed_ahead_reaches_the_host(menu):
    menu.type("web-1\recho $((6 * 7))th\r")
    assert menu.expect("42th") is not None


def test_a_resize_in_the_menu_reaches_the_host(menu):
    menu.resize(120, 45)
    menu.type("web-1\r")
    menu.expect(PROMPT)
    menu.type("stty size\r")
    assert b"45 120" in menu.expect(PROMPT)


def test_with_no_terminal_it_lists_and_ends(routes):
    done = routes.menu.ssh(options=["-T"])
    assert done.returncode == 0
    assert b"web-far" in done.stdout and b"vault" not in done.stdout
