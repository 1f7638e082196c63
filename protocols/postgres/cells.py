"""Cells between the wire, in text or binary, and the plain text in which the gate masks and records them."""

import io
import re
import struct
import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal

from protocols.contract import Cells, Column, RoughType, ValueType
from protocols.database.joined_rows import DataRows
from protocols.postgres import binary, framing, wire
from protocols.sql.analysis import Analysis, WireForm, wire_column
from protocols.transport import large

# Type ids are from the pg_type catalogue.
_TEXT = frozenset({19, 25, 705, 1042, 1043})
_PLAIN_TEXT, _JSON, _JSONB = 25, 114, 3802
# xml, records, and arrays of text or JSON. Like any type that is not built in, they may have text inside.
_CONTAIN_TEXT = frozenset({142, 143, 199, 1003, 1009, 1014, 1015, 2249, 2277, 2287, 3614, 3807})
# Stars are valid inside the text of these: xml, a record, and arrays of text.
_TAKE_STARS = frozenset({142, 1003, 1009, 1014, 1015, 2249})
_FIRST_USER_TYPE = 10_000
_LONG_NUMBERS = (20, 1700)
_TYPES: dict[int, RoughType] = {
    **dict.fromkeys(_TEXT, "text"),
    **dict.fromkeys((_JSON, _JSONB), "json"),
    **dict.fromkeys((20, 21, 23, 700, 701, 1700), "number"),
    **dict.fromkeys((1082, 1114, 1184), "time"),
    16: "boolean",
    17: "binary",
}
_LENGTH = re.compile(rb"\0\0..|\xff{4}", re.DOTALL)
_WHOLE_LENGTHS = re.compile(rb"(?:[^\0\xff]++|%b|.(?=...))*+" % _LENGTH.pattern, re.DOTALL)
_INTEGERS = (20, 21, 23, 26)
_EPOCH = datetime.fromisoformat("2000-01-01")


def _integer(data: bytes) -> int:
    return int.from_bytes(data, signed=True)


def _numeric(data: bytes) -> object:
    count, weight, sign, scale = struct.unpack_from(">HhHH", data)
    digits = "".join(f"{group:04}" for group in struct.unpack_from(f">{count}H", data, 8)) or "0"
    value = Decimal(f"{'-' * (sign == 0x4000)}{digits}e{4 * (weight + 1 - count)}")
    if sign >= 0xC000:
        return "not finite"
    # Eight bytes can stand for 196,000 zeros.
    return f"{value:.{scale}f}" if 4 * max(weight, 0) + scale <= 4 * count + 100 else value


_READERS: dict[int, Callable[[bytes], object]] = {
    **dict.fromkeys(_INTEGERS, _integer),
    16: lambda data: "t" if any(data) else "f",
    700: lambda data: struct.unpack(">f", data)[0],
    701: lambda data: struct.unpack(">d", data)[0],
    1082: lambda data: (_EPOCH + timedelta(_integer(data))).date(),
    1114: lambda data: _EPOCH + timedelta(microseconds=_integer(data)),
    1184: lambda data: f"{_EPOCH + timedelta(microseconds=_integer(data))}+00",
    1700: _numeric,
    2950: lambda data: uuid.UUID(bytes=data),
}


def _array(data: bytes) -> bytes:
    """Reads an array of one dimension. The data names its elements' type, which the client may not have."""
    dimensions, _, kind, count = struct.unpack_from(">iiII", data)
    text, found, at = io.BytesIO(), 0, 20
    while dimensions == 1 and at < len(data):
        size = _integer(data[at : at + 4])
        item, at = data[at + 4 : at + 4 + max(size, 0)], at + 4 + max(size, 0)
        word = "NULL" if size < 0 else item.decode() if kind in _TEXT else str(_READERS[kind](item))
        text.write(f"{',' if found else '{'}{word}".encode())
        found += 1
    if not found or (found, at) != (count, len(data)):
        raise ValueError
    text.write(b"}")
    return text.getvalue()


def _without_lengths(data: bytes) -> bytes:
    if len(data) <= large.SLICE:
        return _LENGTH.sub(b" ", data).strip()
    pieces: list[bytes] = []
    end = 0
    for start, end in large.runs(_WHOLE_LENGTHS, data):
        piece = _LENGTH.sub(b" ", data[start:end])
        if piece := piece if pieces else piece.lstrip():
            pieces.append(piece)
    pieces.append(data[end:] if pieces else data[end:].lstrip())
    while pieces and not (last := pieces.pop().rstrip()):
        pass
    return b"".join([*pieces, last])


def readable(kind: int, data: bytes) -> bytes:
    """Returns a binary value as text. A value of a type that cannot be read is given by its size."""
    if kind in _TEXT or kind == _JSON:
        return data
    if kind == _JSONB:
        return large.part(data, 1, len(data))
    if kind in _CONTAIN_TEXT or kind >= _FIRST_USER_TYPE:
        return _without_lengths(data)
    try:
        return str(_READERS[kind](data)).encode() if kind in _READERS else _array(data)
    except (KeyError, ValueError, OverflowError, struct.error):
        return b"(%d bytes)" % len(data)


def parameter_text(data: bytes, kind: int, inferred: str) -> str | None:
    """Reads a binary parameter as the server will, or gives None. `inferred` is its type if the client named none."""
    kinds = {"text": 25, "int4": 23, "int8": 20, "decimal": 1700, "float": 700 if len(data) == 4 else 701}
    kind = kind or kinds.get(inferred, 0)
    return readable(kind, data).decode(errors="replace") if kind in _TEXT or kind in _READERS else None


def as_written(data: bytes, text: bytes | None = None) -> bytes:
    """Returns a binary value as near to its text as the write-back guard needs. `text` is how it was read."""
    if data[:1] == b"\1" and data[1:2] in (b"{", b"[", b'"') and b"\0" not in data:
        return data[1:]
    if text is None:
        text = data if b"\0" not in data else readable({2: 21, 4: 23, 8: 20}.get(len(data), 0), data)
    return _LENGTH.sub(b",", data) if text == b"(%d bytes)" % len(data) else text


class DataRowCodec:
    """The `RowCodec` of a result that comes as DataRow messages."""

    def __init__(self, description: bytes, analysis: Analysis, text_types: Collection[int]) -> None:
        described = wire.read_description(description)
        self._fields = fields = [
            replace(each, type=_PLAIN_TEXT) if each.type in text_types else each for each in described
        ]
        masks = analysis.with_detected(analysis.masks_for(len(fields)), [field.name for field in fields])
        self.columns: Sequence[Column] = tuple(map(_column, fields, masks))
        self.converted = [place for place, field in enumerate(fields) if field.binary]
        self.is_slow = bool(self.converted)
        self.rewritable_as: Literal["postgres", "mysql"] | None = None if self.converted else "postgres"

    def split(self, rows: Sequence[bytes]) -> list[Cells]:
        if type(rows) is DataRows:
            messages: list[bytes] = []
            framing.cut(rows.data, len(rows.data), messages)
            rows = messages
        return framing.read_columns(rows, len(self.columns))

    def join(self, columns: Sequence[Cells]) -> list[bytes]:
        return framing.write_rows(columns)

    def as_text(self, place: int, cells: Cells) -> Cells:
        field = self._fields[place]
        if field.binary and (stored := self._faked(place)):
            return [cell if cell is None else _exact(stored, field.type, cell) for cell in cells]
        if not field.binary or field.type in _TEXT:
            return cells
        if field.type in _INTEGERS:
            return [cell and b"%d" % int.from_bytes(cell, signed=True) for cell in cells]
        return [cell and readable(field.type, cell) for cell in cells]

    def as_sent(self, place: int, sent: Cells, text: Cells, shown: Cells) -> Cells:
        field = self._fields[place]
        if field.type in _TEXT or field.type == _JSON:
            return shown
        if field.type == _JSONB:
            return [cell and b"".join((b"\1", cell)) for cell in shown] if field.binary else shown
        cells = zip(sent, text, shown, strict=True)
        if field.binary and (stored := self._faked(place)):
            return [
                old if new == was else None if new is None else binary.as_binary(stored, field.type, new, old or b"")
                for old, was, new in cells
            ]
        return [old if new == was else new for old, was, new in cells]

    def _faked(self, place: int) -> ValueType | None:
        """The type of a column that may get stand-ins, if its binary format is not its text."""
        column = self.columns[place]
        return (
            column.stored if column.form not in ("text", "json") and (column.kinds or column.form != "other") else None
        )


def _exact(stored: ValueType, kind: int, data: bytes) -> bytes:
    text = binary.as_text(stored, kind, data)
    return readable(kind, data) if text is None else text


def _column(field: wire.FieldDescription, masks: Column) -> Column:
    return wire_column(field.name, masks, _form(field), _TYPES.get(field.type, "other"))


def _form(field: wire.FieldDescription) -> WireForm:
    if field.type in (_JSON, _JSONB):
        return "json"
    if field.type in _TAKE_STARS and not field.binary:
        return "array"
    if field.type in _CONTAIN_TEXT or field.type >= _FIRST_USER_TYPE:
        return "nested"
    return "long" if field.type in _LONG_NUMBERS else "text" if field.type in _TEXT else "other"
