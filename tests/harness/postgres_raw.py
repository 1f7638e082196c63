"""A client that sends exactly the bytes it is given, for what no driver will send."""

import socket
import ssl
import struct

from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import PGconn

from tests.harness.waiting import DEADLINE

SSL_REQUEST = struct.pack("!ihh", 8, 1234, 5679)
GSS_REQUEST = struct.pack("!ihh", 8, 1234, 5680)


def message(kind, body=b""):
    return kind.encode() + struct.pack("!i", len(body) + 4) + body


def strings(*texts):
    return b"".join(text.encode() + b"\0" for text in texts)


def startup(version=(3, 0), **parameters):
    body = struct.pack("!hh", *version) + b"".join(strings(*pair) for pair in parameters.items()) + b"\0"
    return struct.pack("!i", len(body) + 4) + body


def query(sql):
    return message("Q", strings(sql))


def parse(sql, name=""):
    return message("P", strings(name, sql) + b"\0\0")


def bind(*values, portal="", statement="", formats=()):
    arguments = b"".join(struct.pack("!i", len(value)) + value for value in values)
    results = struct.pack(f"!h{len(formats)}h", len(formats), *formats)
    return message("B", strings(portal, statement) + struct.pack("!hh", 0, len(values)) + arguments + results)


def describe(kind, name=""):
    return message("D", kind.encode() + strings(name))


def execute(portal="", rows=0):
    return message("E", strings(portal) + struct.pack("!i", rows))


def extended(sql, *values, **options):
    return parse(sql) + bind(*values, **options) + execute()


SYNC, FLUSH, COPY_DONE = message("S"), message("H"), message("c")


def fields(body):
    """Of an error or a notice."""
    return {part[:1].decode(): part[1:].decode() for part in body.split(b"\0") if part}


def cells(body):
    values, at = [], 2
    while at < len(body):
        [size] = struct.unpack_from("!i", body, at)
        values.append(None if size < 0 else body[at + 4 : at + 4 + size])
        at += 4 + max(size, 0)
    return values


def kinds(replies):
    return "".join(kind for kind, _ in replies)


def error_in(replies):
    [error] = [fields(body) for kind, body in replies if kind == "E"]
    return error


class Raw:
    def __init__(self, connected):
        self.socket = connected
        self.socket.settimeout(DEADLINE)

    @classmethod
    def to(cls, port):
        return cls(socket.create_connection(("127.0.0.1", int(port))))

    @classmethod
    def logged_in(cls, dsn):
        given = conninfo_to_dict(dsn)
        if given["sslmode"] == "disable":
            # libpq does the login, SCRAM included, and leaves its socket behind.
            login = PGconn.connect(make_conninfo(dsn).encode())
            assert login.status == 0, login.error_message
            made = cls(socket.fromfd(login.socket, socket.AF_INET, socket.SOCK_STREAM))
            made._login = login
            return made
        made = cls.to(given["port"])
        made.secure(given["sslrootcert"])
        made.greeting = made.log_in(given["user"], given["password"])
        assert kinds(made.greeting).endswith("Z"), made.greeting
        return made

    def secure(self, ca_file):
        self.send(SSL_REQUEST)
        assert self.read(1) == b"S"
        self.socket = ssl.create_default_context(cafile=ca_file).wrap_socket(self.socket, server_hostname="127.0.0.1")

    def log_in(self, user, password, version=(3, 0), **parameters):
        replies = self.ask(startup(version, user=user, **parameters), until="R")
        return replies + self.ask(message("p", strings(password)))

    def send(self, data):
        self.socket.sendall(data)

    def read(self, size):
        """Fewer bytes only if the connection has ended."""
        data = b""
        try:
            while len(data) < size and (more := self.socket.recv(size - len(data))):
                data += more
        except ConnectionResetError:
            pass
        return data

    def ask(self, data=b"", until="Z"):
        """Send, and return the replies up to one of these kinds, or to the end of the connection."""
        self.send(data)
        replies = []
        while head := self.read(5):
            kind, size = struct.unpack("!ci", head)
            replies.append((kind.decode(), self.read(size - 4)))
            if kind.decode() in until:
                break
        return replies

    def close(self):
        self.socket.close()
