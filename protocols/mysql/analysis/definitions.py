import re
from collections.abc import Iterator

from protocols.mysql.analysis import queries
from protocols.mysql.analysis.cursor import TokenCursor, skeleton, spelling
from protocols.mysql.analysis.elements import ElementTranslator
from protocols.mysql.analysis.expressions import Notes
from protocols.mysql.analysis.tokens import NotUnderstood
from protocols.mysql.analysis.writes import starts_query
from protocols.sql import ir

Steps = Iterator[ir.Step]

# Any other engine keeps its rows in other tables, files or servers.
ENGINES = re.compile(r"innodb|myisam|aria|memory|heap|csv|archive|blackhole|rocksdb|ndbcluster", re.IGNORECASE)
_OPTION = re.compile(
    r"AUTO_INCREMENT|AVG_ROW_LENGTH|CHARSET|CHECKSUM|COLLATE|COMMENT|COMPRESSION|DELAY_KEY_WRITE|ENCRYPTION|ALGORITHM"
    r"|KEY_BLOCK_SIZE|M(AX|IN)_ROWS|PACK_KEYS|PAGE_CHECKSUM|ROW_FORMAT|STATS_\w+|TRANSACTIONAL|LOCK|TABLESPACE"
)
_EXISTENCE = ("IF NOT EXISTS", "IF EXISTS")
_PROGRAMS = ("PROCEDURE", "FUNCTION", "TRIGGER", "EVENT")


class DefinitionTranslator:
    """The translator of MySQL's CREATE, ALTER, RENAME and DROP into the IR."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        # The temporary table that is made, the tables that are dropped, and those that are renamed.
        self.temporary: ir.Name | None = None
        self.dropped: list[ir.Name] = []
        self.renamed: list[tuple[ir.Name, ir.Name]] = []
        # The view that is made or replaced, and the columns that are dropped.
        self.view: ir.Name | None = None
        self.dropped_columns: set[str] = set()

    def create(self, cursor: TokenCursor) -> Steps:
        verb = cursor.need("CREATE", "ALTER").lower()
        replacing = bool(cursor.take("OR REPLACE"))
        temporary = bool(cursor.take("TEMPORARY"))
        traits = _characteristics(cursor)
        kind = cursor.next().key
        cursor.take(*_EXISTENCE)
        if kind == "TABLE" and verb == "create":
            name = cursor.table()
            self.temporary = name if temporary else None
            yield ir.Effect("create", name, "new")
            yield from [ir.Effect("drop", name)] if replacing else ()
            yield from self._table(name, cursor)
        elif kind == "TABLE":
            name = cursor.table()
            yield ir.Effect("alter", name)
            for command in cursor.parts():
                yield from self._command(name, command, ignoring="IGNORE" in traits)
        elif kind == "VIEW":
            self.view = name = cursor.table()
            yield from (ir.Effect(each, name, "new") for each in dict.fromkeys([verb, *["alter"] * replacing]))
            cursor.through("AS")
            body = cursor.until("WITH CHECK OPTION", "WITH CASCADED CHECK OPTION", "WITH LOCAL CHECK OPTION")
            yield ir.Sink(queries.query(body.rest(), self._notes), None)
        elif kind == "INDEX":
            cursor.through("ON")
            name = cursor.table()
            yield ir.Effect("create", name)
            elements = ElementTranslator(self._notes)
            elements.key(cursor.group(), unique="UNIQUE" in traits)
            yield elements.define(name)
        elif kind in ("DATABASE", "SCHEMA"):
            name = cursor.table()
            yield ir.Effect(verb, name, "plain")
            yield from _drop_database(name) if replacing else ()
        elif kind in ("USER", "ROLE"):
            yield from (ir.Effect(verb, (part.word(),), "plain") for part in cursor.parts())
        else:
            yield ir.Effect(verb, cursor.dotted() if kind in _PROGRAMS else ("",), "plain")
            why = "a stored program may do anything" if kind in _PROGRAMS else "its effects cannot be worked out"
            raise NotUnderstood(why)

    def _table(self, name: ir.Name, cursor: TokenCursor) -> Steps:
        if cursor.take("LIKE", "( LIKE"):
            yield ir.Define(name, (), True, parents=(cursor.table(),))
            return
        elements = ElementTranslator(self._notes)
        if cursor.sees("(") and not starts_query(cursor):
            for element in cursor.group().parts():
                yield from elements.add(element)
        yield elements.define(name, new=True)
        _options(cursor)
        if cursor.take("PARTITION BY"):
            # Which partition a row is in would tell of its values.
            keys = (ir.Kept(ir.Reference((each,)), "value", "a partitioned table") for each in elements.columns)
            yield ir.Define(name, tuple(keys), True, tuple(elements.columns))
            if cursor.has("SELECT", "TABLE", "DIRECTORY", "CONNECTION"):
                raise NotUnderstood("the bastion cannot follow its partitions")
            return
        cursor.skip("IGNORE", "REPLACE", "AS")
        if cursor:
            yield ir.Sink(queries.query(cursor.rest(), self._notes), f"the new table {name[-1]}", name[-1])

    def _command(self, name: ir.Name, cursor: TokenCursor, *, ignoring: bool) -> Steps:
        elements = ElementTranslator(self._notes, ignoring=ignoring)
        if cursor.has("PARTITION", "PARTITIONING", "VERSIONING"):
            yield ir.Move(name)
            if cursor.has("TABLE", "DIRECTORY", "CONNECTION"):
                raise NotUnderstood("it moves rows between a partition and something else")
            if cursor.has("REFERENCES", "RENAME", "ENGINE"):
                raise NotUnderstood("it changes partitions or versioning and something else; use a statement for each")
            yield from [ir.Effect("truncate", name, no_where=True)] if cursor.has("TRUNCATE", "DROP") else ()
            return
        verb = cursor.take("ADD", "MODIFY", "CHANGE", "ALTER", "DROP", "RENAME", "CONVERT TO", "ORDER BY")
        of_column = cursor.take("COLUMN")
        cursor.take(*_EXISTENCE)
        if verb == "ADD":
            for element in cursor.group().parts() if cursor.sees("(") else [cursor.until()]:
                yield from elements.add(element)
        elif verb in ("MODIFY", "CHANGE") or (verb == "RENAME" and of_column):
            old = new = elements.column(cursor)
            cursor.take("TO")
            if verb != "MODIFY" and (new := elements.column(cursor)) != old:
                yield ir.Move(name, old, new)
            if verb != "RENAME":
                yield from elements.modify(name, old, cursor)
        elif verb == "DROP":
            self.dropped_columns.update(
                skeleton(spelling(each, cursor.dialect)) for each in cursor.rest() if each.kind in ("word", "name")
            )
        elif verb == "ALTER" and cursor.until("SET DEFAULT") and cursor.take("SET DEFAULT"):
            elements.default(cursor)
        elif verb == "RENAME" and not cursor.sees("INDEX", "KEY"):
            cursor.take("TO", "AS", "=")
            yield from self._rename(name, cursor.table())
        elif verb == "CONVERT TO" and cursor.take("CHARACTER SET UTF8MB4", "CHARSET UTF8MB4"):
            # Every character fits, and the server widens a column that needs it.
            _options(cursor)
            cursor.finish()
        elif verb in ("CONVERT TO", "ORDER BY"):
            yield ir.Move(name)
        elif not verb and not cursor.take("DISABLE KEYS", "ENABLE KEYS", "FORCE"):
            _options(cursor)
            cursor.finish()
        yield elements.define(name)

    def rename(self, cursor: TokenCursor) -> Steps:
        cursor.need("RENAME TABLE", "RENAME TABLES")
        cursor.take(*_EXISTENCE)
        for part in cursor.parts():
            old = part.table()
            part.need("TO")
            yield ir.Effect("alter", old)
            yield from self._rename(old, part.table())

    def _rename(self, old: ir.Name, new: ir.Name) -> Steps:
        if any(old[-1] == earlier[-1] for _, earlier in self.renamed):
            raise NotUnderstood("it renames one table twice; use a statement for each")
        self.renamed.append((old, new))
        yield ir.Effect("create", new, "new")
        yield ir.Move(old, None, new[-1], new[0] if len(new) > 1 else "")

    def drop(self, cursor: TokenCursor) -> Steps:
        cursor.need("DROP")
        temporary = bool(cursor.take("TEMPORARY"))
        kind = cursor.next().key
        cursor.take(*_EXISTENCE)
        if kind in ("TABLE", "TABLES", "VIEW", "SEQUENCE"):
            names = [part.table() for part in cursor.parts()]
            self.dropped = names if kind.startswith("TABLE") else []
            yield from (ir.Effect("drop", name, temporary=temporary) for name in names)
        elif kind == "INDEX":
            cursor.through("ON")
            yield ir.Effect("alter", cursor.table())
        elif kind in ("DATABASE", "SCHEMA"):
            yield from _drop_database(cursor.table())
        elif kind in (*_PROGRAMS, "USER", "ROLE"):
            yield from (ir.Effect("drop", part.dotted(), "plain") for part in cursor.parts())
        elif kind != "PREPARE":
            yield ir.Effect("drop", ("",), "plain")
            raise NotUnderstood("its effects cannot be worked out")


def _drop_database(name: ir.Name) -> Steps:
    yield ir.Effect("drop", name, "plain")
    yield ir.Cascade("drop", name, schema=True)


def _characteristics(cursor: TokenCursor) -> set[str]:
    traits = set[str]()
    while True:
        if cursor.take("ALGORITHM =", "SQL SECURITY"):
            cursor.next()
        elif cursor.take("DEFINER ="):
            cursor.next()
            if not cursor.take("( )") and cursor.peek().kind == "variable":
                cursor.next()
        elif trait := cursor.take("UNIQUE", "FULLTEXT", "SPATIAL", "ONLINE", "IGNORE", "AGGREGATE"):
            traits.add(trait)
        else:
            return traits


def _options(cursor: TokenCursor) -> None:
    while True:
        cursor.skip("DEFAULT", ",")
        if cursor.take("ENGINE"):
            cursor.take("=")
            if not ENGINES.fullmatch(cursor.word()):
                raise NotUnderstood("its engine may read other tables, files or servers")
        elif cursor.take("CHARACTER SET") or (_OPTION.fullmatch(cursor.peek().key) and cursor.next()):
            cursor.take("=")
            cursor.next()
        else:
            return
