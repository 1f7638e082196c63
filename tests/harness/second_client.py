"""paramiko, an SSH implementation that shares no code with OpenSSH or with the bastion."""

import socket
from contextlib import ExitStack, contextmanager

import paramiko

from tests.harness.waiting import DEADLINE


@contextmanager
def connect(route, port, **options):
    """A transport that has logged in by this route. `port` is that of the first server on it."""
    key = paramiko.Ed25519Key.from_private_key_file(str(route.client.key))
    if route.client.certificate.exists():
        key.load_certificate(str(route.client.certificate))
    user, host = route.destination.split("@")
    with ExitStack() as stack:

        def start(line):
            transport = stack.enter_context(paramiko.Transport(line, **options))
            transport.start_client(timeout=DEADLINE)
            return transport

        transport = start(socket.create_connection(("127.0.0.1", port)))
        transport.auth_publickey("anyone" if route.name == "jump" else user, key)
        if route.name == "jump":
            transport = start(transport.open_channel("direct-tcpip", (host, 22), ("127.0.0.1", 0)))
            transport.auth_publickey(user, key)
        yield transport


def session(transport):
    channel = transport.open_session(timeout=DEADLINE)
    channel.settimeout(DEADLINE)
    return channel


def request(channel, name, *fields):
    """Send a channel request that paramiko has no method for. Fields are strings or 32-bit numbers."""
    message = paramiko.Message()
    message.add_byte(paramiko.common.cMSG_CHANNEL_REQUEST)
    message.add(channel.remote_chanid, name, False, *fields)
    channel.transport._send_user_message(message)


def read_until(channel, text):
    seen = b""
    while text not in seen:
        data = channel.recv(65536)
        assert data, f"the channel ended with no {text!r} in {seen!r}"
        seen += data
    return seen


def finish(channel):
    """What is left of stdout and stderr, and the exit status."""
    return channel.makefile("rb").read(), channel.makefile_stderr("rb").read(), channel.recv_exit_status()
