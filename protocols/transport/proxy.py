"""The header with which a load balancer names its client: the PROXY protocol, versions 1 and 2."""

import contextlib
import ipaddress
import re
from collections.abc import Awaitable, Callable

from protocols.contract import Malformed

Peer = tuple[str, int]

_SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"
_LONGEST_LINE = 107
_LINE = re.compile(rb"PROXY TCP([46]) ([0-9a-fA-F.:]+) ([0-9a-fA-F.:]+) ([0-9]{1,5}) ([0-9]{1,5})\r\n")
_LOCAL, _PROXY = 0x20, 0x21
# The size of an address, by the byte that names family and transport: TCP over IPv4, and TCP over IPv6.
_WIDTHS = {0x11: 4, 0x21: 16}


async def read_header(take: Callable[[int], Awaitable[bytes]]) -> Peer | None:
    """Returns the client, or None for the balancer's own health check. `take` must read an exact size."""
    start = await take(5)
    if start == b"PROXY":
        while not start.endswith(b"\n") and len(start) < _LONGEST_LINE:
            start += await take(1)
        return _from_line(start)
    if not _SIGNATURE.startswith(start) or not (head := start + await take(11)).startswith(_SIGNATURE):
        raise Malformed("it did not begin with a PROXY header")
    command, kind, body = head[12], head[13], await take(int.from_bytes(head[14:]))
    if command not in (_LOCAL, _PROXY):
        raise Malformed("its PROXY header has an unknown version or command")
    if command == _LOCAL or not kind:
        return None
    width = _WIDTHS.get(kind)
    if width is None or len(body) < 2 * width + 4:
        raise Malformed("its PROXY header has no TCP address")
    return str(ipaddress.ip_address(body[:width])), int.from_bytes(body[2 * width : 2 * width + 2])


def _from_line(line: bytes) -> Peer | None:
    if line.startswith(b"PROXY UNKNOWN") and line.endswith(b"\r\n"):
        return None
    if (found := _LINE.fullmatch(line)) and int(found[4]) < 1 << 16:
        with contextlib.suppress(ValueError):
            kind = ipaddress.IPv4Address if found[1] == b"4" else ipaddress.IPv6Address
            return str(kind(found[2].decode())), int(found[4])
    raise Malformed("its PROXY line cannot be read")
