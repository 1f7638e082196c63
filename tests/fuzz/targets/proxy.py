import ipaddress

from protocols.contract import Malformed
from protocols.transport.buffered import ReceiveBuffer
from protocols.transport.proxy import read_header
from tests.fuzz.target import Tape, now, target

_V2 = b"\r\n\r\n\0\r\nQUIT\n"


@target(
    Malformed,
    EOFError,
    seeds=[
        b"PROXY TCP4 192.0.2.1 192.0.2.2 50000 22\r\nSSH-2.0",
        b"PROXY TCP6 2001:db8::1 ::ffff:192.0.2.2 1 22\r\n",
        b"PROXY UNKNOWN\r\n",
        _V2 + b"\x21\x11\0\x10" + bytes([192, 0, 2, 1, 192, 0, 2, 2, 200, 0, 0, 22]) + b"\4\0\1\0rest",
        _V2 + b"\x21\x21\0\x24" + bytes(36),
        _V2 + b"\x20\0\0\0",
    ],
)
def proxy_headers(choice, data):
    source = ReceiveBuffer(Tape([data]).read)
    if peer := now(read_header(source.exactly)):
        assert str(ipaddress.ip_address(peer[0])) == peer[0] and 0 <= peer[1] < 1 << 16
    size = 16 + int.from_bytes(data[14:16]) if data.startswith(_V2) else data.index(b"\r\n") + 2
    assert now(source.some(len(data))) == data[size:], "it did not stop where the client's own bytes begin"
