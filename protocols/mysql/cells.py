"""Values between the wire, in text or binary, and the plain text in which the gate masks and records them."""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from protocols.contract import Action, Cells, Column, FieldMasks, RoughType
from protocols.database.joined_rows import Packets
from protocols.mysql import framing, wire
from protocols.mysql.analysis.facts import SYSTEM
from protocols.sql.analysis import Analysis, wire_column
from protocols.sql.schema import Attribute
from protocols.sql.values import stored
from protocols.transport import large

# Type numbers are from the server's enum_field_types.
_WIDTHS = {1: 1, 2: 2, 13: 2, 3: 4, 9: 4, 4: 4, 8: 8, 5: 8, 6: 0}
_FLOATS = {4: "<f", 5: "<d"}
_DATES, _TIME, _JSON = (7, 10, 12, 14), 11, 245
_TIMESTAMP = 7
_LONG_NUMBERS = (0, 8, 246)
_STRINGS = frozenset({15, 247, 248, 249, 250, 251, 252, 253, 254})
_TYPES: dict[int, RoughType] = {
    **dict.fromkeys(_STRINGS, "text"),
    **dict.fromkeys((*_LONG_NUMBERS, 2, 3, 4, 5, 9), "number"),
    **dict.fromkeys((*_DATES, 13), "time"),
    **dict.fromkeys((1, 16), "boolean"),
    _JSON: "json",
}
_NOT_NULL, _UNSIGNED, _PART_OF_KEY = 1, 32, 0x4000
# The length that a computed column is said to have. The server may have worked out its own from the values.
_ANY_LENGTH = 1 << 16


def read_value(body: wire.BodyReader, kind: int) -> bytes:
    return body.take(_WIDTHS[kind]) if kind in _WIDTHS else body.counted()


def readable(kind: int, unsigned: bool, data: bytes) -> bytes:
    """Returns a binary value as text."""
    if kind in _FLOATS:
        return b"%r" % struct.unpack(_FLOATS[kind], data)
    if kind in _WIDTHS:
        return b"%d" % int.from_bytes(data, "little", signed=not unsigned)
    if kind in _DATES:
        *parts, fraction = struct.unpack("<HBBBBBI", data[:11].ljust(11, b"\0"))
        text = b"%04d-%02d-%02d %02d:%02d:%02d" % tuple(parts)
        return text[:10] if kind == 10 else text + b".%06d" % fraction * bool(fraction)
    if kind == _TIME:
        sign, days, hours, minutes, seconds, fraction = struct.unpack("<BIBBBI", data[:12].ljust(12, b"\0"))
        text = b"-" * bool(sign) + b"%02d:%02d:%02d" % (days * 24 + hours, minutes, seconds)
        return text + b".%06d" % fraction * bool(fraction)
    return data


def _packed(kind: int, text: bytes) -> bytes:
    """The reverse of `readable`."""
    if kind in _FLOATS:
        return struct.pack(_FLOATS[kind], float(text))
    if kind in _WIDTHS:
        return int(text).to_bytes(_WIDTHS[kind], "little", signed=text.startswith(b"-"))
    whole, _, fraction = text.partition(b".")
    if kind in _DATES:
        parts = [*map(int, re.findall(rb"\d+", whole)), 0, 0, 0][:6]
        return struct.pack("<HBBBBBI", *parts, int(fraction.ljust(6, b"0")))[: 4 if kind == 10 else 11]
    if kind == _TIME:
        hours, *rest = map(int, re.findall(rb"\d+", whole))
        return struct.pack("<BIBBBI", text.startswith(b"-"), *divmod(hours, 24), *rest, int(fraction.ljust(6, b"0")))
    return text


@dataclass(frozen=True)
class ColumnDefinition:
    """The packet that describes one column of a result."""

    name: str
    # The schema, table and column that the server says it is. They are empty for a computed one.
    origin: tuple[str, str, str]
    # The packet's bytes up to and including the character set.
    head: bytes
    length: int
    type: int
    flags: int
    tail: bytes

    @classmethod
    def read(cls, payload: bytes) -> "ColumnDefinition":
        body = wire.BodyReader(payload)
        names = [body.counted() for _ in range(6)]
        body.take(3)
        head = payload[: body.position]
        _, schema, _, table, name, column = (each.decode(errors="replace") for each in names)
        return cls(name, (schema, table, column), head, body.number(4), body.number(1), body.number(2), body.rest())

    def __bytes__(self) -> bytes:
        return self.head + struct.pack("<IBH", self.length, self.type, self.flags) + self.tail


class ResultSetCodec:
    """The `RowCodec` of a result in the text or the binary protocol."""

    def __init__(
        self,
        definitions: Sequence[bytes],
        analysis: Analysis,
        fields: FieldMasks,
        *,
        binary: bool,
        in_chosen_zone: bool = False,
    ) -> None:
        self._fields = [ColumnDefinition.read(payload) for payload in definitions]
        if analysis.sensitive:
            # Whether a derived table gets a key depends on the plan, and so on the values. Its origin has no table.
            self._fields = [f if f.origin[1] else replace(f, flags=f.flags & ~_PART_OF_KEY) for f in self._fields]
        self._binary = self.is_slow = binary
        self.rewritable_as: Literal["postgres", "mysql"] | None = None if binary else "mysql"
        self._widths = [_WIDTHS.get(field.type, framing.COUNTED) for field in self._fields]
        self.converted = [place for place, field in enumerate(self._fields) if binary or field.type in _STRINGS]
        self._revealed = fields.revealed
        followed = zip(self._fields, analysis.masks_for(len(definitions)), strict=True)
        listed = [_by_origin(field, masks, fields) for field, masks in followed]
        detected = analysis.with_detected(listed, [field.name for field in self._fields])
        if in_chosen_zone:
            # The zone in which a stand-in turns to another day would give the real time away.
            pairs = zip(self._fields, detected, strict=True)
            detected = [replace(masks, stored=None) if field.type == _TIMESTAMP else masks for field, masks in pairs]
        columns = (
            _column(field, _as_stored(field, masks, analysis))
            for field, masks in zip(self._fields, detected, strict=True)
        )
        self.columns: Sequence[Column] = [replace(c, name=_recorded_name(c.name, analysis.action)) for c in columns]
        # The columns' definitions as the client gets them.
        self.definitions = [
            bytes(_widened(field, column) if column.kinds - self._revealed else field)
            for field, column in zip(self._fields, self.columns, strict=True)
        ]
        pairs = zip(self._fields, detected, strict=True)
        self._unfollowed = [field.origin for field, masks in pairs if masks.judged_by == "content"]
        self._basis = self._basis_in(analysis, fields)

    def serves(self, analysis: Analysis, fields: FieldMasks) -> bool:
        """Whether it is also the codec for another statement of its plan, whose result has the same definitions."""
        return self._basis_in(analysis, fields) == self._basis

    def _basis_in(self, analysis: Analysis, fields: FieldMasks) -> object:
        action, detection = analysis.action, analysis.detection
        names = action.text == action.command or [_recorded_name(field.name, action) for field in self._fields]
        known = detection and [detection.stored(f"{db}.{table}", name.lower()) for db, table, name in self._unfollowed]
        return fields, names, known

    def split(self, rows: Sequence[bytes]) -> list[Cells]:
        rows = framing.payloads_of(rows.data) if type(rows) is Packets else rows
        return framing.read_columns(rows, self._widths, self._binary)

    def as_text(self, place: int, cells: Cells) -> Cells:
        field, column = self._fields[place], self.columns[place]
        if column.stored and column.stored.sort == "bytes" and column.kinds - self._revealed:
            return cells
        if field.type in _STRINGS and 0 in b"".join(filter(None, cells)):
            # Without its NULs, text in UTF-16 or UTF-32 can be searched.
            return [cell and _without_nuls(cell) for cell in cells]
        if field.type in _STRINGS or not self._binary:
            return cells
        return [None if cell is None else readable(field.type, bool(field.flags & _UNSIGNED), cell) for cell in cells]

    def as_sent(self, place: int, sent: Cells, text: Cells, shown: Cells) -> Cells:
        column = self.columns[place]
        if column.form in ("text", "json") and text is sent:
            return shown
        # In any other type, the only value that the gate gives is a stand-in.
        valid, kind = column.form in ("text", "json") or column.stored, self._fields[place].type
        if column.stored and self._binary:
            text, shown = (
                sent,
                [
                    old if new == was else new and _packed(kind, new)
                    for old, was, new in zip(sent, text, shown, strict=True)
                ],
            )
        return [
            old if new == was and not column.derived else new if valid else None
            for old, was, new in zip(sent, text, shown, strict=True)
        ]

    def join(self, columns: Sequence[Cells]) -> list[bytes]:
        return framing.write_rows(columns, self._widths, self._binary)


def _without_nuls(cell: bytes) -> bytes:
    if len(cell) <= large.LARGE:
        return cell.replace(b"\0", b"")
    return large.gathered(piece.replace(b"\0", b"") for piece in large.slices(cell, large.LARGE))


def _by_origin(field: ColumnDefinition, masks: Column, fields: FieldMasks) -> Column:
    """Masks a column by the origin that the server gives it, in case the lineage resolved a name otherwise."""
    schema, table, name = field.origin
    if masks.kinds or masks.paths or not (fields.masked and schema and table) or schema.lower() in SYSTEM:
        return masks
    value = stored(fields, [(schema, table)], Attribute(name, "json" if field.type == _JSON else "text"))
    return replace(masks, kinds=value.all_kinds, derived=True) if value.all_kinds else masks


def _as_stored(field: ColumnDefinition, masks: Column, analysis: Analysis) -> Column:
    """Goes by the origin that the server gives a column whose own could not be followed, as in a procedure's result."""
    schema, table, name = field.origin
    if masks.judged_by != "content" or not (analysis.detection and schema and table):
        return masks
    if schema.lower() in SYSTEM:
        return replace(masks, judged_by=None)
    found = analysis.detection.stored(f"{schema}.{table}", name.lower())
    if kinds := frozenset(kind for path, kind in found or () if not path):
        return replace(masks, kinds=kinds, derived=False, detected=True)
    if found is None and masks.derived:
        return masks
    return replace(
        masks, kinds=frozenset(), derived=False, detected=bool(found), table=table, paths=tuple(sorted(found or ()))
    )


def _column(field: ColumnDefinition, masks: Column) -> Column:
    masks = replace(masks, origins=masks.origins | {field.origin[2].lower()}) if field.origin[2] else masks
    rough = _TYPES.get(field.type, "other")
    # MariaDB sends JSON as plain text.
    if field.type == _JSON or (
        field.type in _STRINGS and (masks.form == "json" or (masks.paths and not masks.detected))
    ):
        return wire_column(field.name, masks, "json", "json")
    if field.type in _LONG_NUMBERS:
        return wire_column(field.name, masks, "long", rough)
    # A `tinyint` that is computed from a detected column need not be a boolean.
    return wire_column(
        field.name, masks, "text" if field.type in _STRINGS else "other", "number" if masks.kinds else rough
    )


def _recorded_name(name: str, action: Action) -> str:
    """The server names a computed column by its expression, with the literals that the log leaves out."""
    typed = action.command or ""
    return name if typed == action.text or name in action.text or (name.isidentifier() and name not in typed) else "?"


def _widened(field: ColumnDefinition, column: Column) -> ColumnDefinition:
    """Loosens a masked column's definition, since its values may become NULL, or stars that are longer."""
    size = _ANY_LENGTH if column.derived and field.type in _STRINGS else 64 if column.derived else field.length
    # A stored text becomes stars, and so stays NOT NULL. The server may work out a computed one's flag from its values.
    flags = field.flags if field.type in _STRINGS and not column.derived else field.flags & ~_NOT_NULL
    return replace(field, flags=flags, length=max(size, 12) if field.type in _STRINGS else size)
