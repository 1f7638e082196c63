"""Rows while they are still joined, since making an object of each costs up to a tenth of all that it takes."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class JoinedRows(Sequence[bytes]):
    """Some whole rows as they are on the wire, which are cut apart only when they are read one by one."""

    data: bytes
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._rows)

    @abstractmethod
    def _span(self, header: int) -> tuple[int, int]:
        """Where the row starts and ends whose header is at this index."""

    @cached_property
    def _rows(self) -> list[bytes]:
        rows, end = [], 0
        for _ in range(self.size):
            start, end = self._span(end)
            rows.append(self.data[start:end])
        return rows


class DataRows(JoinedRows):
    """PostgreSQL's DataRow messages."""

    def _span(self, header: int) -> tuple[int, int]:
        return header, header + 1 + int.from_bytes(self.data[header + 1 : header + 5])


class Packets(JoinedRows):
    """The payloads of MySQL's packets. Whoever sends them gives them their sequence numbers."""

    @classmethod
    def of(cls, payloads: Sequence[bytes]) -> "Packets":
        """Each payload must fit in one packet."""
        if isinstance(payloads, Packets):
            return payloads
        return cls(b"".join([len(each).to_bytes(4, "little") + each for each in payloads]), len(payloads))

    def _span(self, header: int) -> tuple[int, int]:
        return header + 4, header + 4 + int.from_bytes(self.data[header : header + 3], "little")
