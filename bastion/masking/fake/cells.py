"""Stand-ins for whole cells, which are given and returned as the servers write them in text."""

import ipaddress
import re
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal

from bastion.masking.fake import numbers, text, times
from bastion.masking.fake.stand_ins import StandIns
from protocols.contract import ValueType
from protocols.contract.arrays import with_elements

# These say nothing of anyone, and have no others of their form.
_NOT_FINITE = re.compile(r"NaN|[-+]?[Ii]nfinity|0000(-00-00( 00:00:00(\.0+)?)?)?")
_FLOAT = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]{1,3})?", re.IGNORECASE)
_PARTS = re.compile(rf"{times.CLOCK.pattern}|[0-9]{{1,30}}(?:\.[0-9]{{1,30}})?")
_AMOUNT = re.compile(r"[0-9][0-9,. ]*")
_HEX_BYTES = re.compile(r"\\x(?:[0-9a-f]{2})*")
_LEXEME = re.compile(r"'((?:[^']|'')++)'(?::[0-9A-D,]+)? ?")
_MARKUP = re.compile(
    r"""(?P<opening><!\[CDATA\[|<!--|<\?(?!xml\s)[\w:.-]++)(?P<free>(?<=\[).*?(?=\]\]>|\Z)|(?<=--).*?(?=-->|\Z)"""
    r"""|.*?(?=\?>|\Z))|(?P<tag><[/?]?[\w:.-]++(?:\s++[\w:.-]++\s*+=\s*+(?:"[^"<]*+"|'[^'<]*+'))*+\s*+[/?]?>)"""
    r"|&#?\w+;|(?P<text>[^<&]+)",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(r"""(\s(?!xmlns|version=|encoding=|standalone=)[\w:.-]+\s*=\s*)("[^"]*"|'[^']*')""")
_RANGE = re.compile(r'([\[(])"?([^",]*)"?,"?([^",]*)"?([\])])')
_ZONE = re.compile(r" [0-9:.]+[-+]")
_FIRST_YEAR, _YEARS = 1901, 255
_LONGEST_BYTES = 32
# A point in MySQL: its reference system, then little-endian WKB.
_POINT = struct.Struct("<4s5sdd")


@dataclass(frozen=True)
class CellFaker:
    """The maker of stand-ins for the cells of one column. `document` makes those for JSON."""

    stand_ins: StandIns
    kind: str
    type: ValueType
    document: Callable[[bytes], bytes]

    def __call__(self, cell: bytes) -> bytes | None:
        """Returns None if no valid stand-in can be made."""
        sort = self.type.sort
        if self.type.is_array:
            return with_elements(cell, replace(self, type=replace(self.type, is_array=False)))
        if sort == "json":
            return self.document(cell)
        if sort in _OF_BYTES:
            return _OF_BYTES[sort](self, cell)
        try:
            encoding, value = "utf-8", cell.decode()
        except UnicodeError:
            encoding, value = "latin-1", cell.decode("latin-1")
        if sort not in ("text", "enum", "set") and _NOT_FINITE.fullmatch(value):
            return cell
        made = _OF_TEXT[sort](self, value) if sort in _OF_TEXT else None
        return None if made is None else made.encode(encoding, errors="replace")

    def _text(self, value: str) -> str:
        return self.stand_ins.text(self.kind, value)

    def _number(self, value: str) -> str | None:
        if not _FLOAT.fullmatch(value):
            return None
        # ZEROFILL's zeros and an exponent are only ways of writing it.
        number = numbers.DECIMAL.fullmatch(f"{Decimal(value):f}")
        made = number and numbers.decimal(self.stand_ins.permutations, self.kind, number)
        return made.zfill(len(value)) if made and value[0] == "0" and "e" not in value.lower() else made

    def _real(self, value: str) -> str | None:
        """Six digits are all that the text and the binary format agree on."""
        return self._number(f"{float(value):.6g}") if _FLOAT.fullmatch(value) else None

    def _double(self, value: str) -> str | None:
        return self._number(f"{float(value):.15g}") if _FLOAT.fullmatch(value) else None

    def _money(self, value: str) -> str:
        return _AMOUNT.sub(
            lambda found: numbers.punctuated(self.stand_ins.permutations, self.kind, found[0], bool), value
        )

    def _date(self, value: str) -> str | None:
        if not times.is_date(value):
            return None
        if _ZONE.search(value):
            # One instant has one stand-in, whatever the session's time zone.
            try:
                value = datetime.fromisoformat(value).astimezone(UTC).isoformat(" ").removesuffix(":00")
            except (ValueError, OverflowError):
                return None
        return times.dated(self.stand_ins.permutations, self.kind, value)

    def _year(self, value: str) -> str | None:
        if not (value.isdigit() and 0 <= (index := int(value) - _FIRST_YEAR) < _YEARS):
            return value if value == "0" else None
        return str(_FIRST_YEAR + self.stand_ins.permutations.index(f"year {self.kind}", index, _YEARS))

    def _time(self, value: str) -> str:
        return times.CLOCK.sub(lambda time: times.clock(self.stand_ins.permutations, self.kind, time), value, count=1)

    def _parts(self, value: str) -> str:
        """An interval or a figure has numbers among its words and signs."""
        return _PARTS.sub(lambda part: self._time(part[0]) if part[1] else self._number(part[0]) or "0", value)

    def _lexemes(self, value: str) -> str | None:
        if _LEXEME.sub("", value):
            return None
        return _LEXEME.sub(lambda found: found[0].replace(found[1], self._plain(found[1]), 1), value)

    def _markup(self, value: str) -> str:
        """All but names is replaced. A reference to a character could spell a real one, and goes."""

        def replaced(found: re.Match[str]) -> str:
            if found["opening"]:
                return found["opening"] + self._plain(found["free"])
            if not found["tag"]:
                return self._plain(found["text"]) if found["text"] else "&amp;"
            return _ATTRIBUTE.sub(lambda pair: pair[1] + self._plain(pair[2].replace("&", "+")), found[0])

        return _MARKUP.sub(replaced, value)

    def _plain(self, value: str) -> str:
        """A stand-in with every sign of the value in its place, however long that is."""
        pieces = (value[at : at + text.LONGEST] for at in range(0, len(value), text.LONGEST))
        return "".join(map(self._text, pieces))

    def _range(self, value: str) -> str | None:
        if not (found := _RANGE.fullmatch(value)):
            return value if value == "empty" else None
        is_number = all(_FLOAT.fullmatch(each) for each in found.group(2, 3) if each)
        bound = replace(self, type=ValueType("number" if is_number else "date"))
        made = [bound(each.encode()) if each else b"" for each in found.group(2, 3)]
        bounds = [each.decode() for each in made if each is not None]
        if all(bounds) and "infinity" not in value:
            bounds.sort(key=Decimal if is_number else str)
        return f"{found[1]}{','.join(bounds)}{found[4]}" if None not in made else None

    def _boolean(self, value: str) -> str:
        """If the two values had different stand-ins, one known row would give all the others away."""
        return "f" if value in ("t", "f") else "0"

    def _enum(self, value: str) -> str | None:
        labels, permutations, tweak = self.type.labels, self.stand_ins.permutations, f"label {self.kind}"
        if value not in labels:
            return None if value else value
        if len(labels) == 2:
            # Always to give the other label would be to say which it was.
            return labels[permutations.shuffled(" ".join((tweak, *labels)), 2)[labels.index(value)]]
        return labels[permutations.index(tweak, labels.index(value), len(labels))]

    def _set(self, value: str) -> str:
        labels, members = self.type.labels, value.split(",")
        index = sum(1 << at for at, label in enumerate(labels) if label in members)
        index = self.stand_ins.permutations.index(f"set {self.kind}", index, 1 << len(labels))
        return ",".join(label for at, label in enumerate(labels) if index >> at & 1)

    def _network(self, value: str) -> str | None:
        """The prefix keeps its length, and a network's address is still one."""
        try:
            real = ipaddress.ip_interface(value)
        except ValueError:
            return None
        spare, permutations = real.max_prefixlen - real.network.prefixlen, self.stand_ins.permutations
        network, host = divmod(int(real.ip), 1 << spare)
        network = permutations.index(f"network {self.kind}", network, 1 << real.network.prefixlen)
        host = host and 1 + permutations.index(f"host {self.kind} {network}", host - 1, (1 << spare) - 1)
        return f"{type(real.ip)(network << spare | host)}{''.join(value.partition('/')[1:])}"

    def _hexadecimal(self, value: str) -> str:
        return text.hexadecimal(self.stand_ins.permutations, self.kind, value)

    def _bit_string(self, value: str) -> str | None:
        if value.strip("01"):
            return None
        if len(value) <= 1:
            return "0" * len(value)
        data = self._bytes(int(value, 2).to_bytes((len(value) + 7) // 8), len(value))
        return f"{int.from_bytes(data):0{len(value)}b}"[-len(value) :]

    def _bytea(self, value: str) -> str | None:
        return rf"\x{self._bytes(bytes.fromhex(value[2:])).hex()}" if _HEX_BYTES.fullmatch(value) else None

    def _bytes(self, cell: bytes, bits: int = 0) -> bytes:
        permutations, tweak = self.stand_ins.permutations, f"bytes {self.kind}"
        if len(cell) > _LONGEST_BYTES:
            return permutations.noise(f"{tweak} {cell.hex()}", len(cell))
        return permutations.index(tweak, int.from_bytes(cell), 1 << (bits or 8 * len(cell))).to_bytes(len(cell))

    def _bit_field(self, cell: bytes) -> bytes:
        """The highest bit stays, so that it fits. A single bit is a boolean."""
        bits = int.from_bytes(cell).bit_length() - 1
        if bits <= 0:
            return bytes(len(cell))
        low = (int.from_bytes(cell) ^ 1 << bits).to_bytes(len(cell))
        return (int.from_bytes(self._bytes(low, bits)) | 1 << bits).to_bytes(len(cell))

    def _point(self, cell: bytes) -> bytes | None:
        if len(cell) != _POINT.size or cell[4:9] != b"\1\1\0\0\0":
            return None
        noise = struct.unpack("<ii", self.stand_ins.permutations.noise(f"point {self.kind} {cell.hex()}", 8))
        # Either coordinate may be the latitude.
        return _POINT.pack(cell[:4], cell[4:9], *(each * 89 / (1 << 31) for each in noise))


_OF_TEXT: Mapping[str, Callable[[CellFaker, str], str | None]] = {
    "text": CellFaker._text,
    "uuid": CellFaker._text,
    "number": CellFaker._number,
    "real": CellFaker._real,
    "double": CellFaker._double,
    "money": CellFaker._money,
    "date": CellFaker._date,
    "year": CellFaker._year,
    "time": CellFaker._time,
    "parts": CellFaker._parts,
    "boolean": CellFaker._boolean,
    "enum": CellFaker._enum,
    "set": CellFaker._set,
    "network": CellFaker._network,
    "hexadecimal": CellFaker._hexadecimal,
    "bit string": CellFaker._bit_string,
    "bytea": CellFaker._bytea,
    "lexemes": CellFaker._lexemes,
    "markup": CellFaker._markup,
    "range": CellFaker._range,
}
_OF_BYTES: Mapping[str, Callable[[CellFaker, bytes], bytes | None]] = {
    "bytes": CellFaker._bytes,
    "bit field": CellFaker._bit_field,
    "geometry": CellFaker._point,
}
