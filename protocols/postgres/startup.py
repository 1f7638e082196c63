"""A client's first packets: TLS, the protocol's version, and its settings."""

import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from protocols.contract import Code, Malformed, Refused, Stream
from protocols.postgres import wire
from protocols.transport.buffered import ReceiveBuffer

# Graphical tools and frameworks start in one of these when they are given no database.
_MAINTENANCE = ("postgres", "template1")
# These programs default to the user's name, so any other is one that the user asked for.
_DELIBERATE = ("psql", "pgcli", "pg_dump", "pg_restore", "pgbench")


@dataclass(frozen=True)
class StartupMessage:
    """A client's user name and database, and the parameters that go on to the target."""

    user: str
    database: str
    parameters: dict[str, str]

    def check_database(self, target: str, database: str) -> list[bytes]:
        """Returns a notice if the client's default names another database. Raises Refused if its user did."""
        asked = self.database
        if asked in ("", database) or asked.lower() == target.lower():
            return []
        fact = f'the target {target} is the database "{database}", and does not lead to "{asked[:63]}"'
        if asked in _MAINTENANCE and (asked == self.user or self.parameters.get("application_name") not in _DELIBERATE):
            return [wire.error("01000", f'{fact}; this session is in "{database}"', "NOTICE")]
        if asked == self.user:
            return []
        raise Refused(Code.NO_DATABASE, f'{fact}; connect to "{database}", or use a target for the other database')

    def settings(self) -> Iterator[tuple[str, str]]:
        """Yields each setting that it asks for, including those inside `options`."""
        words = [
            re.sub(r"\\(.)", r"\1", word) for word in re.findall(r"(?:\\.|\S)+", self.parameters.get("options", ""))
        ]
        yield from ((name.lower(), value) for name, value in self.parameters.items() if name != "options")
        for word in (word for word in words if word != "-c"):
            name, equals, value = word.removeprefix("--").removeprefix("-c").partition("=")
            if not equals or name.startswith("-"):
                raise Refused(Code.SETTING, f"the start-up option {word[:100]!r} is not carried; write -c NAME=VALUE")
            yield name.lower().replace("-", "_"), value


@dataclass(frozen=True)
class CancelRequest:
    """A request, on a connection of its own, to cancel what another connection is running."""

    key: bytes


async def greet(
    client: Stream, source: ReceiveBuffer, secure: Callable[[], Awaitable[None]] | None
) -> StartupMessage | CancelRequest:
    """With `secure`, which starts TLS, a client must ask for it before it may log in."""
    secured = False
    for _ in range(3):
        size = int.from_bytes(await source.exactly(4))
        if not 8 <= size <= wire.MAX_STARTUP:
            raise Malformed("this is not a PostgreSQL start-up packet; direct TLS negotiation is not carried either")
        body = wire.BodyReader(await source.exactly(size - 4), 0)
        code = body.number(4)
        if code == wire.CANCEL_REQUEST:
            return CancelRequest(body.take(size - 8))
        if code == wire.SSL_REQUEST and secure and not secured:
            if source.pending:
                raise Malformed("data came before the TLS handshake")
            await secure()
            secured = True
        elif code in (wire.SSL_REQUEST, wire.GSS_REQUEST):
            await client.write(b"N")
        elif secure and not secured:
            raise Refused(Code.NO_TLS, "a token is taken only over TLS; connect with sslmode=verify-full")
        else:
            return await _negotiate(client, code, body)
    raise Malformed("the client keeps asking for encryption")


async def _negotiate(client: Stream, version: int, body: wire.BodyReader) -> StartupMessage:
    if version >> 16 != 3:
        raise Malformed(f"protocol version {version >> 16}.{version & 0xFFFF} is not carried")
    given = {
        key.decode(errors="replace"): value.decode(errors="surrogateescape") for key, value in body.pairs().items()
    }
    unknown = [name.encode() + b"\0" for name in given if name.startswith("_pq_.")]
    if version != wire.VERSION or unknown:
        await client.write(wire.message(b"v", wire.VERSION.to_bytes(4), len(unknown).to_bytes(4), *unknown))
    if given.get("replication", "0").lower() not in ("0", "false", "off", "no"):
        raise Refused(Code.UNSUPPORTED, "replication connections are not carried")
    if not given.get("user"):
        raise Malformed("the start-up packet names no user")
    ours = ("user", "database", "replication")
    parameters = {name: value for name, value in given.items() if name not in ours and not name.startswith("_pq_.")}
    user, database = (given.get(name, "").encode(errors="replace").decode() for name in ("user", "database"))
    return StartupMessage(user, database, parameters)


async def ask_token(client: Stream, source: ReceiveBuffer) -> str:
    await client.write(wire.message(b"R", (3).to_bytes(4)))
    head = await source.exactly(5)
    size = int.from_bytes(head[1:])
    if head[:1] != b"p" or not 5 <= size <= wire.MAX_PASSWORD:
        raise Malformed(f"expected a token as the password, of at most {wire.MAX_PASSWORD} bytes")
    return (await source.exactly(size - 4)).rstrip(b"\0").decode(errors="replace").strip()
