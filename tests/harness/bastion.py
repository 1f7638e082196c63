"""A real `bastion serve`, driven only through its files, its command line and its ports."""

import json
import os
import re
import subprocess
import sys

import httpx
import psutil

from recordings.frames import FrameDecoder
from tests.harness.askpass import run_asking
from tests.harness.client import Client
from tests.harness.daemon import Daemon, free_port, spawn
from tests.harness.provider import NO_AUTHORITIES, browse, code_on, link_in
from tests.harness.waiting import DEADLINE, until

USERS = {"ana": ["engineering"], "bruno": ["engineering"], "rita": ["security"], "otto": ["outsiders"]}
POLICY = {
    "roles": {"auditor": ["security"]},
    "grant": [{"id": "hosts", "groups": ["engineering"], "targets": ["web-*"], "logins": ["deploy"]}],
    "mask": [{"id": "personal", "targets": ["web-*"], "detect": ["cpf", "email", "card"]}],
}


def toml(document):
    """A dict as TOML, in which a key whose value is None is left out. Text is returned as it is."""

    def pairs(table):
        return [f"{json.dumps(key)} = {inline(value)}" for key, value in table.items() if value is not None]

    def inline(value):
        if isinstance(value, dict):
            return "{ " + ", ".join(pairs(value)) + " }"
        if isinstance(value, list | tuple):
            return "[" + ", ".join(map(inline, value)) + "]"
        return json.dumps(value, default=os.fspath, ensure_ascii=False)

    return document if isinstance(document, str) else "\n".join(pairs({"version": 1} | document)) + "\n"


def merged(base, changes):
    both = {key: merged(base[key], new) for key, new in changes.items() if _tables(base.get(key), new)}
    return base | changes | both


def _tables(*values):
    return all(isinstance(value, dict) for value in values)


class Bastion:
    """Its provider `jobs` is `issuer`, which vouches for `users`: names, each with its groups.

    With `forks`, the server and local verbs are forked, unless `command` or `env` asks for more than a fork has.
    """

    def __init__(self, folder, issuer, users=USERS, forks=None):
        self.forks = forks
        self.folder = folder
        self.issuer = issuer
        self.port = free_port()
        self.console = f"http://127.0.0.1:{free_port()}"
        self.config_file = folder / "bastion.toml"
        self.policy_file = folder / "policy.toml"
        self.state = folder / "state"
        self.config = {
            "hostnames": ["127.0.0.1"],
            "state": "state",
            "policy": "policy.toml",
            "listen": {"ssh": f"127.0.0.1:{self.port}", "console": self.console},
            "identity": {"jobs": issuer.identity(users)},
        }
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("SSH_")}
        self.http = httpx.Client(base_url=self.console, verify=NO_AUTHORITIES, trust_env=False, timeout=DEADLINE)
        self.daemon = None
        self.clients = []
        # Set to a client with that role, and events and sessions are read over ssh, which is much quicker.
        self.auditor = None

    def configure(self, config=None, policy=None):
        """Write the files. A `config` dict is merged into what is there; text and `policy` replace it."""
        if isinstance(config, dict):
            config = self.config = merged(self.config, config)
        if config is not None:
            self.config_file.write_text(toml(config))
        if policy is not None:
            self.policy_file.write_text(toml(policy))

    def command(self, *words):
        return [sys.executable, "-m", "bastion", "--config", str(self.config_file), *map(str, words)]

    def start(self, **options):
        command, log = self.command("serve"), self.folder / "serve.log"
        how = self.forks.start if self._forkable(command) and not options else spawn
        self.daemon = Daemon(command, log, self.ready, spawn=how, env=self.env, **options)

    def _forkable(self, command):
        return self.forks and self.forks.can_run(command, self.env)

    def ready(self):
        try:
            return self.http.get("/readyz").status_code == 200
        except httpx.TransportError:
            return False

    def stop(self):
        """SIGTERM, and the exit status."""
        return self.daemon.stop()

    def kill(self):
        """kill -9, of the server and its keeper."""
        self.daemon.kill()

    def restart(self):
        if self.daemon.running:
            self.stop()
        self.start()

    def reload(self, config=None, policy=None):
        self.configure(config, policy)
        return self.local("reload")

    def close(self):
        for client in self.clients:
            client.close()
        self.http.close()
        if self.daemon:
            self.kill()

    @property
    def log(self):
        return self.daemon.output

    @property
    def process(self):
        return psutil.Process(self.daemon.pid)

    def run(self, *words, input=""):
        """A verb as the local administrator, however it ends. Output is text."""
        command = self.command(*words)
        if self._forkable(command):
            return self.forks.run(command, input, self.env)
        return subprocess.run(command, input=input, capture_output=True, text=True, env=self.env, timeout=DEADLINE)

    def local(self, *words):
        """What a verb prints for the local administrator. It must succeed."""
        done = self.run(*words)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def audit(self, *words):
        return self.auditor.verb(*words) if self.auditor else self.local(*words)

    def events(self, type=None, **fields):
        """The events sealed so far that have these values. Sealing lags: use `event` to wait for one."""
        wanted = fields | ({"type": type} if type else {})
        events = map(json.loads, self.audit("audit", "export").splitlines())
        return [event for event in events if all(event.get(key) == wanted[key] for key in wanted)]

    def event(self, type=None, **fields):
        """Wait for an event with these values, and return the latest."""

        def missing():
            latest = [{key: event.get(key) for key in ("type", *fields)} for event in self.events(type)[-15:]]
            return f"{type} {fields} among:\n" + "\n".join(map(json.dumps, latest))

        return until(lambda: self.events(type, **fields), missing, deadline=20)[-1]

    def sessions(self, *options):
        return json.loads(self.audit("sessions", "--json", *options))

    def key(self, name):
        return (self.state / "keys" / name).read_bytes()

    def stored(self):
        """Each file in the state folder, and the server's log, with its bytes. Recordings are decrypted."""
        contents, root = {}, self.state / "recordings"
        key = self.key("recordings")
        for path in (*self.state.rglob("*"), self.daemon.log):
            try:
                if not path.is_file() or path.parent.name == "reserve":
                    contents[path] = b""
                elif path.is_relative_to(root):
                    # A draft is encrypted under the name that it is about to take.
                    name = re.sub(r"\.([^/]+)\.part$", r"\1", str(path.relative_to(root)))
                    with FrameDecoder(path.open("rb"), key, name) as file:
                        contents[path] = file.read()
                else:
                    contents[path] = path.read_bytes()
            except FileNotFoundError:
                continue
        return contents

    def client(self, key_kind="ed25519"):
        """A client with a key and no certificate. `bastion` is this server; other names go by ProxyJump."""
        hosts = (
            f"Host bastion\n  HostName 127.0.0.1\n  Port {self.port}\n  User anyone\n"
            "Host * !bastion !127.0.0.1\n  ProxyJump bastion\n"
        )
        lines = self.http.get("/v1/known_hosts").raise_for_status().text.splitlines()
        authorities = [line.split()[2:4] for line in lines if line.startswith("@cert-authority")]
        known_hosts = "".join(f"@cert-authority * {kind} {key}\n" for kind, key in authorities)
        self.clients.append(Client(self.folder / f"client{len(self.clients)}", hosts, known_hosts, key_kind))
        return self.clients[-1]

    def post_cert(self, token, public_key):
        return self.http.post("/v1/cert", content=public_key, headers={"Authorization": f"Bearer {token}"})

    def user(self, name="ana", key_kind="ed25519", **claims):
        """A client with a certificate from /v1/cert."""
        client = self.client(key_kind)
        answer = self.post_cert(self.issuer.token(name, **claims), client.public_key)
        assert answer.status_code == 200, answer.text
        client.certificate.write_text(answer.text)
        return client

    def sign_in(self, client, subject, *arguments, env=None):
        """Run ssh with these arguments, and sign in as `subject` when it shows the link."""
        return run_asking(client, arguments, lambda prompt: code_on(browse(link_in(prompt), subject)), env)

    def person(self, subject, key_kind="ed25519"):
        """A client with a certificate from the real sign-in."""
        client = self.client(key_kind)
        done = self.sign_in(client, subject, "bastion", f'login --key "{client.public_key}"')
        assert done.returncode == 0, done.stderr.decode()
        client.certificate.write_bytes(done.stdout)
        return client
