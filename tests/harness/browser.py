"""Chromium, as fixtures for a folder's conftest to import. `open_page` uses that folder's `bastion`."""

import re
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.daemon import program
from tests.harness.waiting import DEADLINE

PHONE = {"width": 375, "height": 700}


@pytest.fixture(scope="module")
def chromium():
    expect.set_options(timeout=DEADLINE * 1000)
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=program("chromium"))) as it,
    ):
        yield it


@pytest.fixture
def open_page(bastion, chromium):
    """A page that fails the test if it breaks the policy, opens a dialogue or asks another origin for anything."""
    faults = []

    def start(visitor=None, **options):
        context = stack.enter_context(closing(chromium.new_context(base_url=bastion.console, **options)))
        context.set_default_timeout(DEADLINE * 1000)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        if visitor:
            cookie = {"name": "bastion-console", "value": visitor.cookies["bastion-console"]}
            context.add_cookies([cookie | {"url": bastion.console}])
            page.on("request", lambda sent: sent.url.startswith(bastion.console) or faults.append(sent.url))
        else:
            # The provider's own pages ask for a web font.
            context.route(re.compile("^https:"), lambda route: route.abort())
        return page

    with ExitStack() as stack:
        yield start
    assert faults == []
