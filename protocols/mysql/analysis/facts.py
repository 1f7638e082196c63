"""What information_schema says of a name, and a cheap way to see that it would still say the same."""

import math
import re
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

from protocols.database.upstream import QueryFailed
from protocols.sql.catalogue import Ask, TextRows

# A "relation", "function" or "procedure", or a database's "functions" or "tables"; then the database, and any name.
Fact = tuple[str, str, str]
Rows = tuple[tuple[str, ...], ...]
# What SHOW says of one table or view, or the list of a database's functions.
_Stamp = list[TextRows]

SYSTEM = ("information_schema", "performance_schema", "mysql", "sys")
ROUTINES = ("function", "procedure")
# Statements that follow each other this closely are a burst: one metadata lock can serve more than one of them.
BURST_SECONDS = 0.05
_BATCH = 20
_MOST_KNOWN = 2_000
_LONGEST_STAMP = 64_000
# A relation is stamped once it has been read so often, and after a failure so much later.
_READS_BEFORE_STAMP, _READS_AFTER_FAILURE = 2, 100
# A table is locked once it has been read so often in a burst. A statement with a result reads it twice.
_READS_BEFORE_LOCK = 8
# The one part of a table's definition that changes with its rows. Names and strings before it are skipped.
_COUNTER = re.compile(
    r"(?:[^`'A]++|`[^`]*+`|'(?:[^'\\]++|\\.)*+'|A(?!UTO_INCREMENT=))*+(AUTO_INCREMENT=\d++ )", re.DOTALL
)


class Definitions(Protocol):
    """The source of stamps. Each method sends one flight, waits for no lock, and raises QueryFailed."""

    @property
    def transaction(self) -> int | None:
        """The number of the transaction whose locks are held at this moment."""

    async def show(self, statements: Sequence[str]) -> list[TextRows]: ...

    async def lock_and_show(self, tables: Sequence[str], statements: Sequence[str]) -> list[TextRows]:
        """First locks these tables in the transaction, where the server allows for one."""


@dataclass
class _Known:
    rows: Rows
    reads_left: int = _READS_BEFORE_STAMP
    stamp: _Stamp | None = None
    # When it was last read, and how many reads came before that in the same burst.
    read_at: float = -math.inf
    streak: int = 0
    # The transaction that locked it and then found its stamp.
    locked_by: int = -1

    def note_read(self, now: float) -> None:
        """A short pause only counts against a burst, since a busy relay makes some."""
        pause, self.read_at = now - self.read_at, now
        if pause < BURST_SECONDS:
            self.streak = min(self.streak + 1, 2 * _READS_BEFORE_LOCK)
        elif self.streak > 0:
            self.streak = self.streak // 2 if pause < 5 * BURST_SECONDS else 0

    @cached_property
    def is_table(self) -> bool:
        """Nothing else is locked, since opening a view can run its functions."""
        return not self.is_view and any(row[0] == "table" for row in self.rows)

    @cached_property
    def is_view(self) -> bool:
        return any(row[:2] == ("table", "VIEW") for row in self.rows)


class FactReader:
    """The reader of facts as they are at that moment.

    With `definitions`, a relation that is read often gets a stamp: its SHOW CREATE TABLE, which costs a twentieth of
    the look-up and has all that the look-up finds. While the stamp is the same, so are the rows. And while a table's
    metadata lock is held, so is the stamp.
    """

    def __init__(self, ask: Ask, mariadb: bool, definitions: Definitions | None = None) -> None:
        self._ask = ask
        self._mariadb = mariadb
        self._definitions = definitions
        self._known: dict[Fact, _Known] = {}

    async def read(self, facts: Collection[Fact]) -> dict[Fact, Rows]:
        if self._definitions is None:
            return await _look_up(self._ask, facts, self._mariadb)
        if len(self._known) > _MOST_KNOWN:
            self._known.clear()
        now, transaction, found, stamped = time.monotonic(), self._definitions.transaction, {}, []
        for fact in facts:
            if (known := self._known.get(fact)) and known.stamp:
                known.note_read(now)
                if known.locked_by == transaction:
                    found[fact] = known.rows
                else:
                    stamped.append(fact)
        # If one fact has to be looked up, the rest go in the same flight.
        if stamped and len(found) + len(stamped) == len(facts):
            found |= await self._read_by_stamps(stamped, self._definitions)
        if len(found) < len(facts):
            found |= await self._read_in_full([fact for fact in facts if fact not in found])
        return found

    async def _read_by_stamps(self, facts: Sequence[Fact], definitions: Definitions) -> dict[Fact, Rows]:
        """Leaves out those whose stamps differ, and forgets these stamps."""
        known, stamps = self._known, None
        if due := [fact for fact in facts if known[fact].streak >= _READS_BEFORE_LOCK and known[fact].is_table]:
            try:
                stamps = await self._shown(facts, partial(definitions.lock_and_show, list(map(_name, due))))
            except QueryFailed:
                for fact in due:
                    known[fact].streak = -_READS_AFTER_FAILURE
        transaction = definitions.transaction if stamps else None
        stamps = stamps or await self._stamps(facts)
        found = {fact: known[fact].rows for fact, stamp in stamps.items() if stamp == known[fact].stamp}
        for fact in set(facts) - found.keys():
            known[fact].stamp = None
        for fact in found.keys() & due:
            known[fact].locked_by = transaction or -1
        return found

    async def _read_in_full(self, facts: Sequence[Fact]) -> dict[Fact, Rows]:
        """A stamp counts only if it was the same before and after the look-up."""
        known = self._known
        due = [fact for fact in facts if fact in known and _can_be_stamped(fact, known[fact])]
        before = await self._stamps(due)
        found = await _look_up(self._ask, facts, self._mariadb)
        after = await self._stamps(list(before))
        for fact, rows in found.items():
            if fact not in known or known[fact].rows != rows:
                known[fact] = _Known(rows)
            elif fact in due:
                is_sure = fact in after and before[fact] == after[fact] and _covers(after[fact], fact, known[fact])
                known[fact].stamp = after[fact] if is_sure else None
                known[fact].reads_left = 1 if is_sure else _READS_AFTER_FAILURE
            known[fact].reads_left -= 1
        return found

    async def _stamps(self, facts: Sequence[Fact]) -> dict[Fact, _Stamp]:
        """Leaves out what has gone, is locked, or may not be shown to the login."""
        if not (facts and self._definitions):
            return {}
        try:
            return await self._shown(facts, self._definitions.show)
        except QueryFailed:
            apart = [await self._stamps([fact]) for fact in facts] if len(facts) > 1 else []
            return {fact: stamp for each in apart for fact, stamp in each.items()}

    async def _shown(
        self, facts: Sequence[Fact], show: Callable[[Sequence[str]], Awaitable[list[TextRows]]]
    ) -> dict[Fact, _Stamp]:
        statements = {fact: _showing(fact, self._known[fact].is_view) for fact in facts}
        results = iter(await show([each for own in statements.values() for each in own]))
        return {fact: [_without_counter(next(results, [])) for _ in own] for fact, own in statements.items()}


def lockable(facts: Mapping[Fact, Rows]) -> list[str]:
    """The quoted names of those that may be tables. MariaDB's catalogue leaves out one that is being renamed."""
    stored = ((fact, rows) for fact, rows in facts.items() if fact[0] == "relation" and fact[1].lower() not in SYSTEM)
    return [_name(fact) for fact, rows in stored if not _Known(rows).is_view]


def _showing(fact: Fact, is_view: bool) -> list[str]:
    """The types of a view's columns can change while its definition does not."""
    name = _name(fact)
    if fact[0] == "functions":
        return [f"SELECT routine_name FROM information_schema.{_functions(fact)} ORDER BY 1"]
    return [f"SHOW CREATE TABLE {name}", *[f"SHOW COLUMNS FROM {name}"] * is_view]


def _can_be_stamped(fact: Fact, known: _Known) -> bool:
    is_stored = fact[0] == "relation" and bool(known.rows) and fact[1].lower() not in SYSTEM
    return known.stamp is None and known.reads_left <= 0 and (is_stored or fact[0] == "functions")


def _covers(stamp: _Stamp, fact: Fact, known: _Known) -> bool:
    """A grant can bring a table's other columns into sight, and change nothing in its definition."""
    if fact[0] == "functions":
        return True
    if not (all(stamp) and len(stamp[0][0]) > 1 and (text := stamp[0][0][1]) and len(text) <= _LONGEST_STAMP):
        return False
    return known.is_view or text.count("\n  `") == sum(row[0] == "column" for row in known.rows)


def _without_counter(rows: TextRows) -> TextRows:
    match rows:
        case [[name, str(text)]] if "AUTO_INCREMENT=" in text and (found := _COUNTER.match(text, 0, _LONGEST_STAMP)):
            return [[name, text[: found.start(1)] + text[found.end(1) :]]]
    return rows


def _name(fact: Fact) -> str:
    return f"`{fact[1].replace('`', '``')}`.`{fact[2].replace('`', '``')}`"


def _quoted(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def _functions(fact: Fact) -> str:
    return f"routines WHERE routine_schema={_quoted(fact[1])} AND routine_type='FUNCTION'"


def _lookups(fact: Fact, mariadb: bool) -> list[tuple[tuple[str, ...], str]]:
    kind, schema, name = fact[0], _quoted(fact[1]), _quoted(fact[2])
    if kind == "functions":
        return [(("'function'", "routine_name"), _functions(fact))]
    if kind in ROUTINES:
        where = f"routine_schema={schema} AND routine_name={name} AND routine_type='{kind.upper()}'"
        return [(("routine_schema", "routine_name"), f"routines WHERE {where}")]
    if kind == "tables":
        return [(("'table'", "table_name"), f"tables WHERE table_schema={schema}")]
    where = f"WHERE table_schema={schema} AND table_name={name}"
    extra = "CONCAT_WS('|', extra, column_default)"
    columns = ("ordinal_position", "column_name", "data_type", extra, "generation_expression", "column_type")
    checks = f"check_constraints WHERE constraint_schema={schema} AND table_name={name}"
    return [
        (("'column'", *columns), f"columns {where}"),
        (("'table'", "table_type", "engine"), f"tables {where}"),
        (("'view'", "view_definition"), f"views {where}"),
        # MariaDB's JSON is text with a check.
        *([(("'check'", "check_clause"), checks)] if mariadb else []),
    ]


async def _look_up(ask: Ask, facts: Iterable[Fact], mariadb: bool) -> dict[Fact, Rows]:
    wanted = sorted(facts)
    found: list[list[tuple[str, ...]]] = [[] for _ in wanted]
    for start in range(0, len(wanted), _BATCH):
        selects = []
        for number, fact in enumerate(wanted[start : start + _BATCH], start):
            for columns, source in _lookups(fact, mariadb):
                cells = (f"CONVERT({each} USING utf8mb4) COLLATE utf8mb4_bin" for each in (*columns, *["''"] * 6)[:7])
                selects.append(f"SELECT {number}, {', '.join(cells)} FROM information_schema.{source}")
        for place, *row in await ask(" UNION ALL ".join(selects)):
            found[int(place or 0)].append(tuple(cell or "" for cell in row))
    for fact, rows in zip(wanted, found, strict=True):
        if fact[0] in ROUTINES:
            rows[:] = await _definition(ask, fact) if any(row[0] == fact[1] for row in rows) else []
    return {fact: tuple(sorted(rows)) for fact, rows in zip(wanted, found, strict=True)}


async def _definition(ask: Ask, fact: Fact) -> list[tuple[str, ...]]:
    """A routine's name, sql_mode, text and character set. The text in information_schema has lost its escapes."""
    rows = await ask(f"SHOW CREATE {fact[0].upper()} {_name(fact)}")
    return [tuple(cell or "" for cell in row[:4]) for row in rows]
