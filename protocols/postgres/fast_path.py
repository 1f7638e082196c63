"""The FunctionCall message, with which libpq and JDBC reach large objects, as the statement that does the same."""

from dataclasses import dataclass

from protocols.postgres import wire

_INT8, _INT4, _OID, _BYTEA = 20, 23, 26, 17
# The server's own functions have the same oids in every version. Each has its name and the types that it takes.
_FUNCTIONS: dict[int, tuple[str, *tuple[int, ...]]] = {
    715: ("lo_create", _OID),
    952: ("lo_open", _OID, _INT4),
    953: ("lo_close", _INT4),
    954: ("loread", _INT4, _INT4),
    955: ("lowrite", _INT4, _BYTEA),
    956: ("lo_lseek", _INT4, _INT4, _INT4),
    957: ("lo_creat", _INT4),
    958: ("lo_tell", _INT4),
    964: ("lo_unlink", _OID),
    1004: ("lo_truncate", _INT4, _INT4),
    3170: ("lo_lseek64", _INT4, _INT8, _INT4),
    3171: ("lo_tell64", _INT4),
    3172: ("lo_truncate64", _INT4, _INT8),
}


@dataclass(frozen=True)
class FunctionCall:
    """One call, as the messages of the extended protocol that stand for it."""

    sql: bytes
    types: tuple[int, ...]
    parse: bytes
    bind: bytes


def read_call(message: bytes, name: bytes) -> FunctionCall | None:
    """`name` is for its statement and its portal. Returns None for a function that is not one of large objects."""
    body = wire.BodyReader(message)
    if (known := _FUNCTIONS.get(body.number(4))) is None:
        return None
    body.take(2 * body.number(2))
    for _ in range(body.number(2)):
        body.cell()
    # Bind lays out its formats and arguments in the same way.
    arguments, result_format = message[9 : body.position], body.take(2)
    body.end()
    types = known[1:]
    sql = f"SELECT pg_catalog.{known[0]}({', '.join(f'${n + 1}' for n in range(len(types)))})".encode()
    parse = wire.message(b"P", name, b"\0", sql, b"\0", len(types).to_bytes(2), *(each.to_bytes(4) for each in types))
    return FunctionCall(
        sql, types, parse, wire.message(b"B", name, b"\0", name, b"\0", arguments, b"\0\1", result_format)
    )


def response(row: bytes) -> bytes:
    """Turns the statement's one row into a FunctionCallResponse."""
    return wire.message(b"V", row[7:])
