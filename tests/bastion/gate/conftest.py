"""One core in this process. Its targets are at a port where nothing listens."""

import itertools
from contextlib import closing

import pytest

from tests.harness.daemon import free_port
from tests.harness.inside import Inside, public_key

ENGINEERS = {"groups": ["engineering"]}
POLICY = {
    "roles": {"auditor": ["security"], "admin": ["platform"]},
    "grant": [
        {"id": "hosts", **ENGINEERS, "targets": ["web-1", "app-*"], "logins": ["deploy"]},
        {"id": "data", **ENGINEERS, "targets": ["shop"], "logins": ["app"]},
        {"id": "rest", **ENGINEERS, "targets": ["crm", "far"]},
        {"id": "root", **ENGINEERS, "targets": ["web-1"], "logins": ["root"], "on_request": {"approvers": ["dba"]}},
        {"id": "see-cpf", **ENGINEERS, "targets": ["web-1"], "reveal": ["cpf"], "on_request": {"approvers": ["dba"]}},
        {
            "id": "audit-cpf",
            **ENGINEERS,
            "targets": ["web-1", "crm"],
            "reveal": ["cpf"],
            "on_request": {"approvers": ["dba"]},
        },
    ],
    "mask": [{"id": "personal", "targets": ["web-1", "shop", "crm"], "detect": ["cpf"]}],
    "rule": [
        {"id": "reboots", "targets": ["web-1"], "when": {"matches": "^reboot"}, "then": "approve", "approvers": ["dba"]}
    ],
}


@pytest.fixture(scope="package")
def inside(tmp_path_factory):
    address = f"127.0.0.1:{free_port()}"
    targets = {
        "web-1": {"protocol": "ssh", "address": address},
        "shop": {"protocol": "postgres", "address": address, "database": "shop", "logins": {"app": "x"}},
        "crm": {"protocol": "http", "url": f"http://{address}", "headers": {"X-Key": "one\r\nX-Other: two"}},
        "far": {"protocol": "tcp", "address": address, "via": "office"},
    }
    config = {"targets": targets, "connectors": {"office": {"keys": [public_key()]}}}
    with closing(Inside(tmp_path_factory.mktemp("inside"), config, POLICY)) as made:
        yield made


@pytest.fixture(scope="package")
def numbers():
    return itertools.count()


@pytest.fixture
def login(inside, numbers):
    """An engineer whom no other test has used."""
    return inside.login(f"engineer{next(numbers)}")


@pytest.fixture(autouse=True)
def _no_keeper(monkeypatch):
    """Nothing seals the log here, which would in time stop every action."""
    monkeypatch.setattr("bastion.gate.health.SEALING_SECONDS", float("inf"))
