"""A signed-in visitor to the console that needs no browser, and what its pages say."""

import html
import re
from html import unescape

import httpx

from tests.harness.provider import NO_AUTHORITIES
from tests.harness.waiting import DEADLINE


class Visitor(httpx.Client):
    def __init__(self, console):
        super().__init__(
            base_url=console, follow_redirects=True, trust_env=False, timeout=DEADLINE, verify=NO_AUTHORITIES
        )
        self.origin = console

    def sign_in(self, subject, path="/"):
        """Returns the page at which it ends."""
        page = self.get(html.unescape(re.search(r'href="([^"]+/sign-in/[^"]+)"', self.get(path).text)[1]))
        return self.answer_provider(page, subject)

    def answer_provider(self, page, subject):
        while prompt := re.search(r'name="prompt" value="(\w+)"', page.text):
            action = html.unescape(re.search(r'<form[^>]* action="([^"]+)"', page.text)[1])
            page = self.post(page.url.join(action), data={"prompt": prompt[1], "login": subject, "password": "any"})
        self.name = f"{subject}@example.com"
        self.csrf = (re.findall(r'name="csrf" value="(\w+)"', page.text) or [None])[0]
        return page

    def send(self, request, **options):
        if request.method == "POST":
            request.headers.setdefault("Origin", self.origin)
        return super().send(request, **options)

    def submit(self, path, headers=None, **fields):
        return self.post(path, data={"csrf": self.csrf} | fields, headers=headers)

    @property
    def signed_in(self):
        return self.get("/targets").url.path == "/targets"


def rows_of(page, heading):
    section = page.split(f"<h2>{heading}</h2>")[1].split("<h2>")[0]
    rows = re.findall(r"<tr>(.*?)</tr>", section, re.DOTALL)
    return [
        [unescape(re.sub("<.*?>", "", cell)) for cell in re.findall(r"<t[hd].*?>(.*?)</t[hd]>", row)]
        for row in rows[1:]
    ]
