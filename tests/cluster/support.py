"""Two nodes that share PostgreSQL and SeaweedFS, behind HAProxy."""

import contextlib
import json
import re
import secrets
import signal

import httpx

from tests.harness import postgres, s3
from tests.harness.balancer import SOURCE, Balancer
from tests.harness.bastion import Bastion
from tests.harness.daemon import Daemon, free_port
from tests.harness.samples import CPFS
from tests.harness.sockets import Line
from tests.harness.waiting import DEADLINE, until

CPF = CPFS[0]
MASKED = "*" * len(CPF)
JOBS = {f"eng{number}": ["engineering"] for number in range(40)} | {"rita": ["security"]}
SHOP = f"""
create table customers (id int, cpf text);
create table marks (mark text);
insert into customers select n, cpf from unnest(array{CPFS!r}) with ordinality as t(cpf, n);
"""
_ENGINEERS = {"groups": ["engineering"]}
_HELD = {"then": "approve", "approvers": ["privacy"]}
POLICY = {
    "roles": {"auditor": ["security"], "admin": ["security"]},
    "grant": [
        {"id": "hosts", **_ENGINEERS, "targets": ["web-1"], "logins": ["deploy"]},
        {"id": "data", **_ENGINEERS, "targets": ["shop", "maria"], "logins": ["app"], "verbs": ["read", "write"]},
        {"id": "see-cpf", **_ENGINEERS, "targets": ["web-1"], "reveal": ["cpf"]}
        | {"on_request": {"approvers": ["privacy"]}},
    ],
    "mask": [{"id": "personal", "targets": ["shop", "web-1"], "detect": ["cpf"], "fields": {"customers.cpf": "cpf"}}],
    "rule": [
        {"id": "restarts", "targets": ["web-1"], "when": {"matches": "restart"}, **_HELD},
        {"id": "watched", "targets": ["web-1"], "when": {"matches": "watched"}, "then": "alert"},
        {"id": "paging", "targets": ["shop"], "when": {"returns": ["cpf"], "more_than": 10, "within": "1h"}}
        | {"then": "deny"},
    ],
}
LISTENERS = ("ssh", "console", "postgres", "mysql")


class Database(postgres.Postgres):
    def __init__(self):
        super().__init__(synchronous_commit="on")

    @contextlib.contextmanager
    def crashed(self):
        """It ends at once, with no checkpoint, and afterwards recovers from its log."""
        self.daemon.process.send_signal(signal.SIGQUIT)
        self.daemon.process.wait(DEADLINE)
        try:
            yield
        finally:
            log = self.daemon.log
            log.write_text("")
            ready = lambda: b"ready to accept" in log.read_bytes()  # noqa: E731
            self.daemon = Daemon(self.daemon.process.args, log, ready, **self.account)


def _listen(ports):
    return {kind: f"{'http://' * (kind == 'console')}127.0.0.1:{port}" for kind, port in ports.items()}


class Cluster:
    """`a` and `b` are the nodes. `front` stands for the balancer: its clients may land on either."""

    def __init__(self, stack, folder, start, store, issuer, provider, config):
        self.front = stack.enter_context(contextlib.closing(Bastion(folder, issuer)))
        self.ports = {kind: free_port() for kind in LISTENERS} | {"ssh": self.front.port}
        self.ports["console"] = self.front.http.base_url.port
        self.front.config["listen"] = _listen(self.ports)
        # Each request is a new connection, so that the balancer places it.
        self.front.http.headers["Connection"] = "close"
        self.database = stack.enter_context(contextlib.closing(Database()))
        self.line = stack.enter_context(contextlib.closing(Line(int(store.endpoint.rpartition(":")[2]))))
        self.bucket = store.bucket()
        storage = store.storage(self.bucket.url) | {"s3_endpoint": f"https://{self.line.address}"}
        storage |= {"database": self.database.database().dsn(), "key": secrets.token_hex(32)}
        shared = {
            "storage": storage,
            "public_url": self.front.console,
            "proxy_from": [SOURCE],
            "limits": {"drain": "0s", "failures_per_minute": 9999},
            "identity": {"people": provider.identity(self.front.console)},
        }
        self.nodes, ports = {}, {}
        for name in "ab":
            node = self.nodes[name] = start(shared, POLICY, users=JOBS, serve=False)
            ports[name] = {kind: free_port() for kind in (*LISTENERS, "metrics")}
            ports[name] |= {"ssh": node.port, "console": node.http.base_url.port}
            node.env |= s3.ENV
            node.configure(config)
            node.configure({"listen": _listen(ports[name])})
            node.start()
        self.a, self.b = self.nodes.values()
        routes = {self.ports[kind]: {name: ports[name][kind] for name in ports} for kind in LISTENERS}
        checks = {name: ports[name]["metrics"] for name in ports}
        self.balancer = stack.enter_context(contextlib.closing(Balancer(folder, routes, checks)))
        for node in self.nodes.values():
            node.auditor = node.user("rita")
        (folder / "tls-ca.pem").write_text(self.a.local("ca", "show", "tls"))
        self.wait_until_up()

    def steer(self, node=None, *listeners):
        for kind in listeners or LISTENERS:
            self.balancer.steer(self.ports[kind], node)

    def wait_until_up(self):
        until(lambda: all(node.ready() for node in self.nodes.values()), lambda: self.logs)
        until(lambda: self.balancer.up() == set(self.nodes), "the balancer to see both nodes")

    def wait_until_spools_are_empty(self):
        def left():
            return [path for node in self.nodes.values() for path in node.state.glob("recordings/*/*")]

        until(lambda: not left(), lambda: f"{left()[:5]} to go:\n{self.logs}")

    def metric(self, node, name):
        text = httpx.get(f"http://{node.config['listen']['metrics']}/metrics", trust_env=False, timeout=DEADLINE).text
        return float(re.search(rf"^{name}\b.* (\S+)$", text, re.MULTILINE)[1])

    def verify(self):
        for node in self.nodes.values():
            assert node.audit("audit", "verify").startswith("ok")

    @property
    def logs(self):
        return "\n".join(f"--- {name}\n{node.log[-3000:]}" for name, node in self.nodes.items())


def echoed(cat, text):
    cat.stdin.write(f"{text}\n".encode())
    return cat.stdout.readline().decode().strip()


def session_of(node, user):
    """Waits for their latest session to be in the log, and gives its id."""
    return until(lambda: node.sessions("--user", user), f"a session of {user}")[-1]["id"]


def node_name(node):
    return (node.state / "node").read_text().strip()


def exported(node):
    return [json.loads(line) for line in node.audit("audit", "export").splitlines()]


def inbox_count(inbox, event):
    return sum(letter.headers["webhook-id"] == event["id"] for letter in inbox.taken)
