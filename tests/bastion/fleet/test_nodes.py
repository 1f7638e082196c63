"""Enrolled hosts on two nodes that share PostgreSQL, and behind a connector."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.bastion.fleet.support import POLICY, Host, Key, comes_up, entry, listed
from tests.harness.connector import Connector
from tests.harness.console import Visitor
from tests.harness.rotation import PEOPLE
from tests.harness.waiting import DEADLINE, until

pytestmark = pytest.mark.slow
OTHER = "o" * 32


@pytest.fixture(scope="module")
def nodes(start_module_bastion, postgres):
    storage = {"database": postgres.database().dsn(), "key": secrets.token_hex(32)}
    config = {"storage": storage, "fleet": {"apps": entry(), "others": entry(token=OTHER)}}
    both = [start_module_bastion(config, POLICY, users=PEOPLE) for _ in range(2)]
    for node in both:
        node.auditor = node.user("adam")
    return both


def test_a_host_that_enrols_at_one_node_is_a_target_of_the_other(nodes, start_sshd, tmp_path):
    first, second = nodes
    host, ana = Host(start_sshd, tmp_path), second.user("ana")
    for node in nodes:
        node.reload({"fleet": {name: {"ports": [22, host.sshd.port]} for name in ("apps", "others")}})

    def session():
        comes_up(ana, "app-1")
        process = ana.start("ssh", "deploy+app-1@bastion", "echo in; cat")
        assert process.stdout.readline() == b"in\n"
        return process

    assert host.enroll(first.console, "app-1", "--install").returncode == 0
    opened = session()
    assert host.enroll(first.console, "app-1", "--install", "--label", "zone=a", token=OTHER).returncode == 0
    assert opened.wait(DEADLINE) and b"app-1 is now another host" in opened.stderr.read()
    opened = session()
    first.auditor.verb("hosts", "remove", "app-1")
    assert opened.wait(DEADLINE) and b"app-1 is no longer a target" in opened.stderr.read()


def test_of_hosts_that_race_for_a_name_one_wins_and_it_expires_once(nodes, tmp_path):
    for node in nodes:
        node.reload({"fleet": {"apps": {"lifetime": "10s"}}})
    keys = [Key(nodes[number % 2], tmp_path / f"key{number}") for number in range(8)]
    with ThreadPoolExecutor(8) as threads:
        assert sorted(threads.map(lambda key: key.enrol("app-2").status_code, keys)) == [200] + [409] * 7
    until(lambda: "app-2" not in listed(nodes[0].auditor), "its expiry")
    nodes[0].event("host.expire", target="app-2")
    assert keys[0].enrol("app-2").status_code == 200
    until(lambda: len(nodes[1].events("host.enroll", target="app-2")) == 2, "the second enrolment")
    assert len(nodes[1].events("host.expire", target="app-2")) == 1


def test_a_host_behind_a_connector_is_reached_and_shown(start_bastion, start_sshd, provider, forks, tmp_path):
    host = Host(start_sshd, tmp_path)
    with closing(Connector(tmp_path / "connector", "office", forks)) as connector:
        fleet = {"apps": entry(via="office", ports=[host.sshd.port])}
        config = {"connectors": {"office": {"keys": [connector.public_key]}}, "fleet": fleet}
        bastion = start_bastion(config, POLICY, users=PEOPLE, provider=provider)
        ana = bastion.user("ana")
        assert "must give its `address`" in host.enroll(bastion.console, "app-3", "--install").stderr
        assert host.enroll(bastion.console, "app-3", "--install", "--address", "127.0.0.1").returncode == 0
        assert b"connector" in ana.ssh("deploy+app-3@bastion", "true").stderr
        connector.aim(bastion).start()
        comes_up(ana, "app-3")
    provider.account("fleet-watcher", groups=["engineering"])
    with closing(Visitor(bastion.console)) as visitor:
        visitor.sign_in("fleet-watcher").raise_for_status()
        assert "deploy+app-3@" in visitor.get("/targets").text
