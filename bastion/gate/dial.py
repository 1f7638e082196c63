"""Reaching a target. The address and the credential come from bastion.toml, never from a client."""

import asyncio
import functools
import socket
import ssl
from pathlib import Path

import asyncssh

from bastion.config.http_targets import HttpTarget
from bastion.config.secret import Secrets
from bastion.config.targets import DatabaseTarget, HostKeys, SshTarget, Target
from bastion.connector import sockets
from bastion.connector.reverse_tunnel import ReverseTunnelServer, TargetUnreachable
from bastion.identity.authorities import Authorities
from bastion.identity.model import Identity
from protocols.contract import Code, Refused, Upstream
from protocols.database.upstream import DatabaseCredential
from protocols.http import upstream as http
from protocols.settings.secret import SecretError, is_private_key
from protocols.ssh.upstream import SshCredential


class Dialler:
    def __init__(self, authorities: Authorities, secrets: Secrets, tunnels: ReverseTunnelServer | None = None) -> None:
        self.tunnels = tunnels
        self._authorities = authorities
        self._secrets = secrets
        self._tls = functools.lru_cache(64)(_tls)

    async def dial(
        self, name: str, target: Target, login: str, label: str, backdate: float, who: Identity | None = None
    ) -> Upstream:
        """`label` tells the target's own log who this is."""
        credential: object = None
        try:
            if isinstance(target, SshTarget):
                credential = await self._for_ssh(target, login, label, backdate)
            elif isinstance(target, DatabaseTarget):
                credential = await self._for_database(target, login, label)
            elif isinstance(target, HttpTarget):
                credential = await self._for_http(target, who)
        except (SecretError, asyncssh.KeyImportError, OSError) as error:
            raise Refused(
                Code.SECRET, f"the bastion's secret for {login + ' on ' if login else ''}{name} is unusable: {error}"
            ) from None
        try:
            connection = await self._connect(target)
        except TargetUnreachable as error:
            raise Refused(Code.UNREACHABLE, f"{name} cannot be reached: {error}") from None
        # An enrolled host's certificate holds its name, never its address.
        host = getattr(target, "principal", target.address.host)
        return Upstream(connection, host, target.address.port, login, credential)

    async def _connect(self, target: Target) -> socket.socket:
        """Behind a connector, the same name or address may be another machine than it is from here."""
        if target.via:
            if not (self.tunnels and self.tunnels.listening):
                raise TargetUnreachable(
                    f"it is behind the connector {target.via}, which only the running server can use"
                )
            return await self.tunnels.connect(target.via, target.address)
        try:
            async with asyncio.timeout(sockets.CONNECT_SECONDS):
                return await sockets.connect(await sockets.resolve(target.address))
        except OSError as error:
            raise TargetUnreachable(sockets.cause(error)) from None

    async def _for_http(self, target: HttpTarget, who: Identity | None) -> http.HttpCredential:
        headers = [(name, (await self._secrets.get(secret)).strip()) for name, secret in target.headers.items()]
        if not all(value.isprintable() and value.isascii() for _, value in headers):
            raise SecretError("a header must be one line of ASCII")
        tls = None
        if target.url.lower().startswith("https:"):
            files = (target.ca_file, target.cert_file, target.key_file)
            changed = max((file.stat().st_mtime_ns for file in files if file), default=0)
            tls = await asyncio.to_thread(self._tls, target.tls == "verify-full", target.ca_file, changed, *files[1:])
        return http.HttpCredential(tls, who.user if who else "", who.groups if who else (), tuple(headers))

    async def _for_database(self, target: DatabaseTarget, login: str, label: str) -> DatabaseCredential:
        if login not in target.logins:
            raise SecretError("the target's `logins` has no password for it")
        tls, password = None, await self._secrets.get(target.logins[login])
        if target.tls != "disable":
            changed = target.ca_file.stat().st_mtime_ns if target.ca_file else 0
            tls = await asyncio.to_thread(self._tls, target.tls == "verify-full", target.ca_file, changed)
        return DatabaseCredential(target.database, tls, target.max_message or 0, label, password)

    async def _for_ssh(self, target: SshTarget, login: str, label: str, backdate: float) -> SshCredential:
        authorities = self._authorities
        trust = target.host_key or HostKeys(
            authorities=tuple(key.convert_to_public() for key in authorities.trusted("fleet"))
        )
        keys, password = [], None
        if login not in target.logins:
            # During a rotation the other key is offered second, so that a host which knows only one lets us in.
            signers = sorted(authorities.trusted("targets"), key=lambda key: key != authorities.ssh("targets"))
            keys = [authorities.for_target(signer, label, login, backdate) for signer in signers]
        elif is_private_key(secret := await self._secrets.get(target.logins[login])):
            keys = list(asyncssh.load_keypairs([await asyncio.to_thread(asyncssh.import_private_key, secret)]))
        else:
            password = secret
        return SshCredential(trust.keys, trust.authorities, trust.revoked, keys, password)


def _tls(
    verify: bool, ca_file: Path | None, changed: int, cert_file: Path | None = None, key_file: Path | None = None
) -> ssl.SSLContext:
    """`changed` is there to be part of a cache's key."""
    context = ssl.create_default_context(cafile=ca_file)
    if cert_file:
        context.load_cert_chain(cert_file, key_file, password="")
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
