"""A stored function or procedure as a program, from the text of SHOW CREATE."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from protocols.mysql.analysis import queries, settings, statements, tokens
from protocols.mysql.analysis.cursor import TokenCursor, skeleton
from protocols.mysql.analysis.expressions import DIAGNOSTICS, Notes
from protocols.mysql.analysis.tokens import Dialect, NotUnderstood, Token
from protocols.sql import ir
from protocols.sql.programs import (
    DYNAMIC,
    MESSAGE,
    RESULT,
    Assign,
    Declared,
    Formal,
    Program,
    ProgramBuilder,
    Use,
    fetch,
    select,
    variable,
)

_READABLE = re.compile(r"utf8(mb[34])?|latin1|ascii")
_CHARACTERISTICS = (
    *("LANGUAGE SQL", "NOT DETERMINISTIC", "DETERMINISTIC", "CONTAINS SQL", "NO SQL", "READS SQL DATA"),
    *("MODIFIES SQL DATA", "SQL SECURITY DEFINER", "SQL SECURITY INVOKER"),
)
_QUERIES = ("SELECT", "WITH", "(", "TABLE")
_PLAIN = (*_QUERIES, "INSERT", "REPLACE", "UPDATE", "DELETE", "DO", "CALL", "SET", "TRUNCATE")
_TRANSACTIONS = ("START TRANSACTION", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE SAVEPOINT")


@dataclass(frozen=True)
class StoredProgram:
    """A program, with the names that were met in each of its statements."""

    program: Program
    notes: tuple[Notes, ...] = ()


@lru_cache(maxsize=256)
def read(schema: str, name: str, mode: str, text: str, charset: str, server: Dialect) -> StoredProgram:
    dialect = replace(server, modes=settings.modes(mode), utf8=charset.startswith("utf8"))
    reader = _Reader(dialect)
    try:
        if not text:
            privilege = "SELECT on mysql.proc" if server.mariadb else "the SHOW_ROUTINE privilege"
            raise NotUnderstood(f"the login may not read its body, which needs {privilege}")
        if not settings.is_understood(mode) or not _READABLE.fullmatch(charset):
            raise NotUnderstood("it was made under a sql_mode or a character set that the bastion cannot read")
        # Its literals are not the statement's, so their places are moved to before the start of that.
        found = [each._replace(start=each.start - len(text) - 1) for each in tokens.scan(text, dialect)]
        if any(each.kind == "odd" for each in found):
            raise NotUnderstood("it cannot be parsed")
        formals = reader.read(TokenCursor(statements.significant(found), dialect))
        return StoredProgram(reader.builder.build(schema, name, formals), tuple(reader.notes))
    except (NotUnderstood, RecursionError) as error:
        why = str(error) if isinstance(error, NotUnderstood) else "it is too deeply nested to follow"
    return StoredProgram(Program(schema, name, (Formal("", default=ir.Constant(), variadic=True),), doubt=why))


class _Reader:
    def __init__(self, dialect: Dialect) -> None:
        self.builder = ProgramBuilder()
        self.notes: list[Notes] = []
        self._add = self.builder.instructions.append
        self._dialect = dialect
        # The variables of each open block. An open CASE has its subject in place of them.
        self._open: list[set[str] | Sequence[Token]] = [set()]
        # While a handler's statement is read, the number of blocks that are open around it.
        self._handling: int | None = None

    def read(self, cursor: TokenCursor) -> tuple[Formal, ...]:
        cursor.until("FUNCTION", "PROCEDURE")
        if cursor.peek(-1).key == "AGGREGATE":
            raise NotUnderstood("it is a stored aggregate")
        cursor.next()
        cursor.dotted()
        formals = tuple(map(self._formal, cursor.group().parts()))
        if cursor.take("RETURNS"):
            self.builder.variables[RESULT] = _type(cursor)
        while cursor.take(*_CHARACTERISTICS) or (cursor.take("COMMENT") and cursor.next()):
            pass
        while cursor:
            if cursor.sees(";") and len(self._open) <= (self._handling or 0):
                self._handling = None
            self._statement(cursor)
        return formals

    def _formal(self, cursor: TokenCursor) -> Formal:
        mode, name = cursor.take("INOUT", "IN", "OUT"), cursor.word().lower()
        declared = _type(cursor)
        self._declare(name, declared)
        default = queries.expression(cursor, self._notes()) if cursor.take("DEFAULT") else None
        return Formal(name, mode != "OUT", mode in ("OUT", "INOUT"), declared, default)

    def _notes(self) -> Notes:
        self.notes.append(Notes(self._dialect))
        return self.notes[-1]

    def _declare(self, name: str, declared: Declared) -> None:
        self.builder.declare(name, declared)
        self._notes().columns.add(name)
        if isinstance(block := self._open[-1], set):
            block.add(name)

    def _is_variable(self, token: Token) -> bool:
        name = tokens.value(token, self._dialect).lower() if token.kind in ("word", "name") else ""
        return any(name in block for block in self._open if isinstance(block, set))

    def _target(self, cursor: TokenCursor) -> str:
        """Returns a variable, with `[]` after it if only a field of it is meant, or "" for a user variable."""
        if cursor.peek().kind == "variable" and not cursor.next().text.startswith("@@"):
            return ""
        if not self._is_variable(cursor.peek()):
            raise NotUnderstood("it writes to a file, or to what is not one of its variables")
        name, *fields = cursor.dotted()
        return name.lower() + "[]" * bool(fields)

    def _targets(self, cursor: TokenCursor) -> tuple[str, ...]:
        targets = [self._target(cursor)]
        while cursor.take(","):
            targets.append(self._target(cursor))
        return tuple(targets)

    def _assign(self, targets: tuple[str, ...], query: ir.Query, *, as_row: bool = False) -> None:
        self._add(Assign(targets, query, as_row) if all(targets) else ir.Sink(query, "a user variable"))
        if any(targets) and not all(targets):
            self._add(Assign(targets, query))

    def _value(self, cursor: TokenCursor) -> ir.Query:
        return select(queries.expression(cursor, self._notes()))

    def _decide(self, cursor: TokenCursor, what: str, end: str, subject: Sequence[Token] = ()) -> None:
        found = _expression(cursor, end)
        cursor.need(end)
        if subject:
            words = queries.words
            found = [*words("("), *subject, *words(") = ("), *found, *words(")")]
        self._add(Use("condition", self._value(TokenCursor(found, self._dialect)), what))

    def _statement(self, cursor: TokenCursor) -> None:
        builder = self.builder
        if cursor.peek(1).key == ":":
            cursor.at += 2
        elif key := cursor.take("BEGIN NOT ATOMIC", "BEGIN", "ELSE", "LOOP", "REPEAT", ";"):
            self._open += [set()] if key.startswith("BEGIN") else []
            builder.loops |= key in ("LOOP", "REPEAT")
        elif cursor.take("END"):
            if not cursor.take("IF", "LOOP", "WHILE", "REPEAT", "FOR") and len(self._open) > 1:
                self._open.pop()
            cursor.until(";")
        elif cursor.take("IF", "ELSEIF"):
            self._decide(cursor, "IF", "THEN")
        elif cursor.take("WHILE"):
            builder.loops = True
            self._decide(cursor, "WHILE", "DO")
        elif cursor.take("UNTIL"):
            self._decide(cursor, "UNTIL", "END")
            cursor.until(";")
        elif cursor.take("CASE"):
            self._open.append(_expression(cursor, "WHEN"))
        elif cursor.take("WHEN"):
            self._decide(cursor, "CASE", "THEN", () if isinstance(subject := self._open[-1], set) else subject)
        elif cursor.take("DECLARE"):
            self._declaration(cursor)
        else:
            self._simple(cursor.until(";"))

    def _declaration(self, cursor: TokenCursor) -> None:
        if cursor.take("CONTINUE HANDLER FOR", "EXIT HANDLER FOR"):
            # The handler's own statement comes next.
            self._handling = self._handling or len(self._open)
            while cursor.peek(-1).key in ("FOR", ","):
                if not cursor.take("NOT FOUND"):
                    cursor.take("SQLSTATE VALUE", "SQLSTATE")
                    self.builder.catches |= cursor.next().text not in ("'02000'", "1329")
                cursor.take(",")
            return
        cursor = cursor.until(";")
        names = [cursor.word().lower()]
        while cursor.take(","):
            names.append(cursor.word().lower())
        if cursor.take("CURSOR"):
            cursor.need("FOR")
            self.builder.declare(f"cursor {names[0]}", Declared())
            self._add(Assign((f"cursor {names[0]}",), queries.query(cursor.rest(), self._notes()), as_row=True))
        elif not cursor.take("CONDITION"):
            declared = _type(cursor)
            cursor.until("DEFAULT")
            value = self._value(cursor) if cursor.take("DEFAULT") else None
            for name in names:
                self._declare(name, declared)
                self.builder.instructions += [Assign((name,), value)] if value else []

    def _simple(self, cursor: TokenCursor) -> None:
        if cursor.take("LEAVE", "ITERATE", "CLOSE", "OPEN"):
            cursor.word()
            cursor.finish()
        elif cursor.take("RETURN"):
            self._add(Assign((RESULT,), self._value(cursor)))
        elif cursor.take("FETCH"):
            cursor.take("NEXT FROM", "FROM")
            name = f"cursor {cursor.word().lower()}"
            cursor.need("INTO")
            self._add(fetch(name, self._targets(cursor)))
        elif key := cursor.take("SIGNAL", "RESIGNAL"):
            cursor.until("SET")
            for part in cursor.parts() if cursor.take("SET") else ():
                # With another number, the server's own text could pass for one that quotes no value.
                if skeleton(part.through("=").peek().text) == "mysql_errno" and key == "RESIGNAL":
                    self._add(Use("escape", select(variable(MESSAGE)), "the message of a RESIGNAL"))
                self._add(Use("escape", self._value(part), f"the message of a {key}"))
        elif cursor.take("GET"):
            cursor.through("DIAGNOSTICS")
            if cursor.has("CONDITION", "NUMBER") and not self._handling:
                # These may be what the session's last statement left.
                self._add(Use("drop", ir.Query(ir.Select((), (ir.Table(DIAGNOSTICS),)))))
            if cursor.take("CONDITION"):
                cursor.next()
            for part in cursor.parts():
                target, item = self._target(part), part.need("=") and part.next().key
                self._assign((target,), select(ir.Variable() if item == "ROW_COUNT" else variable(MESSAGE)))
        elif cursor.take("SET"):
            for part in cursor.parts():
                self._set(part)
        elif cursor.sees("PREPARE", "EXECUTE"):
            raise NotUnderstood(DYNAMIC)
        elif not cursor.sees(*_TRANSACTIONS):
            self._sql(cursor)

    def _set(self, cursor: TokenCursor) -> None:
        if self._is_variable(cursor.peek()):
            target = self._target(cursor)
            cursor.need("=", ":=")
            self._add(Assign((target,), self._value(cursor)))
        else:
            self._sql(TokenCursor([*queries.words("SET"), *cursor.rest()], self._dialect))

    def _sql(self, cursor: TokenCursor) -> None:
        if not cursor.sees(*_PLAIN):
            key = cursor.peek().key
            raise NotUnderstood(f"it has a {key} statement" if key.isalpha() else "it cannot be parsed")
        found, targets = cursor.tokens, tuple[str, ...]()
        if cursor.sees(*_QUERIES):
            before = cursor.until("INTO").tokens
            targets = self._targets(cursor) if cursor.take("INTO") else ()
            found = [*before, *cursor.rest()]
        translation = statements.translate(found, self._dialect, {})
        script = translation.script
        self.notes.append(translation.notes)
        if translation.settings.unreadable or any(name.startswith("@@") for name in translation.settings.changes):
            raise NotUnderstood("it changes how the server reads statements")
        for step in script.steps:
            self._add(step if isinstance(step, ir.Effect | ir.Sink | ir.Doubt) else ir.Doubt("it changes definitions"))
        if script.query and targets:
            self._assign(targets, script.query, as_row=True)
        elif script.query:
            is_silent = isinstance(script.query.body, ir.Write) and not script.query.body.returning
            self._add(Use("drop" if is_silent else "result", script.query))


def _expression(cursor: TokenCursor, end: str) -> Sequence[Token]:
    """Takes the tokens up to a word that is outside any CASE of their own."""
    start, depth = cursor.at, 0
    while True:
        cursor.until(end, "CASE", "END", ";")
        key = cursor.peek().key
        if key in ("", ";") or (key == end and not depth):
            return cursor.tokens[start : cursor.at]
        depth += {"CASE": 1, "END": -1}.get(cursor.next().key, 0)


def _type(cursor: TokenCursor) -> Declared:
    if cursor.take("ROW TYPE OF"):
        return Declared("named", cursor.table())
    if cursor.take("TYPE OF"):
        *table, column = cursor.dotted()
        return Declared("other", like=(table[-1], column.lower()) if table else None)
    if (key := cursor.next().key) == "ROW":
        raise NotUnderstood("it has a variable of a ROW type")
    if cursor.sees("("):
        cursor.group()
    name = key.lower() + " unsigned" * bool(cursor.sees("UNSIGNED"))
    while cursor.take("UNSIGNED", "SIGNED", "ZEROFILL", "BINARY", "PRECISION") or (
        cursor.take("CHARSET", "CHARACTER SET", "COLLATE") and cursor.next()
    ):
        pass
    if key in ("TEXT", "MEDIUMTEXT", "LONGTEXT"):
        return Declared("text" if key == "LONGTEXT" else "long")
    if key == "JSON":
        return Declared("json")
    if key in ("VARCHAR", "CHAR", "TINYTEXT", "NVARCHAR", "NCHAR"):
        return Declared("bounded")
    return Declared("other", () if key in ("DECIMAL", "NUMERIC", "DEC", "FLOAT", "DOUBLE") else (name,))
