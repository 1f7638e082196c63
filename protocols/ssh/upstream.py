"""Logging in to an SSH target, with its host key verified."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import asyncssh

from protocols.contract import Code, Refused, Upstream
from protocols.ssh import options
from protocols.ssh.internals import ClientConnection

LOGIN_SECONDS = 10


@dataclass(frozen=True)
class SshCredential:
    """The keys by which we recognise a target, and the keys or password with which we log in to it."""

    host_keys: Sequence[asyncssh.SSHKey]
    host_authorities: Sequence[asyncssh.SSHKey]
    revoked_keys: Sequence[asyncssh.SSHKey]
    keys: Sequence[asyncssh.SSHKeyPair] = field(repr=False)
    password: str | None = field(repr=False)


async def log_in(upstream: Upstream, target: str) -> ClientConnection:
    """Takes over the socket. Raises Refused, which the caller must log."""
    credential = upstream.credential
    assert isinstance(credential, SshCredential)
    try:
        connection = ClientConnection(_options(upstream, credential))
        await asyncio.get_running_loop().create_connection(lambda: connection, sock=upstream.socket)
    except BaseException:
        upstream.socket.close()
        raise
    try:
        await asyncio.wait_for(connection.logged_in, LOGIN_SECONDS)
    except BaseException as error:
        connection.abort()
        if not isinstance(error, asyncssh.Error | OSError | ValueError):
            raise
        raise Refused(*_diagnose(error, connection.greeted, target, upstream.login)) from None
    return connection


def _diagnose(error: Exception, greeted: bool, target: str, login: str) -> tuple[Code, str]:
    if isinstance(error, asyncssh.HostKeyNotVerifiable) or "host key" in str(error):
        return Code.HOST_KEY, (
            f"the host key of {target} is not the one on file ({error}). "
            "If the host was rebuilt, an administrator must update its host_key"
        )
    if isinstance(error, asyncssh.PermissionDenied):
        return Code.LOGIN_REFUSED, (
            f"{target} refused the bastion's login as {login}. "
            "Check that the account exists there, that the host accepts the bastion's certificate or secret, "
            f"and that its clock is right (the bastion's says {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC)"
        )
    if not greeted:
        return Code.NO_BANNER, f"{target} accepted the connection but sent no SSH banner"
    cause = f"no answer within {LOGIN_SECONDS} seconds" if isinstance(error, TimeoutError) else error
    return Code.HANDSHAKE, f"the SSH handshake with {target} failed: {cause}"


def _host_key_algorithms(credential: SshCredential) -> list[str]:
    """Those that we can verify come first. The rest follow, or a host with another kind of key would just hang up."""
    known = {name.decode() for key in credential.host_keys for name in key.sig_algorithms}
    if credential.host_authorities:
        known.update(options.HOST_CERTIFICATES)
    return sorted((*options.HOST_CERTIFICATES, *options.HOST_KEYS), key=lambda name: name not in known)


def _options(upstream: Upstream, credential: SshCredential) -> asyncssh.SSHClientConnectionOptions:
    return asyncssh.SSHClientConnectionOptions(
        host=upstream.host,
        port=upstream.port,
        username=upstream.login,
        known_hosts=(list(credential.host_keys), list(credential.host_authorities), list(credential.revoked_keys)),
        client_keys=list(credential.keys) or None,
        password=credential.password,
        agent_path=None,
        x509_trusted_cert_paths=[],
        client_version=options.VERSION,
        kex_algs=options.TARGET_KEY_EXCHANGES,
        encryption_algs=options.TARGET_CIPHERS,
        mac_algs=options.TARGET_MACS,
        server_host_key_algs=_host_key_algorithms(credential),
        **options.COMMON,
    )
