"""One attempt to hand bytes to a syslog receiver over TLS, and to learn that it has read them.

Syslog has no acknowledgement, so the end of the connection stands for one. The receiver's TCP must take every byte,
the receiver must keep the connection open until we close it, and it must then close without a reset, which is what
TCP sends when a program leaves bytes unread. asyncio's TLS streams do not tell these endings apart.
"""

import asyncio
import contextlib
import fcntl
import socket
import ssl
import sys
import termios

from bastion.notify.failure import Undelivered
from protocols.settings.values import Endpoint

# A receiver may check our certificate only after the handshake, and drop what it reads while it hangs up.
QUIET_SECONDS = 0.1
_PIECE = 64 * 1024


async def send_over_tls(address: Endpoint, context: ssl.SSLContext, data: bytes) -> None:
    """Raises OSError or Undelivered unless the receiver has read it all. The caller limits the time."""
    loop = asyncio.get_running_loop()
    with await _connect(address) as connection:
        stream, began = _TlsStream(connection, context, address.host), loop.time()
        await stream.handshake()
        quiet = min(QUIET_SECONDS + loop.time() - began, 2)
        for start in range(0, len(data), _PIECE):
            await stream.send(data[start : start + _PIECE])
        while _unacknowledged(connection):
            await stream.check_open()
        end = loop.time() + quiet
        while loop.time() < end:
            await stream.check_open()
        await stream.close()


async def _connect(address: Endpoint) -> socket.socket:
    loop = asyncio.get_running_loop()
    found = await loop.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    for family, kind, protocol, _, where in found:
        with contextlib.ExitStack() as stack:
            try:
                connection = stack.enter_context(socket.socket(family, kind, protocol))
                connection.setblocking(False)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                # An address that is silent must leave time for the next.
                async with asyncio.timeout(5 if len(found) > 1 else None):
                    await loop.sock_connect(connection, where)
            except OSError as error:
                failure = error
            else:
                stack.pop_all()
                return connection
    raise failure


def _unacknowledged(connection: socket.socket) -> int:
    """Bytes that the other end's TCP has yet to take. Only Linux tells."""
    try:
        return int.from_bytes(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    except OSError:
        return 0


class _TlsStream:
    def __init__(self, connection: socket.socket, context: ssl.SSLContext, host: str) -> None:
        self._connection = connection
        self._loop = asyncio.get_running_loop()
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)

    async def handshake(self) -> None:
        while True:
            try:
                self._tls.do_handshake()
                return await self._flush()
            except ssl.SSLWantReadError:
                await self._flush()
                if not await self._receive():
                    raise Undelivered("it closed the connection during the TLS handshake") from None
            except ssl.SSLError:
                # The alert tells the receiver's log why.
                with contextlib.suppress(OSError):
                    await self._flush()
                raise

    async def send(self, data: bytes) -> None:
        self._tls.write(data)
        await self._flush()
        await asyncio.sleep(0)

    async def check_open(self) -> None:
        """Waits a moment, and raises if the receiver has hung up by then."""
        await asyncio.sleep(0.02)
        with contextlib.suppress(BlockingIOError):
            while data := self._connection.recv(_PIECE):
                self._incoming.write(data)
                if self._read_close_notify():
                    break
                await asyncio.sleep(0)
            raise Undelivered("it hung up first, so it may not have read everything; does it accept this client?")

    async def close(self) -> None:
        with contextlib.suppress(ssl.SSLWantReadError):
            self._tls.unwrap()
        await self._flush()
        self._connection.shutdown(socket.SHUT_WR)
        # Not every receiver answers with TLS's close_notify, and one that does may still reset after it.
        while await self._receive():
            self._read_close_notify()
            await asyncio.sleep(0)

    def _read_close_notify(self) -> bool:
        """Whether the receiver has closed TLS. Raises on an alert, and drops anything else that it sends."""
        try:
            while self._tls.read(_PIECE):
                pass
        except ssl.SSLWantReadError:
            return False
        except ssl.SSLZeroReturnError:
            pass
        self._incoming.read()
        return True

    async def _receive(self) -> bool:
        return bool(self._incoming.write(await self._loop.sock_recv(self._connection, _PIECE)))

    async def _flush(self) -> None:
        await self._loop.sock_sendall(self._connection, self._outgoing.read())
