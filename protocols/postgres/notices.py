"""Errors, notices and notifications, whose text can quote any value that the server has seen."""

import re
from collections.abc import Callable

from protocols.contract import Code, Refused, Session
from protocols.database.results import masked_text
from protocols.postgres import wire
from protocols.sql.messages import WITHHELD
from protocols.transport.large import LARGE

_FREE_TEXT = (b"M", b"D", b"H", b"W", b"q")
# The server's own messages for these name objects and never values: a constraint, an aborted or read-only
# transaction, a conflict, a missing privilege or portal, a lock, a cancel or shutdown, a value that is too long, and a
# definition that is doubled, depended on or invalid.
_VALUE_FREE = re.compile(
    r"235(02|03|05|14)|23P01|25...|26000|34000|40...|42P0[35]|55P03|57...|22001|42P(0[67]|16)|42701|42710|42830|2BP01"
)
# These routines of the server work on definitions, so their errors of class 42 are about names that the user wrote.
_DEFINING = ("ATExec", "ATPrep", "ATAdd", "renameatt", "ComputeIndexAttrs", "DropErrorMsg", "transformColumnNameList")
_RAISED_BY_USER_CODE = ("exec_stmt_raise", "exec_stmt_assert", "PLy_output", "PLy_elog_impl")
_STATES = {
    Code.DENIED: "42501",
    Code.CANCELLED: "57014",
    Code.CHANGING: "40001",
    Code.ENCODING: "22021",
    Code.NO_STATEMENT: "26000",
    Code.NO_PORTAL: "34000",
    Code.UNSUPPORTED: "0A000",
}
_FATAL_STATES = {
    Code.ENDED: "57P01",
    Code.TARGET_LOST: "08006",
    Code.UNREACHABLE: "08001",
    Code.TOO_LARGE: "54000",
    Code.MALFORMED: "08P01",
    Code.FAULT: "XX000",
    Code.NO_DATABASE: "3D000",
    **dict.fromkeys((Code.THROTTLED, Code.TOO_MANY), "53300"),
    **dict.fromkeys((Code.UNAVAILABLE, Code.AUDIT, Code.DIRECTORY, Code.PROVIDER), "57P03"),
}
# With any other value, the server would read a statement or write a value differently from the bastion.
# UNICODE is the one alias that the server reports as it was given.
_REQUIRED = {b"client_encoding": (b"UTF8", b"UNICODE", b"SQL_ASCII"), b"standard_conforming_strings": (b"on",)}


def refused(refusal: Refused) -> bytes:
    """Words a refusal as an error after which the session goes on."""
    return wire.error("42601" if "syntax error" in str(refusal) else _STATES.get(refusal.code, "58000"), str(refusal))


def fatal(refusal: Refused) -> bytes:
    return wire.error(_FATAL_STATES.get(refusal.code, "28000"), str(refusal), "FATAL")


def redacted(fields: dict[bytes, str]) -> dict[bytes, str]:
    """Keeps only those fields of a report that cannot quote a masked value."""
    state = fields.get(b"C", "")
    plain = _VALUE_FREE.fullmatch(state) or fields.get(b"R", "").startswith("aclcheck_error")
    plain = plain or (state.startswith("42") and fields.get(b"R", "").startswith(_DEFINING))
    if plain and fields.get(b"R") not in _RAISED_BY_USER_CODE:
        return {code: text for code, text in fields.items() if code == b"M" or code not in _FREE_TEXT}
    kept = {code: fields[code] for code in (b"S", b"V", b"C") if code in fields}
    return kept | {b"M": f"bastion: {WITHHELD} (SQLSTATE {state})"}


def shortened(message: bytes) -> bytes:
    """Gives the size of each field that is too long to mask. A part of one could end in half of a value."""
    if len(message) <= LARGE:
        return message
    fields, at = [], 5
    while (end := message.find(b"\0", at)) > at:
        size = end - at - 1
        fields.append(message[at:end] if size <= LARGE else b"%c(a text of %d bytes)" % (message[at], size))
        at = end + 1
    return wire.message(message[:1], *(field + b"\0" for field in fields), b"\0")


def cleaned(message: bytes, session: Session, *, sensitive: bool, offset: int = 0) -> bytes:
    """Masks an error or a notice. `sensitive` says that masked values were in reach. `offset` moves its position."""
    if not (offset or session.view.has_masks):
        return message
    fields = wire.read_report(message)
    if offset and fields.get(b"P", "").isdigit():
        fields[b"P"] = str(int(fields[b"P"]) + offset)
    fields = redacted(fields) if sensitive else fields
    masked = {code: masked_text(session, text) if code in _FREE_TEXT else text for code, text in fields.items()}
    return wire.report(message[:1], masked)


def without_detected(message: bytes, starring: Callable[[str], str], session: Session) -> bytes:
    """Stars what an error about data or a constraint quotes of a detected column, and the detectors do not find."""
    fields = wire.read_report(message)
    if not fields.get(b"C", "").startswith(("22", "23", "44", "42704", "0A000")):
        return message
    for code in fields.keys() & _FREE_TEXT:
        masked = masked_text(session, fields[code])
        if (starred := starring(masked)) != masked:
            fields[code] = starred
    return wire.report(message[:1], fields)


def with_value_masked(message: bytes, session: Session) -> bytes:
    """Masks a notification's payload, or a setting's value. A query can compute either, as for application_name."""
    if not session.view.has_masks:
        return message
    body = wire.BodyReader(message)
    process, name, value = body.take(4 if message[:1] == b"A" else 0), body.string(), body.string()
    shown = session.masks.text(value.decode(errors="replace")).encode()
    return wire.message(message[:1], process, name, b"\0", shown, b"\0")


def check_parameter(message: bytes, session: Session) -> None:
    body = wire.BodyReader(message)
    name, value = body.string(), body.string()
    if name in _REQUIRED and value not in _REQUIRED[name] and session.view.inspected:
        raise session.refuse(Code.SETTING, f"{name.decode()} must be {_REQUIRED[name][0].decode()} on this target")
