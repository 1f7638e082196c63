"""asyncssh's settings for the client's leg. Nothing is read from this machine's own SSH files."""

from collections.abc import Sequence

import asyncssh

from protocols.ssh import algorithms
from protocols.ssh.authenticator import REMEMBERED_NAMES, SshAuthenticator


class ServerOptions:
    """Building them takes milliseconds, so they are kept until the host certificate changes."""

    def __init__(self, authenticator: SshAuthenticator) -> None:
        self._authenticator = authenticator
        self._built: dict[str | None, tuple[Sequence[asyncssh.SSHKeyPair], asyncssh.SSHServerConnectionOptions]] = {}

    def get(self, target: str | None) -> asyncssh.SSHServerConnectionOptions:
        keys = self._authenticator.host_keys(target)
        if target not in self._built or self._built[target][0] is not keys:
            if len(self._built) >= REMEMBERED_NAMES:
                self._built.clear()
            self._built[target] = keys, _build(keys)
        return self._built[target][1]


def _build(keys: Sequence[asyncssh.SSHKeyPair]) -> asyncssh.SSHServerConnectionOptions:
    return asyncssh.SSHServerConnectionOptions(
        config=None,
        server_factory=asyncssh.SSHServer,
        server_host_keys=list(keys),
        server_version=algorithms.VERSION,
        kex_algs=algorithms.KEY_EXCHANGES,
        encryption_algs=algorithms.CIPHERS,
        mac_algs=algorithms.MACS,
        signature_algs=algorithms.SIGNATURES,
        compression_algs=["none"],
        keepalive_interval=algorithms.KEEPALIVE_SECONDS,
        keepalive_count_max=algorithms.KEEPALIVE_MISSES,
        login_timeout=0,
        gss_host=None,
        x509_trusted_certs=None,
        password_auth=False,
        host_based_auth=False,
    )
