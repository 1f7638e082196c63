"""A receiver on loopback, which keeps what it is sent and answers as a test tells it to."""

import base64
import json
import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.harness.waiting import DEADLINE, until

PATH = "/services/T0/B0/hush"
KEY = bytes(range(32))
SECRET = "whsec_" + base64.b64encode(KEY).decode()


@dataclass(frozen=True)
class Letter:
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Inbox:
    """`answer(letter)` gives a status, or a status, headers and a body. None keeps the sender waiting."""

    def __init__(self, certificates=None):
        self.tried, self.taken = [], []
        self.answer = lambda letter: 200
        self._closed = threading.Event()
        inbox = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                letter = Letter(
                    self.path, dict(self.headers), self.rfile.read(int(self.headers["Content-Length"] or 0))
                )
                answer = inbox.answer(letter)
                inbox.tried.append(letter)
                if answer is None:
                    inbox._closed.wait(DEADLINE)
                    return
                status, headers, body = (answer, {}, b"") if isinstance(answer, int) else answer
                if status < 300:
                    inbox.taken.append(letter)
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(body)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            do_GET = do_CONNECT = do_POST

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if certificates:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(certificates / "server.crt", certificates / "server.key")
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.origin = f"{'https' if certificates else 'http'}://127.0.0.1:{self._server.server_port}"
        self.url = self.origin + PATH
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def entry(self, kind="webhook", **keys):
        """Its `[[notify]]` entry."""
        return {"kind": kind, "url": self.url} | ({"secret": SECRET} if kind == "webhook" else {}) | keys

    def wait(self, *words):
        """The first letter taken that has all these words."""

        def found():
            return [letter for letter in self.taken if all(word.encode() in letter.body for word in words)]

        return until(found, lambda: f"{words} among {[letter.body for letter in self.tried]}", deadline=20)[0]

    def close(self):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()
