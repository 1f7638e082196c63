"""Who is there, what they can reach, and a signed-in browser without the browser."""

import html
import re

import httpx

from tests.harness.provider import NO_AUTHORITIES
from tests.harness.waiting import DEADLINE

CPF = "529.982.247-25"
HOSTILE = "<img src=x onerror=alert(1)>\"'<script>alert(2)</script>"
GROUPS = {
    "dpo": ["privacy"],
    "auditor": ["security"],
    "admin": ["platform"],
    "lead": ["security", "platform", "privacy"],
}
SHOP = f"""
create table customers (id int primary key, name text, cpf text, city text);
insert into customers values
    (1, 'Customer One', '{CPF}', 'Recife'), (2, 'Customer Two', '111.444.777-35', 'Natal'), (3, 'Three', null, 'Belém');
create table orders (id int);
"""
_ENGINEERS = {"groups": ["engineering"]}
_WHY = {"purpose": "customer support", "basis": "contract"}
POLICY = {
    "roles": {"auditor": ["security"], "admin": ["platform"]},
    "grant": [
        {"id": "hosts", **_ENGINEERS, "targets": ["web-1"], "logins": ["deploy"], **_WHY},
        {"id": "data", **_ENGINEERS, "targets": ["shop"], "logins": ["app"], "verbs": ["read", "write"], **_WHY},
        {"id": "see-cpf", **_ENGINEERS, "targets": ["shop", "web-1"], "reveal": ["cpf"]}
        | {"on_request": {"approvers": ["privacy"], "longest": "30m"}},
        {"id": "break-glass", **_ENGINEERS, "targets": ["web-1"], "logins": ["root"]}
        | {"on_request": {"approvers": ["privacy"], "emergency": True}},
    ],
    "mask": [
        {"id": "personal", "targets": ["shop", "web-1"], "detect": ["cpf", "email"]}
        | {"fields": {"customers.cpf": "cpf", "customers.name": "name"}},
    ],
    "rule": [
        {"id": "restarts", "targets": ["web-1"], "when": {"matches": "restart"}}
        | {"then": "approve", "approvers": ["privacy"]},
        {"id": "bulk-cpf", "targets": ["shop"], "when": {"returns": ["cpf"], "more_than": 10}}
        | {"then": "approve", "approvers": ["privacy"]},
        {"id": "no-mass-changes", "targets": ["shop"], "when": {"verbs": ["delete"], "no_where": True}, "then": "deny"},
    ],
}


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


def problem(page):
    return html.unescape(re.search(r'<p id="problem"[^>]*>([^<]*)</p>', page.text)[1])
