import json
import secrets

from tests.conformance import heavy
from tests.conformance.subjects import CPF
from tests.harness.https import tunnel_url


class Elasticsearch:
    protocol = "elasticsearch"
    verb = "write"
    masks = True
    heavy = True

    def __init__(self, server):
        self._server, self._index = server("opensearch"), f"marks-{secrets.token_hex(4)}"
        documents = {"personal": {"a": CPF, "b": f"and {CPF}"}, "large": {"text": "an ordinary line of text " * 20_000}}
        documents["record"] = {"note": f"cpf {CPF}", "city": "Recife"}
        self._server.index(self._index, documents, {"text": {"type": "object", "enabled": False}})
        self.targets = {"it": self._server.target(), "flood": self._server.target()}
        self.grant = {"verbs": ["read", "write"]}

    def _curl(self, client, target, path, *options):
        quiet = "--silent", "--show-error", "--fail-with-body"
        return "curl", *quiet, *options, tunnel_url(client, target) + path

    def act(self, client, mark):
        return client.run(*self._curl(client, "it", f"/{self._index}/_doc/{mark}", "--json", "{}", "-o", "/dev/stderr"))

    def reached(self, mark):
        return self._server.http.head(f"/{self._index}/_doc/{mark}").status_code == 200

    def stay(self, client):
        return client.start(*self._curl(client, "it", "/_cluster/health?wait_for_nodes=2&timeout=1000s"))

    def flood(self, client):
        """No answer is endless, but this one is several times what the bastion may hold."""
        ids = json.dumps({"ids": ["large"] * 100})
        return client.start(*self._curl(client, "flood", f"/{self._index}/_mget", "--json", ids))

    def heavy_inputs(self, client, scale):
        copies = heavy.sized(100, scale)
        command = self._curl(client, "it", f"/{self._index}/_mget", "--json", json.dumps({"ids": ["large"] * copies}))
        yield heavy.Heavy("50 MB of documents", command, heavy.LINE, 20_000 * copies)

    def read_personal(self, client):
        return client.run(*self._curl(client, "it", f"/{self._index}/_doc/personal"))

    def write_back(self, client):
        shown = client.run(*self._curl(client, "it", f"/{self._index}/_source/record")).stdout
        save = self._curl(client, "it", f"/{self._index}/_doc/record", "--json", "@-")
        return client.run(*save, input=shown.replace(b"Recife", b"Olinda"))

    def kept(self):
        return self._server.http.get(f"/{self._index}/_source/record").content

    def close(self):
        self._server.http.delete(f"/{self._index}")


SUBJECT = Elasticsearch
