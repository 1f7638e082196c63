"""In Chromium, which enforces the page's policy and runs the player."""

import html
import re
from functools import partial

import psycopg
import pytest
from playwright.sync_api import expect

from tests.bastion.console.support import CPF, HOSTILE, problem
from tests.harness.browser import PHONE
from tests.harness.postgres import by_listener, token
from tests.harness.waiting import DEADLINE, until


@pytest.mark.slow
def test_an_approver_follows_a_link_on_a_phone_signs_in_and_approves_by_keyboard(staff, client, subject, open_page):
    held = client.start("ssh", "deploy+web-1@bastion", f"echo restart-{subject}")
    wanted = rf'href="(/requests/\w+)">\s*<span class="grow"><span><strong>{subject}@'
    path = until(lambda: re.search(wanted, staff("dpo").get("/requests").text), "the request")[1]
    page = open_page(viewport=PHONE)
    page.goto(path)
    page.get_by_role("link", name="Continue with people").click()
    page.fill("[name=login]", "dpo")
    page.fill("[name=password]", "any")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Continue").click()
    expect(page.locator("pre")).to_have_text(f"echo restart-{subject}")
    assert page.url.endswith(path)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    # The link that skips the navigation, then the reason, Deny and Approve.
    for key in ("Tab", "Enter", "Tab"):
        page.keyboard.press(key)
    page.keyboard.type("looks right")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#verdict")).to_contain_text("dpo@example.com approved it")
    assert held.communicate(timeout=DEADLINE)[0] == f"restart-{subject}\n".encode()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("status")).to_have_text("You have signed out of the console.")


def test_a_terminal_is_watched_then_replayed_and_its_commands_seek(staff, client, session_of, open_page):
    terminal = client.terminal("ssh", "deploy+web-1@bastion")
    terminal.expect("host> ")
    session, page = session_of(ended=False), open_page(staff("auditor"))
    page.goto(f"/live/{session}")
    for command, answer in (("echo one-$((0 + 1))", "one-1"), (f"echo {CPF} two-$((1 + 1)) # {HOSTILE}", "two-2")):
        terminal.type(f"{command}\r")
        terminal.expect(answer)
        expect(page.locator("#watch")).to_contain_text(answer)
    terminal.type("exit\r")
    session_of()

    page.goto(f"/sessions/{session}")
    screen, commands = page.locator("#player"), page.locator("[data-seek]")
    expect(commands).to_have_count(3)
    commands.nth(2).click()
    expect(screen).to_contain_text("************** two-2")
    commands.nth(0).press("Enter")
    expect(screen).not_to_contain_text("two-2")
    expect(screen).to_contain_text("echo one-")
    page.get_by_role("button", name="Play", exact=True).click()
    expect(screen).to_contain_text("logout")
    assert CPF not in page.content()


@pytest.mark.slow
def test_a_match_opens_the_player_on_its_line(engineer, client, session_of, open_page):
    terminal = client.terminal("ssh", "deploy+web-1@bastion")
    terminal.expect("host> ")
    terminal.type("for n in 1 2 3 4; do clear; sleep 0.1; echo needle-$n; sleep 0.1; done; clear; exit\r")
    terminal.wait()
    session_of()
    page = open_page(engineer, viewport=PHONE)
    # Each time may have been rounded up or down.
    for line in (f"needle-{number}" for number in (1, 2, 3, 4)):
        found = partial(engineer.submit, "/sessions", search=line)
        link = until(lambda found=found: re.search(r'href="([^"]+at=[^"]+)"', found().text), "the match")[1]
        page.goto(html.unescape(link))
        expect(page.locator("#player")).to_contain_text(line)
        expect(page.locator("#player")).to_be_in_viewport(ratio=0.99)


@pytest.mark.slow
def test_a_subject_is_looked_up_and_the_value_is_kept_nowhere(bastion, staff, client, subject, open_page):
    with psycopg.connect(by_listener(bastion, "shop", token(client, "shop")), autocommit=True) as database:
        database.execute("select name, cpf from customers where id = 1")
    page, digits = open_page(staff("auditor")), re.sub(r"\D", "", CPF)
    page.goto("/subjects")
    page.get_by_label("CPF, e-mail address or id").fill(digits)
    page.keyboard.press("Enter")
    row = page.get_by_role("row").filter(has_text=f"{subject}@")
    for words in ("Returned on shop", "masked", "customer support", "contract"):
        expect(row).to_contain_text(words)
    assert digits not in page.url + page.content()
    assert not any(digits.encode() in content for content in bastion.stored().values())
    row.get_by_role("link").click()
    expect(page.locator(":target")).to_contain_text("select name, cpf from customers")
    page.go_back()
    expect(row).to_contain_text("Returned on shop")
    expect(page.locator("#reading")).to_have_text(f"Read as CPF {CPF}.")


@pytest.mark.slow
def test_a_look_up_keeps_its_input_beside_an_error_and_opens_the_rest(
    bastion, staff, visit, client, subject, open_page
):
    with psycopg.connect(by_listener(bastion, "shop", token(client, "shop")), autocommit=True) as database:
        database.execute("select name from customers")
    page = open_page(staff("auditor"))
    page.goto("/subjects")
    value = page.get_by_label("CPF, e-mail address or id")
    value.fill("529.982.247-26")
    page.get_by_label("Since").fill("90d")
    page.keyboard.press("Enter")
    expect(page.locator(".field", has=value)).to_contain_text("check digits are wrong")
    expect(value).to_have_value("529.982.247-26")
    expect(page.get_by_label("Since")).to_have_value("90d")
    value.fill(CPF)
    page.get_by_label("Until").fill("100d")
    page.keyboard.press("Enter")
    expect(page.locator(".field", has=page.get_by_label("Until"))).to_contain_text("Since must be before Until")
    page.get_by_label("Until").fill("")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="List the reads not attributed").click()
    expect(page.get_by_role("row").filter(has_text=f"{subject}@")).to_contain_text("select name from customers")
    assert "another login" in problem(visit("auditor").get(page.url))
    page.go_back()
    page.go_back()
    expect(page.locator("#problem")).to_contain_text("Since must be before Until")


@pytest.mark.slow
def test_a_command_is_copied(bastion, engineer, open_page):
    page = open_page(engineer, permissions=["clipboard-read", "clipboard-write"])
    page.goto("/targets")
    page.get_by_role("button", name="Copy").first.click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()").endswith(f"; ssh -p {bastion.port} -A 127.0.0.1 login")
