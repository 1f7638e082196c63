"""A bastion with a fleet, and hosts that enrol at it with the real command, each in a folder of its own."""

import json
import os
import subprocess
import sys
import time
from urllib.parse import urlencode

from tests.harness.client import make_key
from tests.harness.rotation import RULES
from tests.harness.waiting import DEADLINE, until

TOKEN = "w" * 32
POLICY = RULES | {
    "grant": [
        {"id": "hosts", "groups": ["engineering"], "targets": ["web-*", "app-later"], "logins": ["deploy"]},
        {"id": "blue", "groups": ["engineering"], "targets": ["team=blue"], "logins": ["deploy"]},
    ],
    "mask": [{"id": "personal", "targets": ["zone=a"], "detect": ["cpf"]}],
}


def entry(**keys):
    labels = {"labels": {"team": "blue"}, "may_claim": {"zone": ["a", "b"]}}
    return {"kind": "token", "token": TOKEN, "names": ["app-*", "web-*"], "networks": ["127.0.0.0/8"]} | labels | keys


def listed(admin):
    return {row["id"]: row for row in json.loads(admin.verb("hosts", "--json"))}


def reaches(client, name):
    return client.ssh(f"deploy+{name}@bastion", "echo in").stdout == b"in\n"


def comes_up(client, name):
    """sshd is deaf for a moment after SIGHUP."""
    return until(lambda: reaches(client, name), lambda: client.ssh(f"deploy+{name}@bastion", "true").stderr, 20)


class Host:
    """An sshd that trusts no CA of the bastion's yet."""

    def __init__(self, start_sshd, folder, **settings):
        self.sshd = start_sshd(PidFile=folder / "sshd.pid", **settings)
        self.config = self.sshd.folder / "sshd_config"
        lines = self.config.read_text().splitlines(keepends=True)
        self.config.write_text("".join(line for line in lines if not line.startswith("TrustedUserCAKeys")))
        self.files = self.sshd.folder / "bastion"

    def command(self, url, name, *options):
        own = ["--sshd-config", self.config, "--host-key", self.sshd.folder / "host_key", "--port", self.sshd.port]
        return [sys.executable, "-m", "bastion", *map(str, ["enroll", url, "--name", name, *own, *options])]

    def enroll(self, url, name, *options, token=TOKEN):
        command, env = self.command(url, name, *options), os.environ | {"BASTION_TOKEN": token}
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=DEADLINE)


class Key:
    """A host with no sshd, which speaks to the API itself."""

    def __init__(self, bastion, path):
        self.http, self.path, self.public = bastion.http, path, make_key(path)

    def sign(self, query, namespace="bastion-fleet"):
        command = ["ssh-keygen", "-Y", "sign", "-n", namespace, "-f", self.path]
        return subprocess.run(command, input=query, capture_output=True, text=True, check=True).stdout

    def enrol(self, name, token=TOKEN, signer=None, **fields):
        query = urlencode({"name": name, **fields, **({"time": time.time()} if signer else {})})
        body = f"{self.public}\n{signer.sign(query) if signer else ''}"
        return self.http.post(f"/v1/hosts?{query}", content=body, headers={"Authorization": f"Bearer {token}"})

    def renew(self, name, at=None, namespace="bastion-fleet", **fields):
        query = urlencode({"name": name, "time": at or time.time(), **fields})
        return self.http.post(f"/v1/hosts/renew?{query}", content=self.sign(query, namespace))
