"""asyncssh's settings, toward clients and toward targets. Neither side is offered SHA-1, CBC or compression."""

from collections.abc import Sequence
from typing import Any

import asyncssh
from cachetools import LRUCache

from protocols.ssh.authenticator import REMEMBERED_NAMES, SshAuthenticator

KEY_EXCHANGES = (
    "mlkem768x25519-sha256",
    "curve25519-sha256",
    "curve25519-sha256@libssh.org",
    "diffie-hellman-group16-sha512",
)
# A client's order decides, and OpenSSH puts ChaCha20 first, which relays far slower here than AES-GCM.
CIPHERS = ("aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes256-ctr", "aes128-ctr")
MACS = ("hmac-sha2-256-etm@openssh.com", "hmac-sha2-512-etm@openssh.com")
SIGNATURES = (
    "ssh-ed25519",
    "sk-ssh-ed25519@openssh.com",
    "sk-ecdsa-sha2-nistp256@openssh.com",
    "ecdsa-sha2-nistp256",
    "ecdsa-sha2-nistp384",
    "ecdsa-sha2-nistp521",
    "rsa-sha2-512",
    "rsa-sha2-256",
)

# Targets are not ours to upgrade, so they may also use these.
TARGET_KEY_EXCHANGES = (
    *KEY_EXCHANGES,
    "ecdh-sha2-nistp256",
    "ecdh-sha2-nistp384",
    "diffie-hellman-group14-sha256",
)
TARGET_CIPHERS = (*CIPHERS, "chacha20-poly1305@openssh.com")
TARGET_MACS = (*MACS, "hmac-sha2-256", "hmac-sha2-512")
HOST_KEYS = tuple(name for name in SIGNATURES if not name.startswith("sk-"))
HOST_CERTIFICATES = tuple(f"{name}-cert-v01@openssh.com" for name in HOST_KEYS)

# OpenSSH says that its output was closed (as in `ssh host yes | head`) only to peers whose name starts like its own.
VERSION = "OpenSSH-compatible_Bastion"
# Both sides have these. Nothing comes from this machine's own SSH files or Kerberos.
COMMON: dict[str, Any] = {
    "config": None,
    "gss_host": None,
    "x509_trusted_certs": None,
    "host_based_auth": False,
    "signature_algs": SIGNATURES,
    "compression_algs": ["none"],
    "keepalive_interval": 30,
    "keepalive_count_max": 4,
    "login_timeout": 0,
}
_Built = tuple[Sequence[asyncssh.SSHKeyPair], asyncssh.SSHServerConnectionOptions]


class ServerOptions:
    """A cache of the options for clients' connections, which take milliseconds to build for each host certificate."""

    def __init__(self, authenticator: SshAuthenticator) -> None:
        self._authenticator = authenticator
        self._cache: LRUCache[str | None, _Built] = LRUCache(REMEMBERED_NAMES)

    def get(self, target: str | None) -> asyncssh.SSHServerConnectionOptions:
        keys, built = self._authenticator.host_keys(target), self._cache.get(target)
        if built is None or built[0] is not keys:
            built = self._cache[target] = keys, _build(keys)
        return built[1]


def _build(keys: Sequence[asyncssh.SSHKeyPair]) -> asyncssh.SSHServerConnectionOptions:
    return asyncssh.SSHServerConnectionOptions(
        server_factory=asyncssh.SSHServer,
        server_host_keys=list(keys),
        server_version=VERSION,
        kex_algs=KEY_EXCHANGES,
        encryption_algs=CIPHERS,
        mac_algs=MACS,
        password_auth=False,
        **COMMON,
    )
