from dataclasses import dataclass, field

from protocols.contract import Code, Malformed, Refused
from protocols.mysql import cells, wire
from protocols.mysql.describe import ParseContext, Statement
from protocols.mysql.execution import Execution


@dataclass
class PreparedStatement:
    """A statement that the server has prepared, with the parameters that have come for its next execution."""

    id: bytes
    statement: Statement
    context: ParseContext | None
    count: int
    types: bytes | None = None
    # Long data is buffered until the execution has its permit, so that the gate judges just what the server gets.
    long_data: dict[int, bytearray] = field(default_factory=dict)
    overflowed: bool = False
    open: Execution | None = None

    @property
    def size(self) -> int:
        return len(self.statement.text) + sum(map(len, self.long_data.values()))

    def reset(self) -> None:
        self.long_data, self.overflowed = {}, False
        self.close_cursor()

    def close_cursor(self) -> None:
        if self.open:
            self.open.close()
        self.open = None

    def call(self, payload: bytes, *, writes: bool) -> tuple[list[bytes], list[bytes | None]]:
        """Reads COM_STMT_EXECUTE. Returns the commands to send, of which only the last is answered, and the values."""
        body, long_data, overflowed = wire.BodyReader(payload, 5), self.long_data, self.overflowed
        self.reset()
        # MariaDB 10.11 crashes on a cursor for DELETE ... RETURNING, and any statement may be answered without one.
        cursor = body.take(5)[0] & (not writes)
        command = b"\x17%b%c\1\0\0\0" % (self.id, cursor)
        values: list[bytes | None] = []
        if self.count:
            nulls = body.take((self.count + 7) // 8)
            self.types = body.take(2 * self.count) if body.number(1) else self.types
            if self.types is None:
                raise Malformed("a statement was executed without the types of its parameters")
            start, absent = body.position, int.from_bytes(nulls, "little")
            for place, (kind, flags) in enumerate(zip(self.types[::2], self.types[1::2], strict=True)):
                if place in long_data:
                    values.append(bytes(long_data[place]))
                elif absent >> place & 1 or kind == 6:
                    values.append(None)
                else:
                    values.append(cells.readable(kind, bool(flags & 0x80), cells.read_value(body, kind)))
            # The types are always sent on, since the server never saw a refused execution.
            command += nulls + b"\1" + self.types + payload[start : body.position]
        if overflowed:
            raise Refused(
                Code.TOO_LARGE, "a parameter that was sent in pieces is too large, or is not one of this statement's"
            )
        pieces = [
            b"\x18%b%b%b" % (self.id, place.to_bytes(2, "little"), bytes(data)) for place, data in long_data.items()
        ]
        return [*pieces, command], values
