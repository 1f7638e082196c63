"""Both sides' files, and the rules in `allow`. Nothing is dialled."""

import contextlib
import random
import tomllib

import asyncssh
import click
import pytest

from bastion.cli import connector as command
from bastion.connector import allow, settings, wire
from bastion.loader import load
from protocols.contract import Malformed
from protocols.settings.values import Endpoint
from protocols.ssh.wire import PacketReader
from tests.bastion.connector.support import tcp
from tests.harness.bastion import toml
from tests.harness.connector import Connector

KEY = asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode().strip()
GOOD = {"name": "Office", "bastion": "bastion.example.com", "hosts_ca": KEY, "allow": ["10.0.0.0/8:22"]}


@pytest.mark.parametrize(
    ("rule", "host", "port", "resolved", "allowed"),
    [
        ("10.0.0.0/8:22", "db.internal", 22, "10.1.2.3", True),
        ("10.0.0.0/8:22", "db.internal", 22, "192.0.2.1", False),
        ("10.0.0.0/8:22", "db.internal", 23, "10.1.2.3", False),
        ("10.0.0.0/8:22", "db.internal", 22, "::ffff:10.1.2.3", True),
        ("10.1.2.3:80-90", "10.1.2.3", 90, "10.1.2.3", True),
        ("10.1.2.3:80-90", "10.1.2.3", 91, "10.1.2.3", False),
        ("[fd12::/16]:*", "db", 1, "fd12::1", True),
        ("DB.internal:5432", "db.internal", 5432, "10.1.2.3", True),
        ("db.internal:5432", "x.db.internal", 5432, "10.1.2.3", False),
        ("*.internal:*", "a.b.internal", 1, "10.1.2.3", True),
        ("*.internal:*", "notinternal", 1, "10.1.2.3", False),
        ("*.internal:*", "a.internal", 1, "127.0.0.1", False),
        ("*.internal:*", "a.internal", 1, "::ffff:127.0.0.1", False),
        ("*.internal:*", "a.internal", 1, "fe80::1%eth0", False),
        ("*.internal:*", "a.internal", 1, "0.0.0.0", False),
        ("localhost:22", "localhost", 22, "::1", True),
        ("0.0.0.0/0:*", "a", 1, "192.0.2.1", True),
        ("0.0.0.0/0:*", "a", 1, "127.0.0.1", False),
        ("0.0.0.0/0:*", "a", 1, "169.254.0.1", False),
        ("[::/0]:*", "a", 1, "::ffff:127.0.0.1", False),
        ("[::/0]:*", "a", 1, "::", False),
        ("127.0.0.0/8:*", "a", 1, "127.0.0.9", True),
    ],
)
def test_rules(rule, host, port, resolved, allowed):
    rules, asked = [allow.rule(rule)], Endpoint(host, port)
    assert allow.allows(rules, asked, resolved) == allowed
    assert allow.could_allow(rules, asked) or not allowed


def test_a_name_that_no_rule_could_allow_is_not_looked_up():
    assert not allow.could_allow([allow.rule("db.internal:22"), allow.rule("10.0.0.0/8:80")], Endpoint("other", 22))


def test_any_text_is_a_rule_or_a_clear_error():
    chance, pieces = random.Random(9), ["10", ".", "0", "/", "8", ":", "*", "[", "]", "-", "db", "::", " ", "é", "22"]
    rules = []
    for _ in range(5000):
        with contextlib.suppress(ValueError):
            rules.append(allow.rule("".join(chance.choices(pieces, k=chance.randrange(1, 7))) + ":22"))
    assert len(rules) > 20 and not allow.allows(rules, Endpoint("10.9.8.8", 22), "10.9.8.8")


def test_damaged_messages_are_malformed_or_whole():
    chance, relay_list = random.Random(9), wire.RelayList("a/0", "run", frozenset({"a/0", "b/1"}))
    address = Endpoint("db.internal", 5432)
    for read, data, value in (
        (wire.RelayList.read, relay_list.packed(), relay_list),
        (wire.read_address, wire.pack_address(address), address),
    ):
        assert read(PacketReader(data)) == value
        for at in range(len(data)):
            with pytest.raises(Malformed):
                read(PacketReader(data[:at]))
            with contextlib.suppress(Malformed):
                assert read(PacketReader(data[:at] + chance.randbytes(len(data) - at))) is not None


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"allow": ["10.0.0.0/8"]}, r"allow\[1\]: '10.0.0.0/8' is not a rule"),
        ({"allow": ["10.0.0.1/8:22"]}, "has host bits set"),
        ({"allow": ["*:22"]}, "is not a rule"),
        ({"allow": ["db:90-80"]}, "has no usable port"),
        ({"allow": None}, "allow: is missing"),
        ({"hosts_ca": "nowhere.pub"}, "hosts_ca: is neither a key nor a file"),
        ({"hosts_ca": []}, "hosts_ca: holds no key"),
        ({"bastoin": "x"}, "did you mean 'bastion'"),
        ({"listen": {}, "hostnames": []}, "is a server's file"),
    ],
)
def test_mistakes_in_the_connector_s_file_are_named(tmp_path, change, said):
    (tmp_path / "c.toml").write_text(toml(GOOD | change))
    with pytest.raises(settings.ConnectorConfigError, match=said):
        settings.load(tmp_path / "c.toml")


def test_a_file_of_cas_may_be_named_like_a_key(tmp_path):
    (tmp_path / "ssh-ca.pub").write_text(KEY)
    (tmp_path / "c.toml").write_text(toml(GOOD | {"hosts_ca": "ssh-ca.pub"}))
    assert settings.load(tmp_path / "c.toml").hosts_ca == (asyncssh.import_public_key(KEY),)


def test_the_key_is_made_once_and_kept_private(tmp_path, forks):
    connector = Connector(tmp_path, "x", forks)
    connector.configure(**GOOD, key="keys/new")
    made, again = connector.run("--show-key"), connector.run("--show-key")
    assert "Made the key" in made.stderr and (again.stdout, again.stderr) == (made.stdout, "")
    [listed] = tomllib.loads(made.stdout)["connectors"]["office"]["keys"]
    key = tmp_path / "keys/new"
    assert asyncssh.import_public_key(listed).public_data == asyncssh.read_private_key(key).public_data
    assert key.stat().st_mode & 0o777 == 0o600
    key.chmod(0o644)
    with pytest.raises(settings.ConnectorConfigError, match="open to every account"):
        settings.own_key(key)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"targets": {"db": tcp("db:1", "ofice")}}, "targets.db.via: unknown connector 'ofice'; did you mean 'office'"),
        ({"connectors": None, "targets": {"db": tcp("db:1", "lab")}}, "list its key under [connectors.lab]"),
        ({"connectors": {"a": {"keys": [KEY]}, "b": {"keys": [KEY]}}}, "is also listed under connectors.a"),
        ({"connectors": {"a": {"keys": []}, "A": {"keys": []}}}, "connectors.A: is given twice"),
        ({"connectors": {"a:b": {"keys": []}}}, "is not a usable name"),
        (
            {"identity": {"spare": {"kind": "keys", "accept": [{"user": "ana", "key": KEY, "groups": ["a"]}]}}},
            "is also listed under identity.spare",
        ),
        ({"listen": {"console": "http://127.0.0.1:1"}}, "connectors: needs listen.ssh"),
    ],
)
def test_mistakes_in_the_server_s_file_are_named(tmp_path, change, said):
    good = {"hostnames": ["b"], "listen": {"ssh": "127.0.0.1:1"}, "connectors": {"office": {"keys": [KEY]}}}
    _, problems = load(tmp_path / "bastion.toml", texts=(toml(good | change), toml({})))
    assert said in "\n".join(str(problem) for problem in problems if problem.fatal)


def test_a_key_or_a_file_that_cannot_be_used_is_named(tmp_path):
    (tmp_path / "key").touch(0o600)
    for key, said in (("key", "is not a private key without a passphrase"), ("key/below", "cannot be read or made")):
        (tmp_path / "c.toml").write_text(toml(GOOD | {"key": key}))
        with pytest.raises(click.ClickException, match=said):
            command.run(tmp_path / "c.toml", show_key=True)
