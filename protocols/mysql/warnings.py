"""The bastion's own warning on a statement. The server does not know of it, so SHOW WARNINGS is answered here."""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from protocols.mysql import wire

_ASKED = re.compile(
    r"(?:\s|/\*(?![!M]).*?\*/)*+(?:(?P<count>show\s+count\s*\(\s*\*\s*\)\s*warnings|select\s+@@(?:session\.)?warning_count)"
    r"|show\s+warnings(?:\s+limit\s+(?:(?P<skip>\d{1,9})\s*,\s*)?(?P<limit>\d{1,9}))?)(?:\s|/\*(?![!M]).*?\*/)*+",
    re.IGNORECASE | re.DOTALL,
)
# ER_UNKNOWN_ERROR, whose text may be anything.
_CODE = "1105"
_TEXT, _NUMBER = 253, 3


@dataclass(frozen=True)
class OwnWarning:
    """A warning that the bastion has added to a statement's result."""

    text: str
    # Whether the server has warnings too that the user may see.
    has_more: bool


def is_asked(sql: str) -> bool:
    return _ASKED.fullmatch(sql) is not None


def answer(sql: str, ours: OwnWarning, theirs: Sequence[Sequence[str]], ending: wire.OkPacket) -> list[bytes]:
    asked = _ASKED.fullmatch(sql)
    assert asked
    rows = [*theirs, ("Warning", _CODE, f"bastion: {ours.text}")]
    columns = [("Level", _TEXT), ("Code", _NUMBER), ("Message", _TEXT)]
    if asked["count"]:
        columns, rows = [("@@session.warning_count", _NUMBER)], [(str(len(rows)),)]
    rows = rows[int(asked["skip"] or 0) :][: int(asked["limit"] or len(rows))]
    written = (b"".join(wire.counted(cell.encode()) for cell in row) for row in rows)
    definitions = (_definition(*each) for each in columns)
    return [wire.length(len(columns)), *definitions, bytes(ending), *written, bytes(ending)]


def _definition(name: str, kind: int) -> bytes:
    names = b"".join(wire.counted(each.encode()) for each in ("def", "", "", "", name, ""))
    return names + struct.pack("<BHIBHB2x", 12, wire.UTF8MB4 if kind == _TEXT else 63, 2048, kind, 1, 0)
