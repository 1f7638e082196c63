"""Reads a few of a table's values. They are judged and dropped, and never stored."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass
from time import monotonic

from protocols.contract import Code, Malformed, Refused
from protocols.sql.catalogue import Ask
from protocols.sql.schema import Attribute, Relation

ROWS = 100
# The longest that a statement waits for one sample, and for the connection that reads it.
SECONDS, CONNECT_SECONDS = 10, 3
# Columns that are NULL in all those rows are looked for among this many.
_FURTHER = 10_000
_LONGEST_TEXT, _LONGEST_DOCUMENT = 500, 4000
# After a wait that came to nothing, this many times as long passes before the next.
PATIENCE = 20


class Backoff:
    """The pause after a login could get no further connection, as behind a pooler whose last one the session holds."""

    def __init__(self) -> None:
        self._until = 0.0

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Raises Refused during a pause."""
        if (began := monotonic()) < self._until:
            raise Refused(Code.UNREACHABLE, "it had no connection to spare")
        try:
            yield
        except (Refused, Malformed, OSError, EOFError) as error:
            if not (isinstance(error, Refused) and error.code == Code.ENDED):
                self._until = began + PATIENCE * min(monotonic() - began, CONNECT_SECONDS)
            raise


@dataclass(frozen=True)
class Sampler:
    """The reader of samples, on a connection that is not the user's."""

    connect: Callable[[], AbstractAsyncContextManager[Ask]]
    quote: str
    # The dialect's expression for a column's first characters, with `{}` for the column and for their number.
    cut: str
    # Its test of whether the login may read a column, with `{}` for the table's and the column's name in hex. It is
    # None where the catalogue lists no others.
    may_read: str | None = None

    async def read(self, relation: Relation, columns: Sequence[Attribute]) -> dict[str, list[str]]:
        """Each column's values, without NULLs. A table that cannot be read, as under a lock, gives none."""
        samples: dict[str, list[str]] = {column.name: [] for column in columns}
        table = f"{self._quoted(relation.schema)}.{self._quoted(relation.name)}"
        try:
            async with self.connect() as ask:
                if self.may_read:
                    tests = (self.may_read.format(table.encode().hex(), each.name.encode().hex()) for each in columns)
                    (rights,) = await ask(f"SELECT {', '.join(tests)}")
                    columns = [column for column, right in zip(columns, rights, strict=True) if right == "t"]
                is_longer = columns and await self._add(ask, columns, table, samples) == ROWS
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
