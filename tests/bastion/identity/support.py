"""What the identity tests share: a clock to move, a sign-in that waits, and a provider that misbehaves."""

import re
import secrets
import sys
from contextlib import contextmanager
from urllib.parse import parse_qs

from tests.harness.bastion import POLICY as HARNESS_POLICY
from tests.harness.forks import Script
from tests.harness.issuer import DISCOVERY, Issuer
from tests.harness.provider import link_in

POLICY = HARNESS_POLICY | {"roles": {"auditor": ["security"], "admin": ["security"]}}
# Every test comes from one address, and most of them fail on purpose.
LENIENT = {"failures_per_minute": 100000}

_SHIFTED = Script("""
import pathlib, runpy, sys, time
from bastion.base.clock import Clock
shift = pathlib.Path(sys.argv.pop(1))
Clock.now = lambda self: time.time() + float(shift.read_text())
runpy.run_module("bastion", run_name="__main__")
""")


class ServerClock:
    """Has a bastion that is yet to start read its wall clock through a file."""

    def __init__(self, bastion):
        self._file = bastion.folder / "shift"
        self.shift(0)
        stock = bastion.command
        bastion.command = lambda *words: [sys.executable, "-c", _SHIFTED, str(self._file), *stock(*words)[3:]]

    def shift(self, seconds):
        draft = self._file.with_suffix(".new")
        draft.write_text(str(seconds))
        draft.rename(self._file)

    @contextmanager
    def shifted(self, seconds):
        self.shift(seconds)
        try:
            yield
        finally:
            self.shift(0)


class Waiting:
    """`login --key` from a client that holds a certificate, stopped where it asks for the code."""

    def __init__(self, client, *options):
        self.process = client.start("ssh", *options, "bastion", f"login --key {client.public_key}")
        seen = b""
        while b"type the code" not in seen:
            more = self.process.stderr.read(4096)
            assert more, seen
            seen += more
        self.link = link_in(seen.decode())

    def type(self, code):
        """The exit status, stdout and the rest of stderr, after this one code."""
        output, errors = self.process.communicate(f"{code}\n".encode(), timeout=60)
        return self.process.returncode, output.decode(), errors.decode()


def account(provider, **claims):
    """A subject that no other test uses."""
    subject = f"u{secrets.token_hex(4)}"
    provider.account(subject, **{"groups": ["engineering"]} | claims)
    return subject


def problem_on(page):
    assert 'id="code"' not in page.text
    return re.search(r'<p id="problem"[^>]*>([^<]*)</p>', page.text)[1].replace("&#39;", "'")


def described(client):
    """What `ssh-keygen -L` says of a client's certificate."""
    return client.run("ssh-keygen", "-L", "-f", client.certificate).stdout.decode()


class ScriptedProvider(Issuer):
    """Answers with whatever `answers` holds for a path, and notes the forms that it was sent."""

    def __init__(self):
        self.answers, self.metadata, self.forms = {}, {}, []
        super().__init__()

        def post(request):
            self.forms.append(parse_qs(request.rfile.read(int(request.headers["Content-Length"])).decode()))
            request.do_GET()

        self._server.RequestHandlerClass.do_POST = post

    def documents(self):
        documents = super().documents()
        endpoints = {f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "userinfo")}
        documents[DISCOVERY] |= endpoints | self.metadata
        return documents | self.answers
