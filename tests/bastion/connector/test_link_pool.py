"""A connector finds every relay: workers on one machine, and nodes behind a balancer."""

import secrets
from contextlib import closing

import pytest

from tests.bastion.connector.support import CPF, ask, echoes, policy, talking, tcp
from tests.harness import mysql
from tests.harness.balancer import SOURCE, Balancer
from tests.harness.connector import Connector
from tests.harness.daemon import free_port
from tests.harness.waiting import DEADLINE, until

pytestmark = pytest.mark.slow


@pytest.fixture
def connector(tmp_path, forks):
    with closing(Connector(tmp_path, "office", forks)) as made:
        yield made


@pytest.fixture
def start_node(start_bastion, connector, servers):
    def start(more=None, **config):
        targets = {"echo": tcp(servers["echo"].address, "office")} | (more or {})
        listed = {"office": {"keys": [connector.public_key]}}
        return start_bastion({"targets": targets, "connectors": listed} | config, policy(targets))

    return start


def holds(connector, links):
    until(lambda: connector.links == links, lambda: f"{links} links:\n{connector.log}")


def always_reaches(client, *options, times=12):
    assert [ask(client, "echo", b"hello", *options).stdout for _ in range(times)] == [b"hello"] * times


def test_workers_come_and_go(start_node, connector):
    bastion = start_node(workers=2, limits={"drain": "1h"})
    ana = bastion.user("ana")
    connector.aim(bastion).start(links=2)
    always_reaches(ana)

    next(child for child in bastion.process.children() if "worker" in child.cmdline()).kill()
    connector.says("link up", 3)
    always_reaches(ana)

    stream = talking(ana, "echo")
    bastion.process.terminate()
    holds(connector, 1)
    assert echoes(stream)
    stream.stdin.close()
    assert bastion.daemon.process.wait(DEADLINE) == 0
    assert bastion.events("connector.down", reason="the bastion was stopped")
    # Doubles are hung up on before they count.
    assert sorted(event["relay"][-1] for event in bastion.events("connector.up")) == ["0", "1", "1"]

    bastion.start()
    holds(connector, 2)
    always_reaches(ana)


@pytest.fixture
def nodes(start_node, postgres):
    storage = {"database": postgres.database().dsn(), "key": secrets.token_hex(32)}
    shared = {"storage": storage, "proxy_from": [f"{SOURCE}/32"]}
    return {"a": start_node(workers=2, **shared), "b": start_node(**shared)}


def test_nodes_behind_a_balancer(nodes, connector, tmp_path):
    a, b = nodes.values()
    front, ana = free_port(), a.user("ana")
    ports = {name: node.port for name, node in nodes.items()}
    checks = {name: int(node.console.rpartition(":")[2]) for name, node in nodes.items()}
    with closing(Balancer(tmp_path, {front: ports}, checks)) as balancer:
        until(lambda: balancer.up() == {"a", "b"})
        balancer.steer(front, "a")
        connector.aim(a).configure(bastion=f"127.0.0.1:{front}")
        connector.start(links=2).says("no dial has reached the relays")
        balancer.steer(front)
        holds(connector, 3)
        always_reaches(ana, "-p", front)

        b.kill()
        holds(connector, 2)
        until(lambda: balancer.up() == {"a"})
        always_reaches(ana, "-p", front, times=4)
        b.start()
        holds(connector, 3)
        always_reaches(ana, "-p", b.port, times=1)


def test_nodes_by_their_own_addresses_one_of_which_is_dead(nodes, connector):
    a, b = nodes.values()
    addresses = [f"localhost:{port}" for port in (free_port(), a.port, b.port)]
    connector.aim(a).configure(bastion=addresses, hostname="127.0.0.1")
    connector.start(links=3)
    ana = a.user("ana")
    for node in (a, b):
        always_reaches(ana, "-p", node.port, times=4)


def test_mysql(start_node, connector, mariadb):
    shop = mariadb.database(f"create table customers (cpf text); insert into customers values ('{CPF}')")
    bastion = start_node({"shop": shop.target(via="office")})
    connector.aim(bastion).start()
    with closing(mysql.by_forward(bastion.user("ana"), "shop").connect()) as connection, connection.cursor() as cursor:
        cursor.execute("select cpf from customers")
        assert cursor.fetchall() == (("*" * len(CPF),),)
    assert f"connected to {shop.server.address}" in connector.log
