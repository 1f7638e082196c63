"""Describes some indices as a cluster would, and plays back whatever answer it is given."""

import json
import threading
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.protocols.http.kinds.elasticsearch.support import PROPERTIES

INDICES = {
    "people": {"aliases": {"clients": {}}, "mappings": {"properties": PROPERTIES}},
    "flat": {"mappings": {"properties": {"extra": {"type": "flat_object"}}}},
    ".ds-events-000001": {"data_stream": "events"},
    "public": {},
    "vault": {},
}


def described(expression):
    patterns = expression.replace("_all", "*").split(",")
    return {
        index: about
        for index, about in INDICES.items()
        if any(fnmatchcase(name, pattern) for name in (index, *about.get("aliases", ())) for pattern in patterns)
    }


class StandIn:
    def __init__(self):
        self.status, self.answer, self.asked = 200, {}, []
        self.media = "application/json"
        self.describe = lambda expression: (200, described(expression))
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        owner, (path, _, query) = self.server.owner, self.path.partition("?")
        if query.startswith("ignore_unavailable=true&allow_no_indices"):
            status, answer = owner.describe(unquote(path[1:]))
        else:
            owner.asked.append(self.rfile.read(int(self.headers.get("content-length", 0))).decode())
            status, answer = owner.status, owner.answer
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("content-type", owner.media)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_DELETE = do_POST

    def log_message(self, *arguments):
        pass
