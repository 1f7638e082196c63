"""One bastion for each worker, in front of one scripted server under several names."""

import ssl
import threading
from contextlib import closing
from functools import cache

import httpx
import pytest

from tests.harness.daemon import free_port
from tests.harness.https import by_listener, https_listener, tunnel_url
from tests.harness.people import People
from tests.harness.web import Web
from tests.protocols.http.support import CREDENTIAL, POLICY, USERS


@pytest.fixture(scope="package")
def web():
    with closing(Web()) as server:
        yield server


@pytest.fixture(scope="package")
def secure_web(postgres):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(postgres.ca_file.with_name("server.crt"), postgres.ca_file.with_name("server.key"))
    with closing(Web(context)) as server:
        yield server


@pytest.fixture(scope="package")
def sockets():
    """A real WebSocket server, which sends back what it gets."""
    from websockets.sync.server import serve

    def echo(socket):
        for message in socket:
            socket.close(4001, "asked to") if message == "close" else socket.send(message)

    with serve(echo, "127.0.0.1", 0, subprotocols=["chat"], max_size=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.socket.getsockname()[1]}"


@pytest.fixture(scope="package")
def people(tmp_path_factory):
    return People(tmp_path_factory.mktemp("people"), {"petra": ["dpo"]})


@pytest.fixture(scope="package")
def bastion(bastions, web, secure_web, sockets, people, postgres):
    crm = {"protocol": "http", "url": f"{web.url}/api", "headers": {"Authorization": f"Bearer {CREDENTIAL}"}}
    targets = {
        **dict.fromkeys(("crm", "ruled"), crm),
        "open": {"protocol": "http", "url": web.url, "cookies": True, "record": "1KB"},
        "secure": {"protocol": "http", "url": secure_web.url, "ca_file": postgres.ca_file},
        "untrusted": {"protocol": "http", "url": secure_web.url},
        "not-tls": {"protocol": "http", "url": web.url.replace("http", "https")},
        "sockets": {"protocol": "http", "url": sockets, "max_message": "1MB"},
        "down": {"protocol": "http", "url": f"http://127.0.0.1:{free_port()}"},
    }
    config = https_listener() | people.config | {"targets": targets, "limits": {"failures_per_minute": 9999}}
    with bastions() as start:
        server = start(config, POLICY, users=USERS)
        server.auditor = server.user("rita")
        yield server


@pytest.fixture(scope="package")
def ana(bastion):
    return bastion.user("ana")


@pytest.fixture(scope="package")
def dpo(bastion, people):
    return people.client(bastion, "petra")


@pytest.fixture(scope="package")
def client_for(bastion):
    return cache(lambda target, user="ana": by_listener(bastion, bastion.user(user), target))


@pytest.fixture(scope="package")
def tunnel(ana):
    return tunnel_url(ana, "crm")


@pytest.fixture(params=["listener", "tunnel"])
def either(request, client_for, tunnel):
    with httpx.Client(base_url=tunnel, trust_env=False) as through:
        yield through if request.param == "tunnel" else client_for("crm")


@pytest.fixture
def crm(client_for):
    return client_for("crm")
