"""kubectl, through a tunnel, to a real cluster."""

import json
import secrets

from tests.conformance import heavy
from tests.harness.https import tunnel_url
from tests.harness.kubernetes import kubeconfig, kubectl

CPF = "529.982.247-25"
MAPS = "/api/v1/namespaces/default/configmaps"


class Kubernetes:
    protocol = "kubernetes"
    verb = "create"
    masks = True
    heavy = True

    def __init__(self, server):
        self._cluster = server("kubernetes")
        self._pod = f"idle-{secrets.token_hex(4)}"
        self._cluster.pod(self._pod, "sleep 86400")
        self.targets = {"it": self._cluster.target(), "flood": self._cluster.target()}
        self.grant = {"verbs": ["read", "create", "update", "exec"]}
        self._record = f"record-{secrets.token_hex(4)}"
        self._cluster.create(MAPS, self._record, data={"note": f"cpf {CPF}", "city": "Recife"})

    def _kubectl(self, client, target):
        return kubectl(kubeconfig(client.home / f"{target}.kubeconfig", tunnel_url(client, target)))

    def act(self, client, mark):
        body = json.dumps({"metadata": {"generateName": "mark-"}, "data": {"mark": mark}}).encode()
        return client.run(*self._kubectl(client, "it"), "create", "--raw", MAPS, "-f", "-", input=body)

    def reached(self, mark):
        return mark in self._cluster.api.get(MAPS).text

    def stay(self, client):
        return client.start(*self._kubectl(client, "it"), "get", "--raw", f"{MAPS}?watch=1")

    def flood(self, client):
        return client.start(*self._kubectl(client, "flood"), "exec", self._pod, "--", "yes", "an ordinary line of text")

    def heavy_inputs(self, client, scale):
        shell = *self._kubectl(client, "it"), "exec", self._pod, "--", "sh", "-c"
        return heavy.output(lambda script: (*shell, script), scale)

    def read_personal(self, client):
        script = f"echo {CPF}; echo {CPF} >&2"
        return client.run(*self._kubectl(client, "it"), "exec", self._pod, "--", "sh", "-c", script)

    def write_back(self, client):
        shown = client.run(*self._kubectl(client, "it"), "get", "configmap", self._record, "-o", "yaml").stdout
        return client.run(*self._kubectl(client, "it"), "replace", "-f", "-", input=shown.replace(b"Recife", b"Olinda"))

    def kept(self):
        return self._cluster.api.get(f"{MAPS}/{self._record}").content

    def close(self):
        pass


SUBJECT = Kubernetes
