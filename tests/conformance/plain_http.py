"""The kind `http`, by curl."""

import itertools
import json

from tests.conformance import heavy
from tests.conformance.subjects import CPF
from tests.harness.https import tunnel_url
from tests.harness.web import Web


def _endless(handler):
    handler.head()
    for piece in itertools.chain([b"["], itertools.repeat(b'{"text": "an ordinary line of text"},' * 1000)):
        handler.chunk(piece)


class Http:
    protocol = "http"
    verb = "post"
    masks = True

    def __init__(self, server):
        self._web = Web()
        self.targets = {name: {"protocol": "http", "url": self._web.url} for name in ("it", "flood")}
        self.grant = {"verbs": ["get", "post"]}
        self._kept = json.dumps({"note": f"cpf {CPF}", "city": "Recife"}).encode()
        self._record = self._web.script(self._keep)

    def _keep(self, handler):
        if handler.command == "POST":
            self._kept = self._web.asked[-1].body
        handler.reply(self._kept)

    def _curl(self, client, target, path, *options):
        return "curl", "--silent", "--show-error", "--fail-with-body", *options, tunnel_url(client, target) + path

    def act(self, client, mark):
        return client.run(*self._curl(client, "it", "/marks", "--data", mark, "--output", "/dev/stderr"))

    def reached(self, mark):
        return any(asked.body == mark.encode() for asked in self._web.asked)

    def stay(self, client):
        return client.start(*self._curl(client, "it", self._web.script(lambda handler: handler.rfile.read())))

    def flood(self, client):
        return client.start(*self._curl(client, "flood", self._web.script(_endless)))

    def heavy_inputs(self, client, scale):
        yield from heavy.bodies(lambda body: self._curl(client, "it", self._web.serving(body)), scale)
        records = json.dumps([{"id": n, "note": heavy.LINE} for n in range(heavy.sized(18_000, scale))])
        post = self._curl(client, "it", self._web.serving({"state": "done"}), "--json", "@-")
        yield heavy.Heavy("a POST of 900 KB", post, "done", 1, records)

    def read_personal(self, client):
        return client.run(*self._curl(client, "it", self._web.serving({"a": CPF, "b": f"and {CPF}"})))

    def write_back(self, client):
        shown = client.run(*self._curl(client, "it", self._record)).stdout
        return client.run(
            *self._curl(client, "it", self._record, "--json", "@-"), input=shown.replace(b"Recife", b"Olinda")
        )

    def kept(self):
        return self._kept

    def close(self):
        self._web.close()


SUBJECT = Http
