"""A column's cells in one text, since making an object of each costs more than all else that a row takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from protocols.contract import Cells

BETWEEN, NULL = b"\0", b"\1"


@dataclass(frozen=True)
class PackedCells(Sequence[bytes | None]):
    """`Cells` that are split only when they are read one by one. No value has the byte `BETWEEN` or `NULL`."""

    text: bytes
    size: int
    # The lengths of the shortest and the longest cell. A NULL has the length -1.
    shortest: int
    longest: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        return self._cells[index]

    def __iter__(self) -> Iterator[bytes | None]:
        return iter(self._cells)

    def joined(self, between: bytes) -> bytes:
        """A NULL is joined as an empty cell."""
        return (self.text.replace(NULL, b"") if self.shortest < 0 else self.text).replace(BETWEEN, between)

    @cached_property
    def _cells(self) -> Cells:
        cells = self.text.split(BETWEEN)
        return [None if cell == NULL else cell for cell in cells] if self.shortest < 0 else cells


def is_full(cells: Cells) -> bool:
    """Whether no cell is NULL or empty."""
    return cells.shortest > 0 if type(cells) is PackedCells else all(cells)
