"""Which keys and certificates the SSH listener believes."""

import socket
from contextlib import closing

import paramiko
import pytest

from tests.bastion.identity.support import POLICY, described
from tests.harness.client import make_key
from tests.harness.sign_in import account
from tests.harness.waiting import until


def sign(client, authority, *options):
    done = client.run("ssh-keygen", "-q", "-s", authority, "-I", "ana", "-n", "ana", *options, f"{client.key}.pub")
    assert done.returncode == 0, done.stderr


def refusal(client):
    done = client.ssh("bastion", "whoami")
    assert (done.returncode, done.stdout) == (255, b"")
    return done.stderr.decode()


def test_an_expired_certificate_is_explained_with_both_times(site, ana):
    with site.clock.shifted(3601):
        said = refusal(ana)
    assert "your certificate expired at 20" in said and "the bastion's clock says 20" in said
    until(lambda: [event for event in site.events("refusal", code="expired") if event["reason"] in said])


def test_backdating_covers_a_slow_clock_and_does_not_move_expiry(site, ana):
    with site.clock.shifted(-180):
        assert ana.ssh("bastion", "whoami").returncode == 0
    with site.clock.shifted(3400):
        assert ana.ssh("bastion", "whoami").returncode == 0
    with site.clock.shifted(-3600):
        assert "clock says" in refusal(ana)


def test_a_host_with_a_slow_clock(site, provider):
    client = site.person(account(provider))
    with site.clock.shifted(180):
        assert client.ssh("deploy+web-1@bastion", "echo in").stdout == b"in\n"
    with site.clock.shifted(3600):
        done = client.ssh("deploy+web-1@bastion", "echo in")
    assert done.stdout == b"" and b"clock" in done.stderr


@pytest.mark.parametrize("authority", ["stranger", "targets", "hosts", "fleet"])
def test_only_the_users_ca_signs_people_in(site, ana, authority):
    serial = described(ana).split("Serial: ")[1].split()[0]
    if authority == "stranger":
        make_key(path := ana.home / "stranger")
    else:
        site.auditor.verb("ca", "show", authority)
        path = site.state / "keys" / authority
    sign(ana, path, "-z", serial)
    assert "this bastion did not issue" in refusal(ana)
    site.event(
        "refusal", code="foreign", reason="a certificate was offered that this bastion did not issue for signing in"
    )


def test_a_serial_counts_only_with_the_key_that_it_was_issued_for(site, ana):
    other = site.client()
    sign(other, site.state / "keys" / "users", "-z", described(ana).split("Serial: ")[1].split()[0])
    assert "no record of your certificate" in refusal(other)


def test_a_users_certificate_opens_no_host_directly(site, provider, sshd):
    client = site.person(account(provider, email="deploy"))
    assert client.ssh("deploy+web-1@bastion", "true").returncode == 0
    client.known_hosts.write_text(sshd.known_hosts)
    done = client.ssh("-p", sshd.port, "deploy@127.0.0.1", "true")
    assert done.returncode == 255 and b"Permission denied" in done.stderr


def test_an_offered_certificate_that_never_signed_gives_no_identity(site, provider, whoami):
    rita, subject, client = site.auditor, account(provider), site.client()
    # With the public halves alone, ssh offers the certificate, is told to go on, and cannot sign.
    (client.home / "borrowed.pub").write_text(rita.certificate.read_text())
    done = site.sign_in(client, subject, "-v", "-i", "borrowed.pub", "bastion", "whoami")
    assert b"Server accepts key" in done.stderr
    assert subject.encode() in done.stdout and b"rita" not in done.stdout


def test_a_certificate_signed_for_by_another_key_gives_no_identity(site, ana):
    key = paramiko.Ed25519Key.from_private_key_file(str(ana.key))
    key.load_certificate(str(site.auditor.certificate))
    with closing(paramiko.Transport(socket.create_connection(("127.0.0.1", site.port)))) as transport:
        transport.start_client(timeout=60)
        with pytest.raises(paramiko.AuthenticationException):
            transport.auth_publickey("rita", key)


def test_twenty_keys_may_be_offered_and_no_more(site, ana):
    options = []
    for number in range(20):
        make_key(ana.home / f"k{number}")
        options += ["-i", f"k{number}"]
    agent = ana.agent()
    ana.run("ssh-add", *options[1::2], env=agent)
    # The agent's keys are offered in order, and the certificate is added last.
    ana.run("ssh-add", ana.key, env=agent)
    ana.run("ssh-add", "-d", "-k", ana.key, env=agent)
    ana.config.write_text(ana.config.read_text().replace(f"IdentityFile {ana.key}", "IdentityFile none"))
    command = ["-v", "-o", "IdentitiesOnly=no", "bastion", "whoami"]
    assert b"more than 20 keys were offered" in ana.ssh(*command, env=agent).stderr
    ana.run("ssh-add", "-d", "k0", env=agent)
    done = ana.ssh(*command, env=agent)
    assert done.returncode == 0 and done.stderr.count(b"Offering public key") == 20


def test_a_listed_key_alerts_at_each_login_and_stops_on_reload(start_bastion, whoami):
    bastion = start_bastion(policy=POLICY)
    bastion.auditor, job, client, stranger = (
        bastion.user("rita"),
        bastion.user("ana"),
        bastion.client(),
        bastion.client(),
    )
    accept = [{"key": client.public_key, "user": "on-call", "groups": ["engineering"]}]
    bastion.reload({"identity": {"emergency": {"kind": "keys", "accept": accept}}})
    (stranger.home / "borrowed.pub").write_text(client.public_key)
    assert stranger.ssh("-i", "borrowed.pub", "bastion", "whoami").returncode == 255
    assert whoami(client)["user"] == "on-call"
    assert client.ssh("bastion", f"login --key {stranger.public_key}").stdout == b""
    session = client.start("ssh", "deploy+web-1@bastion", "echo in; cat")
    assert session.stdout.readline() == b"in\n"
    bastion.event("session.start", user="on-call")
    assert len(bastion.events("alert", user="on-call")) == len(bastion.events("login", user="on-call")) == 3

    bastion.reload({"identity": {"emergency": None, "jobs": bastion.issuer.identity({"rita": ["security"]})}})
    assert session.wait(60) != 0 and b"has changed or gone" in session.stderr.read()
    assert "Permission denied" in refusal(client)
    assert "has changed or gone" in refusal(job)
