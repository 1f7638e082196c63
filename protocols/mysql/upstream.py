"""Logging in to a MySQL or MariaDB target."""

import asyncio
import hashlib
import itertools
import struct

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from protocols.contract import Code, Malformed, Refused, Upstream
from protocols.database.upstream import LOGIN_SECONDS, NO_TLS, DatabaseCredential, QueryFailed, logging_in
from protocols.mysql import wire
from protocols.sql.catalogue import TextRows
from protocols.transport.streams import SocketStream

_NATIVE, _CLEAR = b"mysql_native_password", b"mysql_clear_password"
_MOST_STEPS = 6


class TargetConnection(wire.PacketStream):
    """A connection to the target that has logged in."""

    may_hang_up = True

    def __init__(self, socket: SocketStream, limit: int) -> None:
        super().__init__(socket, limit)
        self.socket = socket
        self.id = self.status = 0

    async def query(self, sql: str) -> TextRows:
        """Runs one of the bastion's own queries, and returns its rows."""
        return (await self.results(sql))[0]

    async def results(self, sql: str) -> list[TextRows]:
        """Returns the rows of each of these statements. Several need a login with `multi_statements`."""
        await self.command(b"\3" + sql.encode(errors="surrogateescape"))
        results: list[TextRows] = []
        while True:
            payload, rows = await self.read(), []
            if payload[:1] not in (b"\0", b"\xff"):
                count = wire.column_count(payload)
                await self.read_many(count + 1)
                while not (wire.is_eof(payload := await self.read()) or wire.is_error(payload)):
                    cells = wire.text_row(count, payload)
                    rows.append([None if cell is None else cell.decode(errors="replace") for cell in cells])
            if wire.is_error(payload):
                error = wire.ErrorPacket.read(payload)
                raise QueryFailed(str(error.code), error.text)
            results.append(rows)
            if not wire.OkPacket.read(payload).status & wire.MORE_RESULTS:
                return results

    async def run(self, sql: str) -> wire.OkPacket | wire.ErrorPacket:
        """Runs one of the bastion's own statements that has no rows."""
        await self.command(b"\3" + sql.encode())
        payload = await self.read()
        return wire.ErrorPacket.read(payload) if wire.is_error(payload) else wire.OkPacket.read(payload)

    def close(self) -> None:
        self.socket.close()


async def log_in(
    upstream: Upstream,
    chosen: int = 0,
    collation: int = wire.UTF8MB4,
    database: str = "",
    *,
    multi_statements: bool = False,
) -> TargetConnection:
    """`multi_statements` is only for a connection on which no user's statement runs."""
    async with logging_in(upstream, ValueError) as (stream, credential):
        server = TargetConnection(stream, credential.max_message)
        offered, nonce, plugin = _greeting(server, await _next(server))
        flags = wire.BASIC | wire.WITH_DATABASE | wire.ATTRIBUTES | chosen & wire.CHOSEN
        flags |= (wire.MULTI_STATEMENTS | wire.MULTI_RESULTS) * multi_statements
        # To MariaDB, LONG_PASSWORD says that none of its extensions is wanted.
        flags = flags & offered | wire.LONG_PASSWORD | (wire.TLS if credential.tls else 0)
        head = struct.pack("<IIB23x", flags, 1 << 30, collation)
        if credential.tls:
            if not offered & wire.TLS:
                raise Refused(Code.TLS, NO_TLS)
            await server.flush(head)
            await server.socket.start_tls(credential.tls, upstream.host)
        plugin = plugin if plugin == wire.SHA2 else _NATIVE
        attributes = wire.counted(wire.counted(b"program_name") + wire.counted(credential.label.encode()))
        names = upstream.login.encode(), (database or credential.database).encode()
        proof = wire.counted(_proof(plugin, nonce, credential))
        login = b"%b%b\0%b%b\0%b\0" % (head, names[0], proof, names[1], plugin)
        await server.flush(login + attributes * bool(flags & wire.ATTRIBUTES))
        await _authenticate(server, plugin, nonce, credential)
        return server


async def _next(server: TargetConnection) -> bytes:
    if wire.is_error(payload := await server.read()):
        raise Refused(Code.LOGIN_REFUSED, f"it refused the bastion's login: {wire.ErrorPacket.read(payload).text}")
    return payload


def _greeting(server: TargetConnection, payload: bytes) -> tuple[int, bytes, bytes]:
    body = wire.BodyReader(payload)
    if body.number(1) != 10:
        raise Malformed("it does not speak MySQL")
    body.string()
    server.id, start = body.number(4), body.take(9)[:8]
    low, _, _, high, size = struct.unpack("<HBHHB10x", body.take(18))
    offered = low | high << 16
    if not offered & wire.PLUGIN_AUTH:
        raise Malformed("it is older than MySQL 5.5")
    return offered, (start + body.take(max(size - 8, 13)))[:20], body.string()


async def _authenticate(server: TargetConnection, plugin: bytes, nonce: bytes, credential: DatabaseCredential) -> None:
    password = credential.password.encode() + b"\0"
    for _ in range(_MOST_STEPS):
        payload = await _next(server)
        if payload[:1] == b"\0":
            server.status = wire.OkPacket.read(payload).status
            return
        if payload[:1] == b"\xfe":
            body = wire.BodyReader(payload, 1)
            plugin, nonce = body.string(), body.rest()[:20]
            await server.flush(_proof(plugin, nonce, credential))
        elif plugin != wire.SHA2 or payload[:1] != b"\1":
            raise Malformed("it answered the login out of turn")
        elif payload == b"\1\4":
            # The server has not cached the password, and asks for it. Without TLS, its RSA key is needed first.
            await server.flush(password if credential.tls else b"\2")
        elif payload != b"\1\3":
            key = serialization.load_pem_public_key(payload[1:])
            if not isinstance(key, rsa.RSAPublicKey):
                raise Malformed("its public key is not RSA")
            await server.flush(
                key.encrypt(_xor(password, nonce), padding.OAEP(padding.MGF1(hashes.SHA1()), hashes.SHA1(), None))
            )
    raise Malformed("the login has too many steps")


def _proof(plugin: bytes, nonce: bytes, credential: DatabaseCredential) -> bytes:
    password = credential.password.encode()
    if plugin == _NATIVE:
        once = hashlib.sha1(password).digest()
        return _xor(once, hashlib.sha1(nonce + hashlib.sha1(once).digest()).digest())
    if plugin == wire.SHA2:
        once = hashlib.sha256(password).digest()
        return _xor(once, hashlib.sha256(hashlib.sha256(once).digest() + nonce).digest())
    if plugin == _CLEAR:
        return credential.clear_password() + b"\0"
    raise Refused(Code.LOGIN_REFUSED, f"it asks for {plugin[:64].decode(errors='replace')!r}")


def _xor(data: bytes, key: bytes) -> bytes:
    return bytes(one ^ other for one, other in zip(data, itertools.cycle(key), strict=False))


async def kill(upstream: Upstream, thread: int, *, only_query: bool) -> None:
    server = await log_in(upstream)
    try:
        await asyncio.wait_for(server.query(f"KILL {'QUERY' if only_query else 'CONNECTION'} {thread}"), LOGIN_SECONDS)
        await server.command(b"\1")
    finally:
        server.close()
