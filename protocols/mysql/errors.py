"""The bastion's own errors and warnings, and the server's errors, whose text can quote any value that it has seen."""

import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from protocols.contract import Action, Code, Outcome, Refused, Session
from protocols.database.results import masked_text
from protocols.mysql import wire
from protocols.sql.messages import WITHHELD, for_the_log

_OURS = {
    **dict.fromkeys((Code.DENIED, Code.ABORTED), (1227, "42000")),
    Code.CANCELLED: (1317, "70100"),
    Code.CHANGING: (1213, "40001"),
    Code.SYNTAX: (1064, "42000"),
    Code.UNSUPPORTED: (1235, "42000"),
    Code.NO_STATEMENT: (1243, "HY000"),
    Code.NO_CURSOR: (1421, "HY000"),
    Code.NO_THREAD: (1094, "HY000"),
    Code.THROTTLED: (1040, "08004"),
    Code.TOO_MANY: (1203, "42000"),
    Code.TOO_LARGE: (1153, "08S01"),
    Code.MALFORMED: (1156, "08S01"),
    **dict.fromkeys((Code.ENDED, Code.FAULT), (1053, "08S01")),
    **dict.fromkeys((Code.TARGET_LOST, Code.UNREACHABLE, Code.HANDSHAKE), (1158, "08S01")),
}
ACCESS_DENIED = (1045, "28000")
# The server's own messages for these name objects and never values: unknown or doubled names, missing privileges,
# locks and conflicts, constraints, a statement that was stopped, syntax, and definitions that are not valid.
_VALUE_FREE = frozenset(
    {1044, 1046, 1048, 1049, 1050, 1051, 1052, 1054, 1060, 1061, 1064, 1091, 1136, 1142, 1143, 1146, 1205, 1213}
    | {1317, 1364, 1451, 1452, 1792, 1969, 3024, 3819, 4025}
    | {1067, 1068, 1071, 1072, 1138, 1170, 1176, 1553, 1822, 1826, 1828, 1829, 1830, 1832, 1833, 1845, 1846, 3780}
)
# These quote a value or count out its row. For each: its text, and what is said in its place.
_QUOTING = {
    1062: (r"Duplicate entry '.*'( for key '[\w$.-]+')", r"Two rows would have one value\1"),
    **dict.fromkeys((1264, 1265, 1406), (r"([A-Za-z ]+ for column '[\w$]+') at row \d+", r"\1")),
    **dict.fromkeys((1292, 1366), (r"(Incorrect [a-z]+ value: )'.*'( for column [\w$.`']+) at row \d+", r"\1'***'\2")),
}
WARNINGS_QUERY = re.compile(
    r"(?:\s|/\*(?![!M]).*?\*/)*+(?:(?P<count>show\s+count\s*\(\s*\*\s*\)\s*warnings|select\s+@@(?:session\.)?warning_count)"
    r"|show\s+warnings(?:\s+limit\s+(?:(?P<skip>\d{1,9})\s*,\s*)?(?P<limit>\d{1,9}))?)(?:\s|/\*(?![!M]).*?\*/)*+",
    re.IGNORECASE | re.DOTALL,
)
# ER_UNKNOWN_ERROR, whose text may be anything.
_WARNING_CODE = "1105"
_TEXT, _NUMBER = 253, 3


def refusal_packet(refusal: Refused, otherwise: tuple[int, str] = (1105, "HY000")) -> bytes:
    return bytes(wire.ErrorPacket(*_OURS.get(refusal.code, otherwise), f"bastion: {refusal}"))


def cleaned(
    error: wire.ErrorPacket, session: Session, action: Action, *, sensitive: bool, ran: bool
) -> tuple[bytes, Outcome]:
    """Returns the server's error as the client gets it, and as the log does.

    `sensitive` says that masked values were in reach. A routine that ran can raise any code with any text.
    """
    if sensitive:
        text = _without_values(error) if action.understood or not ran else None
        error = replace(error, text=text or f"bastion: {WITHHELD} (error {error.code})")
    outcome = Outcome("failed", error.code, sqlstate=error.state, message=for_the_log(error.text, action.text))
    return bytes(replace(error, text=masked_text(session, error.text))), outcome


def _without_values(error: wire.ErrorPacket) -> str | None:
    if error.code in _QUOTING:
        pattern, template = _QUOTING[error.code]
        found = re.fullmatch(pattern, error.text, re.DOTALL)
        return found and f"{found.expand(template)} (bastion: the value and its row are withheld)"
    return error.text if error.code in _VALUE_FREE else None


@dataclass(frozen=True)
class OwnWarning:
    """A warning that the bastion adds to a result. The server does not know of it, so the bastion must list it."""

    # None if the bastion has none, and lists the server's only because they could quote a detected column.
    text: str | None
    # Whether the server has warnings too that the user may see.
    has_more: bool
    # It takes the values of detected columns out of one of those.
    cleaned: Callable[[str], str] = str


def show_warnings(sql: str, ours: OwnWarning, theirs: Sequence[Sequence[str]], ending: wire.OkPacket) -> list[bytes]:
    asked = WARNINGS_QUERY.fullmatch(sql)
    assert asked
    rows = [*theirs, *([("Warning", _WARNING_CODE, f"bastion: {ours.text}")] if ours.text else [])]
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
