"""The MySQL and HTTP timelines and the report, in Chromium, on a desk and on a phone."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.account.support import CPFS, decided
from tests.harness.browser import PHONE
from tests.harness.waiting import until

pytestmark = pytest.mark.slow

DESK = {"width": 1280, "height": 900}
SPILLS = "document.documentElement.scrollWidth > document.documentElement.clientWidth"


@pytest.mark.parametrize("target", ["my", "api"])
def test_a_timeline_shows_what_each_step_came_to(bastion, console, ways, client, dpo, user, open_page, target):
    way = ways[target]
    way.read("shown", 0, 2)
    way.fail("broken")
    request, _ = decided(client, dpo, "denied", way.read, "many", 0, 12)
    session = bastion.event("action.end", user=user, target=target, withheld=True)["session"]
    for viewport in (DESK, PHONE):
        page = open_page(console, viewport=viewport)
        page.goto(f"/sessions/{session}")
        shown, broken, many = (
            page.locator(".timeline > li", has_text=re.compile(mark)) for mark in ("shown", "broken|marks", "many")
        )
        expect(shown).to_contain_text(re.compile(r"masked: cpf.2"))
        expect(broken).to_contain_text("1452 23000: Cannot add or update a child row" if target == "my" else "HTTP 409")
        expect(many.locator(".badge")).to_have_text("refused")
        expect(many).to_contain_text(f"Denied by dpo@example.com: request {request} to release its result (rule bulk)")
        assert CPFS[0] not in page.content() and not page.evaluate(SPILLS)
        many.get_by_role("link").click()
        expect(page).to_have_url(re.compile(f"/requests/{request}"))


def test_a_report_with_no_dates_has_thirty_days_and_fits_a_page(bastion, ways, client, dpo, open_page):
    decided(client, dpo, "denied", ways["pg"].write, "held", "guarded")
    until(lambda: bastion.events("action", decision="deny"))
    page = open_page(viewport={"width": 690, "height": 1000})
    page.emulate_media(media="print")
    page.set_content(bastion.audit("audit", "report"))
    since = datetime.fromisoformat(re.search(r"from (\S+ \S+) to", page.inner_text("header"))[1]).replace(tzinfo=UTC)
    assert round((datetime.now(UTC) - since) / timedelta(days=1)) == 30 and not page.evaluate(SPILLS)
