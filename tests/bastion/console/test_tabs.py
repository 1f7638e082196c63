"""Signing in with Chromium, by OpenID Connect and by SAML: reloading, and two tabs at once."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from bastion.console.sign_in import MAX_TABS
from tests.bastion.console.support import POLICY, SHOP
from tests.harness.sign_in import Waiting
from tests.harness.simplesaml import SimpleSaml
from tests.harness.waiting import DEADLINE

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["oidc", "saml"])
def site(request, bastions, provider, postgres, tmp_path_factory):
    config = {"targets": {"shop": postgres.database(SHOP).target()}, "limits": {"drain": "0s"}}
    with bastions() as start:
        if request.param == "oidc":
            provider.account("tania", groups=["engineering"])
            yield start(config, POLICY, provider=provider)
            return
        with closing(SimpleSaml(tmp_path_factory.mktemp("simplesaml"))) as idp:
            idp.account("tania", groups=["engineering"])
            server = start(config, POLICY, serve=False)
            # Under another name than the provider's, so that the browser keeps cookies back from its POST.
            server.console = server.console.replace("127.0.0.1", "localhost")
            people = {"kind": "saml", "metadata_url": idp.metadata_url}
            server.configure({"public_url": server.console, "identity": {"people": people}})
            server.start()
            idp.register(server.http.get("/saml/people/metadata").text)
            yield server


@pytest.fixture
def open_tab(site, chromium):
    def start(url):
        page = context.new_page()
        page.goto(url)
        return page

    with closing(chromium.new_context(base_url=site.console)) as context:
        context.set_default_timeout(DEADLINE * 1000)
        # The provider's own pages ask for a web font.
        context.route(re.compile("^https:"), lambda route: route.abort())
        yield start


def sign_in(page):
    """At either provider's form, until the browser is back at the bastion."""
    page.fill("[name=login], [name=username]", "tania")
    page.fill("[name=password]", "password")
    page.keyboard.press("Enter")
    back, consent = page.locator("#code, #me, #problem"), page.locator(".login-submit", has_text="Continue")
    expect(back.or_(consent)).to_be_visible()
    if consent.count():
        consent.click()
    expect(back).to_be_visible()
    assert not page.locator("#problem").all_inner_texts()


def test_the_code_page_can_be_reloaded_before_and_after_the_code_is_typed(site, open_tab):
    waiting = Waiting(site.user("ana"))
    first, second = open_tab(waiting.link), open_tab(waiting.link)
    sign_in(first)
    code = first.inner_text("#code")
    first.reload()
    sign_in(second)
    assert first.inner_text("#code") == second.inner_text("#code") == code
    assert waiting.type(code)[0] == 0
    first.reload()
    expect(first.get_by_role("status")).to_contain_text("Your terminal took the code")


def test_two_tabs_each_reach_their_page_and_a_form_in_the_first_still_works(site, open_tab):
    first, second = open_tab("/targets"), open_tab("/sessions")
    waiting = Waiting(site.user("ana"))
    for tab in (first, second):
        tab.get_by_role("link", name="Continue with people").click()
    third = open_tab(waiting.link)
    sign_in(first)
    form = first.get_by_role("form", name="Ask for see-cpf")
    form.get_by_label("Reason").fill("a ticket")
    sign_in(second)
    sign_in(third)
    assert (first.url, second.url) == (f"{site.console}/targets", f"{site.console}/sessions")
    expect(second.locator("#me")).to_have_text("tania@example.com")
    assert waiting.type(third.inner_text("#code"))[0] == 0
    form.get_by_role("button").click()
    first.wait_for_url("**/requests/*")


def test_sign_ins_that_are_left_do_not_pile_up(site):
    for _ in range(MAX_TABS + 3):
        site.http.get("/sign-in/people")
    assert len(site.http.cookies) == MAX_TABS
