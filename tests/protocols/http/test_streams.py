"""A socket by itself: on its way to TLS, and at its end."""

import asyncio
import socket
import ssl
import threading
from contextlib import closing

import pytest
import uvloop

from protocols.transport.streams import SocketStream
from tests.harness.pki import Pair
from tests.harness.sockets import Server
from tests.harness.waiting import DEADLINE
from tests.harness.web import reset


def test_what_came_before_the_handshake_does_not_pass_for_encrypted():
    async def secure(near):
        stream = await SocketStream.over(near)
        try:
            while stream.quiet:
                await asyncio.sleep(0)
            await stream.start_tls(ssl.create_default_context(), "localhost")
        finally:
            stream.close()

    near, far = socket.socketpair()
    with far, pytest.raises(ConnectionAbortedError, match="before the TLS handshake"):
        far.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        asyncio.run(asyncio.wait_for(secure(near), DEADLINE))


@pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls"])
@pytest.mark.parametrize("resets", [False, True], ids=["close", "reset"])
def test_a_reset_that_arrives_together_with_the_last_data_is_seen(tmp_path, secure, resets):
    pair, context, ended = Pair(tmp_path, "api"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), threading.Event()
    context.load_cert_chain(pair.certificate, pair.key)

    def serve(connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = context.wrap_socket(connection, server_side=True) if secure else connection
        connection.sendall(connection.recv(16))
        reset(connection) if resets else connection.close()
        ended.set()

    async def fetch(port):
        with closing(await SocketStream.over(socket.create_connection(("127.0.0.1", port)))) as stream:
            if secure:
                await stream.start_tls(ssl.create_default_context(cafile=pair.certificate), "127.0.0.1", watched=True)
            await stream.write(b"half")
            await asyncio.sleep(0)
            # The loop stands still until both the data and the end have come.
            assert ended.wait(DEADLINE)
            return await stream.read(), await stream.read(), stream.cut

    with closing(Server(serve)) as server:
        assert uvloop.run(fetch(server.port)) == (b"half", b"", resets)
