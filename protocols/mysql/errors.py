"""Our refusals as errors, and the server's own, whose text can quote any value that it has seen."""

from dataclasses import replace

from protocols.contract import Refused, Session
from protocols.mysql.wire import Error
from protocols.sql.running import WITHHELD

_OURS = {
    **dict.fromkeys(("denied", "aborted"), (1227, "42000")),
    "cancelled": (1317, "70100"),
    "changing": (1213, "40001"),
    "syntax": (1064, "42000"),
    "unsupported": (1235, "42000"),
    "no-statement": (1243, "HY000"),
    "no-cursor": (1421, "HY000"),
    "no-thread": (1094, "HY000"),
    "too-large": (1153, "08S01"),
    "malformed": (1156, "08S01"),
    "ended": (1053, "08S01"),
    **dict.fromkeys(("target-lost", "unreachable", "handshake"), (1158, "08S01")),
}
ACCESS_DENIED = (1045, "28000")
# The server's own messages for these name objects and never values: unknown or doubled names, missing privileges,
# locks and conflicts, constraints, a statement that was stopped, and syntax.
_VALUE_FREE = frozenset(
    {1044, 1046, 1048, 1049, 1050, 1051, 1052, 1054, 1060, 1061, 1064, 1091, 1136, 1142, 1143, 1146, 1205, 1213}
    | {1317, 1364, 1451, 1452, 1792, 1969, 3024, 3819, 4025}
)


def ours(refusal: Refused, otherwise: tuple[int, str] = (1105, "HY000")) -> bytes:
    return bytes(Error(*_OURS.get(refusal.code, otherwise), f"bastion: {refusal}"))


def discreet(error: Error, *, sensitive: bool, understood: bool = True) -> Error:
    """`sensitive` is for what was said while masked values were at hand. A routine can raise any code with any text."""
    if sensitive and not (understood and error.code in _VALUE_FREE):
        return replace(error, text=f"bastion: {WITHHELD} (error {error.code})")
    return error


def cleaned(error: Error, session: Session, *, sensitive: bool, understood: bool = True) -> bytes:
    error = discreet(error, sensitive=sensitive, understood=understood)
    if not session.masked:
        return bytes(error)
    return bytes(replace(error, text=session.text(error.text.encode(errors="replace").decode())))
