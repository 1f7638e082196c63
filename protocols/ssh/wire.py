"""SSH's data types (RFC 4251 section 5), which SFTP shares. No I/O."""

from protocols.transport.fields import FieldReader


def uint32(value: int) -> bytes:
    return value.to_bytes(4)


def string(value: bytes | str) -> bytes:
    data = value.encode() if isinstance(value, str) else value
    return len(data).to_bytes(4) + data


def text(data: bytes) -> str:
    """Decodes bytes for a message or the log. What is forwarded is always the original."""
    return data.decode(errors="backslashreplace")


class PacketReader(FieldReader):
    """A reader of one message, field by field."""

    byte_order, unit = "big", "message"

    def uint32(self) -> int:
        return int.from_bytes(self.take(4))

    def uint64(self) -> int:
        return int.from_bytes(self.take(8))

    def string(self) -> bytes:
        return self.take(self.uint32())

    def text(self) -> str:
        return text(self.string())

    def size(self) -> tuple[int, int]:
        """A terminal's columns and rows."""
        return self.uint32(), self.uint32()
