"""One bastion for each worker, which the tests that leave it as they found it share."""

import secrets
from contextlib import closing

import pytest

from tests.harness import second_client
from tests.harness.routes import Routes
from tests.harness.sockets import Relay, Server, echo_at_end

EVERY_VERB = ["shell", "exec", "upload", "download", "forward", "agent"]


@pytest.fixture(scope="package")
def echo():
    with closing(Server(echo_at_end)) as server:
        yield server


@pytest.fixture(scope="package")
def line(sshd):
    """The way to the target `web-far`."""
    with closing(Relay(sshd.port)) as relay:
        yield relay


@pytest.fixture(scope="package")
def bastion(bastions, sshd, echo, line):
    for name in ("public", "private"):
        (sshd.home / name).mkdir(exist_ok=True)
    grants = {
        "ana": {"verbs": EVERY_VERB, "logins": ["deploy", "backup"]},
        "operator": {},
        "signaller": {"logins": ["guest"]},
        "runner": {"verbs": ["exec"]},
        "visitor": {"verbs": ["shell"]},
        "uploader": {"verbs": ["upload"]},
        "downloader": {"verbs": ["download"]},
        "courier": {"verbs": ["upload", "download"]},
        "publisher": {"verbs": ["upload", "download"], "objects": [f"{sshd.home}/public/*"]},
        "tunneller": {"verbs": ["forward"], "objects": [str(echo.port)]},
    }
    on_hosts = {"targets": ["web-*"], "logins": ["deploy"]}
    policy = {
        "roles": {"auditor": ["security"]},
        "grant": [
            *({"id": user, "users": [user]} | on_hosts | grant for user, grant in grants.items()),
            {"id": "echo", "users": ["ana"], "targets": ["echo"]},
        ],
        "mask": [{"id": "personal", "targets": ["web-*"], "detect": ["cpf", "email", "card"]}],
        "rule": [{"id": "no-touch", "targets": ["web-*"], "when": {"matches": "^touch .*denied"}, "then": "deny"}],
    }
    targets = {
        "web-far": sshd.target(address=line.address),
        "vault": sshd.target(),
        "echo": {"protocol": "tcp", "address": echo.address},
    }
    users = {user: ["staff"] for user in grants} | {"rita": ["security"]}
    with bastions() as start:
        server = start({"targets": targets}, policy, users=users)
        server.auditor = server.user("rita")
        yield server


@pytest.fixture(scope="package")
def clients():
    return {}


@pytest.fixture
def routes_of(bastion, sshd, clients):
    """The routes of one of the users above."""

    def routes(user, **where):
        if user not in clients:
            clients[user] = bastion.user(user)
        return Routes(sshd, clients[user], **where)

    yield routes
    for client in (*clients.values(), sshd.client):
        client.close()


@pytest.fixture
def routes(routes_of):
    """For a user who may do everything."""
    return routes_of("ana")


@pytest.fixture(params=["named", "jump"])
def way(request):
    return request.param


@pytest.fixture
def route(routes, way):
    return getattr(routes, way)


@pytest.fixture
def connect(bastion, sshd):
    """Connects paramiko by a route."""
    return lambda route: second_client.connect(route, sshd.port if route.name == "direct" else bastion.port)


@pytest.fixture
def remote(sshd):
    """An empty folder on the host."""
    folder = sshd.home / f"t{secrets.token_hex(4)}"
    folder.mkdir()
    return folder
