"""What information_schema says of a name, and a cheap way to see that it would still say the same."""

import math
import re
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from protocols.database.upstream import QueryFailed
from protocols.sql.catalogue import Ask, TextRows

# A "relation", "function" or "procedure", or a database's "functions" or "tables"; then the database, and any name.
Fact = tuple[str, str, str]
Rows = tuple[tuple[str, ...], ...]
# It runs SHOW statements in one flight, waits for no lock, and gives the rows of each.
Show = Callable[[Sequence[str]], Awaitable[list[TextRows]]]
# What SHOW says of one table or view.
_Stamp = list[TextRows]

SYSTEM = ("information_schema", "performance_schema", "mysql", "sys")
ROUTINES = ("function", "procedure")
_BATCH = 20
_MOST_KNOWN = 2_000
_LONGEST_STAMP = 64_000
# A relation is stamped once it has been read so often, and after a failure so much later.
_READS_BEFORE_STAMP, _READS_AFTER_FAILURE = 2, 100
# The one part of a table's definition that changes with its rows. Names and strings before it are skipped.
_COUNTER = re.compile(
    r"(?:[^`'A]++|`[^`]*+`|'(?:[^'\\]++|\\.)*+'|A(?!UTO_INCREMENT=))*+(AUTO_INCREMENT=\d++ )", re.DOTALL
)


@dataclass
class _Known:
    rows: Rows
    reads_left: int = _READS_BEFORE_STAMP
    stamp: _Stamp | None = None
    # When the server was last asked about it.
    asked: float = -math.inf

    @property
    def is_view(self) -> bool:
        return any(row[:2] == ("table", "VIEW") for row in self.rows)


class FactReader:
    """The reader of facts, which asks the server every time.

    With `show`, a relation that is read often gets a stamp: its SHOW CREATE TABLE, which costs a twentieth of the
    look-up and has all that the look-up finds. While the server gives the same stamp, the rows are those from before.
    """

    def __init__(self, ask: Ask, mariadb: bool, show: Show | None = None) -> None:
        self._ask = ask
        self._mariadb = mariadb
        self._show = show
        self._known: dict[Fact, _Known] = {}

    async def read(self, facts: Collection[Fact]) -> dict[Fact, Rows]:
        if self._show is None:
            return await _look_up(self._ask, facts, self._mariadb)
        if len(self._known) > _MOST_KNOWN:
            self._known.clear()
        asked, known, found = time.monotonic(), self._known, {}
        stamped = [fact for fact in facts if fact in known and known[fact].stamp]
        for fact, stamp in (await self._stamps(stamped)).items():
            if stamp == known[fact].stamp:
                found[fact] = known[fact].rows
        if len(found) < len(facts):
            found |= await self._read_in_full([fact for fact in facts if fact not in found])
        for fact in found:
            known[fact].asked = asked
        return found

    def has_seen(self, facts: Mapping[Fact, Rows], since: float) -> bool:
        """Whether the server has been asked about each of these since then, and last gave these rows."""
        for fact, rows in facts.items():
            if (known := self._known.get(fact)) is None or known.asked < since or known.rows != rows:
                return False
        return True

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
                is_sure = fact in after and before[fact] == after[fact] and _covers(after[fact], known[fact])
                known[fact].stamp = after[fact] if is_sure else None
                known[fact].reads_left = 1 if is_sure else _READS_AFTER_FAILURE
            known[fact].reads_left -= 1
        return found

    async def _stamps(self, facts: Sequence[Fact]) -> dict[Fact, _Stamp]:
        """Leaves out what has gone, is locked, or may not be shown to the login."""
        if not (facts and self._show):
            return {}
        statements = [_showing(fact, self._known[fact].is_view) for fact in facts]
        try:
            results = iter(await self._show([each for own in statements for each in own]))
        except QueryFailed:
            apart = [await self._stamps([fact]) for fact in facts] if len(facts) > 1 else []
            return {fact: stamp for each in apart for fact, stamp in each.items()}
        return {
            fact: [_without_counter(next(results, [])) for _ in own]
            for fact, own in zip(facts, statements, strict=True)
        }


def _showing(fact: Fact, is_view: bool) -> list[str]:
    """The types of a view's columns can change while its definition does not."""
    name = _name(fact)
    return [f"SHOW CREATE TABLE {name}", *[f"SHOW COLUMNS FROM {name}"] * is_view]


def _can_be_stamped(fact: Fact, known: _Known) -> bool:
    return known.reads_left <= 0 and fact[0] == "relation" and bool(known.rows) and fact[1].lower() not in SYSTEM


def _covers(stamp: _Stamp, known: _Known) -> bool:
    """A grant can bring a table's other columns into sight, and change nothing in its definition."""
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


def _lookups(fact: Fact, mariadb: bool) -> list[tuple[tuple[str, ...], str]]:
    kind, schema, name = fact[0], _quoted(fact[1]), _quoted(fact[2])
    if kind == "functions":
        return [(("'function'", "routine_name"), f"routines WHERE routine_schema={schema} AND routine_type='FUNCTION'")]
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
