"""Watching a terminal whose user changes its size."""

from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.bastion.console.support import problem
from tests.harness.daemon import program
from tests.harness.waiting import DEADLINE, until

# It draws in the last column and on the last row, and writes a line that wraps.
DRAW = (
    "clear; set -- $(stty size); printf '%0*d\\n' $(($2 + 5)) 7; "
    'printf "\\033[$(($1 - 2));$(($2 - 9))H\\033[31mcorner-$2\\033[0m\\n"\r'
)


@pytest.fixture
def shell(client):
    terminal = client.terminal("ssh", "deploy+web-1@bastion", width=80, height=24)
    terminal.expect("host> ")
    return terminal


def redraw(shell, width, height):
    shell.resize(width, height)
    shell.type(f"until [ \"$(stty size)\" = '{height} {width}' ]; do sleep 0.05; done; {DRAW}")
    shell.expect(f"corner-{width}")
    shell.expect("host> ")


@pytest.mark.slow
def test_the_console_follows_a_resize_from_before_and_after_it_joined(bastion, staff, shell, session_of):
    redraw(shell, 140, 40)
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=program("chromium"))) as chromium,
    ):
        context = chromium.new_context()
        cookie = {"name": "bastion-console", "value": staff("auditor").cookies["bastion-console"]}
        context.add_cookies([cookie | {"url": bastion.console}])
        page = context.new_page()
        page.goto(f"{bastion.console}/live/{session_of(ended=False)}")
        for width, height in ((140, 40), (170, 50), (60, 20)):
            if width != 140:
                redraw(shell, width, height)
            lines = page.locator("#watch .ap-line")
            expect(lines).to_have_count(height, timeout=DEADLINE * 1000)
            expect(lines.nth(height - 3)).to_contain_text(f"corner-{width}", timeout=DEADLINE * 1000)
            assert [line.strip() for line in lines.all_text_contents()[:2]] == ["0" * width, "00007"]


@pytest.mark.parametrize("terminal", ["-t", "-T"])
def test_ssh_shows_the_users_screen_in_a_window_of_another_size(bastion, shell, session_of, terminal):
    redraw(shell, 140, 40)
    command = ("ssh", terminal, "bastion", "watch", session_of(ended=False))
    watcher = bastion.auditor.terminal(*command, width=200, height=60)

    def shown():
        return watcher.screen().rstrip().splitlines()

    for width, height in ((140, 40), (170, 50)):
        if width != 140:
            redraw(shell, width, height)
        wanted = ["0" * width, "00007", *[""] * (height - 5), " " * (width - 10) + f"corner-{width}", "host>"]
        until(lambda wanted=wanted: shown() == wanted, watcher.screen)


def test_an_administrator_is_told_which_role_watching_needs(bastion, staff, shell, session_of):
    session, admin = session_of(ended=False), staff("admin")
    assert "needs the auditor role" in problem(admin.get(f"/live/{session}/stream"))
    with closing(bastion.person("admin")) as client:
        assert b"needs the auditor role" in client.ssh("bastion", "watch", session).stderr
