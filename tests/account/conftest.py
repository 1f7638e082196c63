"""One bastion with a target of each of four protocols."""

from contextlib import ExitStack, closing

import httpx
import psycopg
import pytest

from tests.account.support import POLICY, SCHEMA, Api, Host, Http, Sql
from tests.harness import mysql
from tests.harness import postgres as pg
from tests.harness.browser import chromium, open_page  # noqa: F401
from tests.harness.console import Visitor
from tests.harness.https import tunnel_url
from tests.harness.waiting import DEADLINE
from tests.harness.web import Web


@pytest.fixture(scope="package")
def databases(postgres, mariadb):
    deferred = " deferrable initially deferred"
    return {"pg": postgres.database(SCHEMA.format(deferred)), "my": mariadb.database(SCHEMA.format(""))}


@pytest.fixture(scope="package")
def api():
    with closing(Web()) as web:
        yield Api(web)


@pytest.fixture(scope="package")
def bastion(bastions, provider, databases, api):
    version = databases["my"].run("select version()")[0][0]
    targets = {
        **dict.fromkeys(("pg", "bare"), databases["pg"].target()),
        "my": databases["my"].target(server_version=version),
        "api": {"protocol": "http", "url": api.url},
    }
    listen = pg.listener()["listen"] | mysql.listener()["listen"]
    users = {f"eng{number}": ["engineering"] for number in range(40)} | {"rita": ["security"]}
    with bastions() as start:
        server = start({"listen": listen, "targets": targets}, POLICY, provider=provider, users=users)
        server.auditor, server.spare = server.user("rita"), iter(users)
        yield server


@pytest.fixture(scope="package")
def dpo(bastion, provider):
    provider.account("dpo", groups=["privacy"])
    with closing(bastion.person("dpo")) as client:
        yield client


@pytest.fixture(scope="package")
def console(bastion, provider):
    provider.account("auditor", groups=["security"])
    with closing(Visitor(bastion.console)) as visitor:
        visitor.sign_in("auditor").raise_for_status()
        yield visitor


@pytest.fixture
def user(bastion):
    return next(bastion.spare)


@pytest.fixture
def stack():
    with ExitStack() as made:
        yield made


@pytest.fixture
def client(bastion, user, stack):
    return stack.enter_context(closing(bastion.user(user)))


@pytest.fixture
def ways(bastion, client, databases, api, stack, tmp_path):
    connections = {
        "pg": psycopg.connect(pg.by_listener(bastion, "pg", pg.token(client, "pg")), autocommit=True),
        "my": mysql.by_listener(bastion, "my", pg.token(client, "my")).connect(),
    }
    http = httpx.Client(base_url=tunnel_url(client, "api"), trust_env=False, timeout=DEADLINE)
    made = {name: Sql(stack.enter_context(closing(each)), databases[name]) for name, each in connections.items()}
    return made | {"web-1": Host(client, tmp_path), "api": Http(stack.enter_context(http), api)}
