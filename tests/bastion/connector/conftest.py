"""One bastion. The connector `office` always runs; tests start those of `pair` themselves; `absent` never dials."""

import ssl
from contextlib import ExitStack, closing

import pytest

from tests.bastion.connector.support import CPF, policy, tcp
from tests.harness.connector import Connector
from tests.harness.daemon import free_port
from tests.harness.https import https_listener
from tests.harness.postgres import listener
from tests.harness.sockets import Flood, Server, echo_at_end
from tests.harness.web import Web


def _echo(connection):
    while data := connection.recv(65536):
        connection.sendall(data)


@pytest.fixture(scope="package")
def servers():
    with ExitStack() as stack:
        made = {"late": Server(echo_at_end), "echo": Server(_echo), "untouched": Server(_echo), "flood": Flood()}
        yield {name: stack.enter_context(closing(server)) for name, server in made.items()}


@pytest.fixture(scope="package")
def shop(postgres):
    return postgres.database(f"create table customers (cpf text); insert into customers values ('{CPF}')")


@pytest.fixture(scope="package")
def web(postgres):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(postgres.ca_file.with_name("server.crt"), postgres.ca_file.with_name("server.key"))
    with closing(Web(context)) as server:
        yield server


@pytest.fixture(scope="package")
def connectors(tmp_path_factory, forks):
    folder = tmp_path_factory.mktemp("connectors")
    names = {"office": "office", "first": "pair", "second": "pair"}
    with ExitStack() as stack:
        yield {key: stack.enter_context(closing(Connector(folder / key, name, forks))) for key, name in names.items()}


@pytest.fixture(scope="package")
def bastion(bastions, connectors, servers, sshd, shop, web, postgres):
    office, first, second = connectors.values()
    targets = {
        "web-1": sshd.target(via="office"),
        "web-rebuilt": sshd.target(via="office", host_key=first.public_key),
        "shop": shop.target(via="office"),
        "crm": {"protocol": "http", "url": web.url, "ca_file": postgres.ca_file, "via": "Office"},
        "untrusted": {"protocol": "http", "url": web.url, "via": "office"},
        **{name: tcp(servers[name].address, "office") for name in ("late", "echo", "flood")},
        "down": tcp(f"127.0.0.1:{free_port()}", "office"),
        "orphan": tcp(servers["untouched"].address, "absent"),
        "paired": tcp(servers["echo"].address, "pair"),
        "named": tcp(f"localhost:{servers['untouched'].port}", "pair"),
    }
    listed = {
        "office": {"keys": [office.public_key]},
        "pair": {"keys": [first.public_key, second.public_key]},
        "absent": {"keys": []},
    }
    listen = listener()["listen"] | https_listener()["listen"]
    with bastions() as start:
        server = start({"listen": listen, "targets": targets, "connectors": listed}, policy(targets))
        server.auditor = server.user("rita")
        office.aim(server).start()
        yield server


@pytest.fixture
def ana(_ana):
    yield _ana
    _ana.close()


@pytest.fixture(scope="package")
def _ana(bastion):
    return bastion.user("ana")


@pytest.fixture
def pair(bastion, connectors):
    """Two connectors of one name, ready to start."""
    both = [connectors[key].aim(bastion) for key in ("first", "second")]
    before = [dict(each.settings) for each in both]
    yield both
    for each, settings in zip(both, before, strict=True):
        each.close()
        each.settings = settings
