"""Exact conversions between the binary and the text format, for the columns that may get stand-ins."""

import struct
from binascii import hexlify
from itertools import chain
from uuid import UUID

from protocols.contract import ValueType, arrays
from protocols.postgres.wire import BodyReader
from protocols.transport import large

_TEXT, _BINARY = 0, 1
_JSONB = 3802
_INTERVAL = 1186
# The two formats are the same for these.
_AS_TEXT = ("text", "enum", "json", "markup")


def _converted(type_id: int, data: bytes, source: int) -> bytes | None:
    # Few servers need the library, and it is slow to import.
    from psycopg import Error, adapters, pq

    try:
        loader = adapters.get_loader(type_id, pq.Format(source))
        dumper = adapters.get_dumper_by_oid(type_id, pq.Format(1 - source))
        if loader is None or isinstance(value := loader(type_id).load(data), bytes | str):
            return None
        if isinstance(value, UUID) and source == _BINARY:
            # The library would leave the hyphens out.
            return str(value).encode()
        return bytes(dumper(type(value)).dump(value) or b"")
    except (Error, ArithmeticError, ValueError, struct.error):
        return None


def _scalar_text(sort: str, type_id: int, data: bytes) -> bytes | None:
    if sort in _AS_TEXT:
        return data[type_id == _JSONB :]
    if type_id == _INTERVAL:
        microseconds, days, months = struct.unpack(">qii", data)
        seconds, fraction = divmod(abs(microseconds), 10**6)
        clock = b"%02d:%02d:%02d.%06d" % (seconds // 3600, seconds // 60 % 60, seconds % 60, fraction)
        years = int(months / 12)
        return b"%d %d %d %b%b" % (years, months - 12 * years, days, b"-" * (microseconds < 0), clock)
    if sort == "bytea":
        return large.gathered(chain([b"\\x"], map(hexlify, large.slices(data, large.LARGE))))
    return _converted(type_id, data, _BINARY)


def _scalar_binary(sort: str, type_id: int, text: bytes) -> bytes | None:
    if sort in _AS_TEXT:
        return b"\1" * (type_id == _JSONB) + text
    if type_id == _INTERVAL:
        years, months, days, *clock = map(int, text.replace(b":", b" ").replace(b".", b" ").split())
        microseconds = (abs(clock[0]) * 3600 + clock[1] * 60 + clock[2]) * 10**6 + clock[3]
        sign = -1 if text.split()[3].startswith(b"-") else 1
        return struct.pack(">qii", sign * microseconds, days, 12 * years + months)
    return bytes.fromhex(text[2:].decode()) if sort == "bytea" else _converted(type_id, text, _TEXT)


def _array(data: bytes) -> tuple[bytes, int, list[bytes | None]]:
    """Returns an array's header, its elements' type and its elements."""
    dimensions, _, type_id = struct.unpack_from(">iiI", data)
    body, items = BodyReader(data, 12 + 8 * dimensions), []
    while body.position < len(data):
        items.append(body.cell())
    return data[: 12 + 8 * dimensions], type_id, items


def as_text(value_type: ValueType, type_id: int, data: bytes) -> bytes | None:
    """An array is given flat. Returns None if the value cannot be converted."""
    if not value_type.is_array:
        return _scalar_text(value_type.sort, type_id, data)
    _, type_id, items = _array(data)
    texts = [None if item is None else _scalar_text(value_type.sort, type_id, item) for item in items]
    return b"{%b}" % b",".join(map(arrays.written, texts)) if texts.count(None) == items.count(None) else None


def as_binary(value_type: ValueType, type_id: int, text: bytes, like: bytes) -> bytes | None:
    """`like` is the value that it replaces, from which an array takes its dimensions."""
    if not value_type.is_array:
        return _scalar_binary(value_type.sort, type_id, text)
    header, type_id, old = _array(like)
    items = [None if each is None else _scalar_binary(value_type.sort, type_id, each) for each in arrays.elements(text)]
    if [item is None for item in items] != [item is None for item in old]:
        return None
    return header + b"".join(b"\xff" * 4 if item is None else len(item).to_bytes(4) + item for item in items)
