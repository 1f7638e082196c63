"""Reads a few of a table's values. They are judged and dropped, and never stored."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from protocols.contract import Malformed, Refused
from protocols.sql.catalogue import Ask
from protocols.sql.schema import Attribute, Relation

ROWS = 100
# The longest that a statement waits for one sample.
SECONDS = 10
# Columns that are NULL in all those rows are looked for among this many.
_FURTHER = 10_000
_LONGEST_TEXT, _LONGEST_DOCUMENT = 500, 4000


@dataclass(frozen=True)
class Sampler:
    """The reader of samples, on a connection that is not the user's."""

    connect: Callable[[], AbstractAsyncContextManager[Ask]]
    quote: str
    # The dialect's expression for a column's first characters, with `{}` for the column and for their number.
    cut: str

    async def read(self, relation: Relation, columns: Sequence[Attribute]) -> dict[str, list[str]]:
        """Each column's values, without NULLs. A table that cannot be read, as under a lock, gives none."""
        samples: dict[str, list[str]] = {column.name: [] for column in columns}
        table = f"{self._quoted(relation.schema)}.{self._quoted(relation.name)}"
        try:
            async with self.connect() as ask:
                is_longer = await self._add(ask, columns, table, samples) == ROWS
                if is_longer and (blank := [column for column in columns if not samples[column.name]]):
                    names = [self._quoted(column.name) for column in blank]
                    present = " OR ".join(f"{name} IS NOT NULL" for name in names)
                    source = f"(SELECT {', '.join(names)} FROM {table} LIMIT {_FURTHER}) s WHERE {present}"
                    await self._add(ask, blank, source, samples)
        except (Refused, Malformed, OSError, EOFError):
            pass
        return samples

    async def _add(self, ask: Ask, columns: Sequence[Attribute], source: str, samples: dict[str, list[str]]) -> int:
        cells = (
            self.cut.format(self._quoted(each.name), _LONGEST_DOCUMENT if each.form == "json" else _LONGEST_TEXT)
            for each in columns
        )
        rows = await ask(f"SELECT {', '.join(cells)} FROM {source} LIMIT {ROWS}")
        for column, values in zip(columns, zip(*rows, strict=True), strict=False):
            samples[column.name] += filter(None, values)
        return len(rows)

    def _quoted(self, name: str) -> str:
        return self.quote + name.replace(self.quote, self.quote * 2) + self.quote
