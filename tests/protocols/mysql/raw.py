"""A client that sends whatever packets it is told to. PyMySQL logs in for it."""

import socket
import struct

from tests.harness.waiting import DEADLINE

QUERY, PREPARE, EXECUTE, LONG_DATA, CLOSE, RESET, FETCH = (bytes([n]) for n in (3, 22, 23, 24, 25, 26, 28))
FULL = 0xFFFFFF
MORE_RESULTS, CURSOR_EXISTS, LAST_ROW_SENT = 8, 0x40, 0x80


def packet(payload, number=0):
    return struct.pack("<I", len(payload) | number << 24) + payload


def is_eof(payload):
    return payload[:1] == b"\xfe" and len(payload) < 9


def error_in(payload):
    """Its code and text."""
    assert payload[:1] == b"\xff", payload
    return int.from_bytes(payload[1:3], "little"), payload[9:].decode()


def status_of(eof):
    return int.from_bytes(eof[3:5], "little")


def execute(statement, *texts, cursor=False):
    """Each parameter is a short string, or None for one that was sent as long data."""
    head = EXECUTE + statement + struct.pack("<BI", cursor, 1)
    values = b"".join(bytes([len(text)]) + text for text in texts if text is not None)
    return head + (b"\0\1" + b"\xfe\0" * len(texts) + values if texts else b"")


class Raw:
    def __init__(self, connection, owner=None):
        self.socket, self._owner = connection, owner
        connection.settimeout(DEADLINE)
        self._file = connection.makefile("rb")

    @classmethod
    def greeted(cls, port):
        raw = cls(socket.create_connection(("127.0.0.1", port)))
        raw.greeting = raw.read()
        return raw

    @classmethod
    def logged_in(cls, way):
        owner = way.connect()
        return cls(owner._sock, owner)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._file.close()
        self._owner._force_close() if self._owner else self.socket.close()

    def send(self, payload, number=0):
        self.socket.sendall(packet(payload, number))

    def read(self):
        """One whole message, or None once the other side has hung up."""
        try:
            head = self._file.read(4)
        except ConnectionResetError:
            return None
        if not head:
            return None
        payload = self._file.read(int.from_bytes(head[:3], "little"))
        if len(payload) == FULL:
            payload += self.read()
        return payload

    def ask(self, payload, number=0):
        self.send(payload, number)
        return self.read()

    def list(self):
        """Packets up to an EOF or an error, and that."""
        found = [self.read()]
        while not is_eof(found[-1]) and found[-1][:1] != b"\xff":
            found.append(self.read())
        return found

    def results(self, payload):
        """Each a list: its rows, if it has any, and the packet that ends it."""
        self.send(payload)
        found = []
        while True:
            first = self.read()
            if first[:1] in (b"\0", b"\xff"):
                return [*found, [first]]
            between = self.list()[-1]
            found.append([between] if status_of(between) & CURSOR_EXISTS else self.list())
            if not is_eof(found[-1][-1]) or not status_of(found[-1][-1]) & MORE_RESULTS:
                return found

    def prepare(self, sql):
        answer = self.ask(PREPARE + sql.encode())
        assert answer[:1] == b"\0", answer
        for count in struct.unpack("<HH", answer[5:9]):
            if count:
                self.list()
        return answer[1:5]

    def fetch(self, statement, count):
        self.send(FETCH + statement + struct.pack("<I", count))
        return self.list()
