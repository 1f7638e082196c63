"""An answer that is rows: masked for the client, and recorded as it goes, up to the target's limit."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import orjson

from bastion.masking.rows import RowMasker
from protocols.contract import Cells, Column


class RowRecorder:
    def __init__(self, rows: RowMasker, reveal: frozenset[str], record: Callable[..., None], limit: int | None) -> None:
        self.rows = rows
        self.found: Mapping[str, int] = {}
        self._reveal = reveal
        self._record = record
        self._room = limit
        self._count = 0
        self._columns: Sequence[Column] | None = None
        self._hash = hashlib.sha256()
        self._cut = False

    def keep(self, columns: Sequence[Column], stored: Sequence[Cells], count: int) -> None:
        """For rows that are about to leave. Raises OSError if the recording fails, and then none of them may."""
        self.found = {kind: found for kind, found in self.rows.found.items() if found}
        lines = list(map(orjson.dumps, zip(*map(_as_text, stored), strict=True)))
        self._hash.update(b"\n".join([*lines, b""]))
        self._count += count
        facts: dict[str, object] = {}
        # One statement may have several results.
        if columns is not self._columns:
            self._columns, facts["columns"] = columns, [column.name for column in columns]
        kept = [] if self._cut else lines[: self._fitting(lines)]
        if kept:
            facts["rows"] = orjson.Fragment(b"[%b]" % b",".join(kept))
        if facts:
            self._record(**facts)
        if len(kept) < len(lines) and not self._cut:
            self._cut = True
            self._record(cut=True)

    def _fitting(self, lines: list[bytes]) -> int:
        for count, line in enumerate(lines if self._room is not None else ()):
            self._room = (self._room or 0) - len(line)
            if self._room < 0:
                return count
        return len(lines)

    def facts(self) -> dict[str, object]:
        """For the event that ends the action."""
        return {
            "rows": self._count,
            "sha256": self._hash.hexdigest(),
            **by_treatment(self.found, self._reveal),
            "truncated": self._cut or None,
        }


def _as_text(cells: Cells) -> Sequence[str | None]:
    if len(cells) > 8 and all(cells):
        if (first := cells[0]) is cells[-1] and first and cells.count(first) == len(cells):
            return [first.decode(errors="replace")] * len(cells)
        joined = b"\0".join(cast(Sequence[bytes], cells))
        if joined.count(0) == len(cells) - 1:
            return joined.decode(errors="replace").split("\0")
    return [None if cell is None else cell.decode(errors="replace") for cell in cells]


def by_treatment(found: Mapping[str, int], reveal: frozenset[str]) -> dict[str, object]:
    return {
        "masked": {kind: count for kind, count in found.items() if kind not in reveal},
        "revealed": {kind: count for kind, count in found.items() if kind in reveal},
    }
