"""Reading the fields of a binary message. No I/O."""

from typing import ClassVar, Literal

from protocols.contract import Malformed
from protocols.transport.large import LARGE, part

# By `start << 5 | size`. Making a slice for each cell would add a third to the cost of splitting rows.
SHORT_SLICES = [slice(start, start + size) for start in range(256) for size in range(32)]


class TooLarge(Malformed):
    """A message that is over the size limit."""


class FieldReader:
    """A position in one message, from which fields are read in turn."""

    byte_order: ClassVar[Literal["big", "little"]]
    # The protocol's own word for a message, as errors give it.
    unit: ClassVar[str]

    def __init__(self, data: bytes, position: int = 0) -> None:
        self._data = data
        self.position = position

    def take(self, size: int) -> bytes:
        end = self.position + size
        if size < 0 or end > len(self._data):
            raise Malformed(f"a {self.unit} ends too soon")
        taken, self.position = (
            self._data[self.position : end] if size <= LARGE else part(self._data, self.position, end),
            end,
        )
        return taken

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), self.byte_order)

    def rest(self) -> bytes:
        return self.take(len(self._data) - self.position)
