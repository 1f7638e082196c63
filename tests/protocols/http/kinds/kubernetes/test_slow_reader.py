"""An API server closes as soon as a command has ended, however far behind the bastion is in reading."""

import asyncio
import socket
import ssl
from contextlib import closing

import uvloop

from protocols.transport.streams import SocketStream
from tests.harness.pki import Pair
from tests.harness.sockets import Server


def test_nothing_is_lost_when_a_tls_peer_closes_ahead_of_its_reader(tmp_path):
    pair, context = Pair(tmp_path, "api"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pair.certificate, pair.key)

    def serve(connection):
        with context.wrap_socket(connection, server_side=True) as secured:
            secured.sendall(bytes(int(secured.recv(16))))

    async def fetch(port, size):
        with closing(await SocketStream.over(socket.create_connection(("127.0.0.1", port)))) as stream:
            await stream.start_tls(ssl.create_default_context(cafile=pair.certificate), "127.0.0.1")
            await stream.write(b"%d" % size)
            received = 0
            while data := await stream.read():
                received += len(data)
                await asyncio.sleep(0.001)
            return received

    sizes = list(range(400_000, 1_200_000, 100_000))
    with closing(Server(serve)) as server:
        assert [uvloop.run(fetch(server.port, size)) for size in sizes] == sizes
