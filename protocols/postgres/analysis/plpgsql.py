"""A PL/pgSQL body as instructions. The server's grammar reads the SQL in it.

libpg_query's own PL/pgSQL parser will not do: it has no catalogue, so it rejects fields of row variables, and its tree
leaves out aliases and what RETURN NEXT returns.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from protocols.postgres.analysis import tokens
from protocols.postgres.analysis.bodies import (
    Unreadable,
    declared,
    expression,
    instruction,
    parsed,
    parsed_type,
    query,
    translated,
)
from protocols.postgres.analysis.tree import names, unwrap
from protocols.sql import ir
from protocols.sql.programs import (
    DYNAMIC,
    MESSAGE,
    RESULT,
    Assign,
    Declared,
    ProgramBuilder,
    Use,
    fetch,
    select,
    variable,
)

_NESTING = {"(": 1, "[": 1, ")": -1, "]": -1}
_LEVELS = ("debug", "log", "info", "notice", "warning", "exception")
_COUNTS = ("row_count", "pg_routine_oid", "pg_context")
_ANCHORED = re.compile(r"(.*?)\s*%\s*(row)?type", re.IGNORECASE | re.DOTALL)


class _Token(NamedTuple):
    # A sign, or a word that is not quoted, in small letters. Otherwise empty.
    key: str
    # What it stands for, if it can be a name.
    name: str
    start: int
    end: int


_END = _Token("", "", 0, 0)


def _scan(data: bytes) -> list[_Token]:
    found = []
    for kind, start, end in tokens.scan(data):
        piece = data[start:end]
        if kind == "word" and piece[:1] == b'"':
            found.append(_Token("", piece[1:-1][:63].decode(errors="ignore"), start, end))
        elif kind == "word":
            found.append(_Token(piece.lower().decode(), piece.lower()[:63].decode(errors="ignore"), start, end))
        elif kind not in ("space", "comment"):
            found.append(_Token(piece.decode() if kind == "sign" else "", "", start, end))
    return found


class PlpgsqlReader:
    """The reader of one body. `outputs` are the variables of the routine's OUT parameters."""

    def __init__(self, source: str, builder: ProgramBuilder, outputs: Sequence[str]) -> None:
        self._data = source.encode()
        self._tokens = _scan(self._data)
        self._at = 0
        self._builder = builder
        self._add = builder.instructions.append
        self._outputs = tuple(outputs)
        # For each open block None, and for each open CASE its subject.
        self._open: list[str | None] = []
        # The parameters of each cursor that is declared, and the cursors that have been opened.
        self._cursors: dict[str, tuple[str, ...]] = {}
        self._opened: set[str] = set()
        # The types and tables that its declarations name with no schema.
        self.types: set[str] = set()

    def read(self) -> None:
        self._builder.declare("found", Declared("other"))
        for name in ("sqlerrm", "sqlstate"):
            self._builder.alias(name, MESSAGE if name == "sqlerrm" else "found")
        while self._take("#"):
            self._at += 2
        while self._at < len(self._tokens):
            self._statement()

    def _peek(self, ahead: int = 0) -> _Token:
        return self._tokens[self._at + ahead] if self._at + ahead < len(self._tokens) else _END

    def _take(self, *keys: str) -> bool:
        if found := all(self._peek(ahead).key == key for ahead, key in enumerate(keys)):
            self._at += len(keys)
        return found

    def _name(self) -> str:
        self._at += 1
        if not (name := self._peek(-1).name):
            raise Unreadable("it cannot be parsed")
        return name

    def _until(self, *keys: str) -> str:
        """Takes the text up to one of these that is outside brackets, or to the end of the statement."""
        start, depth = self._at, 0
        while self._at < len(self._tokens) and (depth or self._peek().key not in (*keys, ";")):
            depth += _NESTING.get(self._peek().key, 0)
            self._at += 1
        return self._text(start, self._at)

    def _text(self, start: int, end: int) -> str:
        return self._data[self._tokens[start].start : self._tokens[end - 1].end].decode() if end > start else ""

    def _through(self, key: str) -> str:
        text = self._until(key)
        if not self._take(key):
            raise Unreadable("it cannot be parsed")
        return text

    def _decide(self, text: str, what: str) -> None:
        self._add(Use("condition", query(f"SELECT {text}"), what))

    def _statement(self) -> None:
        builder, key = self._builder, self._peek().key
        if self._take("<", "<"):
            builder.labels.add(self._name())
            self._take(">", ">")
        elif self._peek(1).key in (":", "=", "[", ".") and self._peek().name in (*builder.names, *builder.labels):
            target = self._target()
            self._take(":")
            self._through("=")
            self._add(Assign((target,), query(f"SELECT {self._until()}")))
        elif self._take("declare"):
            while self._peek().key != "begin":
                self._declaration()
        elif key in ("begin", "else", "loop", "exception", ";"):
            self._at += 1
            self._open += [None] * (key == "begin")
            builder.loops |= key == "loop"
        elif self._take("end"):
            if self._peek().key not in ("if", "loop"):
                del self._open[-1:]
            self._until()
        elif key in ("if", "elsif", "elseif", "while", "case", "when", "exit", "continue", "assert"):
            self._at += 1
            self._branch(key)
        elif key in ("for", "foreach"):
            self._at += 1
            self._loop(key)
        elif key in ("open", "fetch", "move", "close"):
            self._at += 1
            self._cursor(key)
        elif self._take("return"):
            self._return()
        elif self._take("raise"):
            self._raise()
        elif self._take("get"):
            self._diagnostics()
        elif self._take("perform"):
            self._add(Use("drop", query(f"SELECT {self._until()}")))
        elif not self._take("null"):
            self._sql()

    def _declaration(self) -> None:
        builder = self._builder
        if self._take("declare"):
            return
        name = self._name()
        if self._take("alias", "for"):
            builder.alias(name, self._target())
        elif any(self._take(*words, "cursor") for words in ((), ("scroll",), ("no", "scroll"))):
            formals = []
            if self._take("("):
                while self._peek(-1).key != ")":
                    formals.append(self._name())
                    builder.declare(formals[-1], self._type(self._until(",", ")")))
                    self._at += 1
            self._at += 1
            builder.declare(name, Declared())
            self._cursors[name] = tuple(formals)
            self._add(Assign((name,), query(self._until()), as_row=True))
        else:
            self._take("constant")
            written = self._until("collate", "not", "default", ":", "=")
            is_cursor = written.lower() == "refcursor"
            type_ = Declared() if is_cursor else self._type(written)
            self._until("not", "default", "=")
            builder.declare(name, replace(type_, not_null=self._take("not", "null")))
            self._until("default", "=")
            if self._take("default") or self._take("="):
                self._add(Assign((name,), query(f"SELECT {self._until()}")))
            elif is_cursor:
                self._cursors[name] = ()
        self._through(";")

    def _type(self, written: str) -> Declared:
        if not (anchored := _ANCHORED.fullmatch(written)):
            type_name = parsed_type(written)
            self._note_type(names(type_name["names"]))
            return declared(type_name)
        name = tuple(each.name for each in _scan(anchored[1].encode()) if each.name)
        self._note_type(name if anchored[2] else name[:-1])
        if anchored[2]:
            return Declared("named", name)
        return Declared("other", like=(name[-2], name[-1]) if len(name) > 1 else None)

    def _note_type(self, name: ir.Name) -> None:
        if len(name) == 1:
            self.types.add(name[0])

    def _target(self) -> str:
        """Returns a variable, with `[]` after it if only a part of it is meant."""
        names, name = self._builder.names, self._name()
        if name in self._builder.labels and self._peek().key == "." and self._peek(1).name in names:
            if name in names:
                raise Unreadable(f"{name} is both a label and a variable")
            self._at += 1
            name = self._name()
        if name not in names or name in self._cursors:
            raise Unreadable(f"it assigns to {name}, which is not a plain variable")
        whole = True
        while self._peek().key in (".", "["):
            whole = False
            if self._take("["):
                self._decide(self._through("]"), "a subscript")
            else:
                self._at += 2
        return names[name] + ("" if whole else "[]")

    def _targets(self) -> tuple[str, ...]:
        targets = [self._target()]
        while self._take(","):
            targets.append(self._target())
        return tuple(targets)

    def _branch(self, key: str) -> None:
        if key == "case":
            self._open.append(self._until("when"))
        elif key == "when":
            text, subject = self._through("then"), self._open[-1] if self._open else None
            if subject is None:
                self._builder.catches |= text.lower() not in ("no_data_found", "too_many_rows")
            else:
                self._decide(f"({subject}\n) IN ({text}\n)" if subject else text, "CASE")
        elif key == "while":
            self._decide(self._until("loop"), "WHILE")
        elif key == "assert":
            self._decide(self._until(), "ASSERT")
        elif key in ("exit", "continue"):
            self._until("when")
            if self._take("when"):
                self._decide(self._until(), f"{key.upper()} WHEN")
        else:
            self._decide(self._through("then"), "IF")

    def _loop(self, key: str) -> None:
        builder, start = self._builder, self._at
        self._until("in", "slice")
        self._through("in")
        if key == "for" and self._peek().name in self._cursors:
            name = self._tokens[start].name
            builder.declare(name, Declared())
            self._add(fetch(self._cursor_with_arguments(), (name,)))
            return
        if self._peek().key == "execute":
            raise Unreadable(DYNAMIC)
        self._take("array" if key == "foreach" else "reverse")
        first, text = self._at, self._until("loop")
        bounds = self._bounds(first) if key == "for" else None
        if bounds:
            builder.declare(self._tokens[start].name, Declared("other"))
            self._add(Assign((self._tokens[start].name,), select(ir.Variable())))
        end, self._at = self._at, start
        targets, self._at = self._targets(), end
        for bound in bounds or ():
            self._decide(bound, "the bounds of a FOR")
        if key == "foreach":
            self._decide(text, "the number of turns of a FOREACH")
            self._add(Assign(targets, select(ir.Call((ir.Subquery(query(f"SELECT {text}"), "value"),)))))
        elif not bounds:
            self._add(Assign(targets, query(text), as_row=True))

    def _bounds(self, start: int) -> list[str] | None:
        """The expressions of `low..high BY step`. The lexer takes the second dot of `..5` for part of the number."""
        depth = 0
        for at in range(start, self._at):
            token = self._tokens[at]
            depth += _NESTING.get(token.key, 0)
            if not depth and token.key == "." and self._data[token.end : token.end + 1] == b".":
                by = next((n for n in range(at, self._at) if self._tokens[n].key == "by"), self._at)
                high = self._data[token.end + 1 : self._tokens[by - 1].end].decode()
                return list(filter(None, (self._text(start, at), high, self._text(by + 1, self._at))))
        return None

    def _cursor_with_arguments(self) -> str:
        name = self._name()
        if name not in self._cursors:
            raise Unreadable("it uses a cursor that it does not declare")
        if self._take("("):
            given = expression(f"f({self._through(')')}\n)")
            assert isinstance(given, ir.Call)
            named = any(isinstance(each, ir.Call) and not each.callee for each in given.arguments)
            values = [ir.Call(given.arguments)] * len(given.arguments) if named else given.arguments
            self._add(Assign(self._cursors[name], select(*values)))
        return name

    def _cursor(self, key: str) -> None:
        if key == "open":
            name = self._cursor_with_arguments()
            self._until("for")
            if self._take("for"):
                if self._peek().key == "execute":
                    raise Unreadable(DYNAMIC)
                self._add(Assign((name,), query(self._until()), as_row=True))
            self._opened.add(name)
            # It is a portal of the session's, which the client could go on to fetch from.
            self._add(Use("escape", select(variable(name)), "a cursor that OPEN leaves within the client's reach"))
            return
        start = self._at
        self._until("into")
        name, direction = self._peek(-1).name, self._tokens[start : self._at - 1]
        if name not in self._opened:
            raise Unreadable("it uses a cursor that it does not open")
        if any(each.key == "(" or each.name in self._builder.names for each in direction):
            raise Unreadable("it moves a cursor by a computed count")
        if self._take("into"):
            self._add(fetch(name, self._targets()))

    def _return(self) -> None:
        if self._take("query"):
            if self._peek().key == "execute":
                raise Unreadable(DYNAMIC)
            rows = query(self._until())
            self._add(Assign(self._outputs or (RESULT,), rows, as_row=True))
            return
        self._take("next")
        if text := self._until():
            self._add(Assign((RESULT,), query(f"SELECT {text}")))

    def _raise(self) -> None:
        self._at += self._peek().key in _LEVELS
        self._until(",", "using")
        while self._take(","):
            self._add(Use("escape", query(f"SELECT {self._until(',', 'using')}"), "the message of a RAISE"))
        while self._take("using") or self._take(","):
            self._through("=")
            self._add(Use("escape", query(f"SELECT {self._until(',')}"), "the message of a RAISE"))

    def _diagnostics(self) -> None:
        self._through("diagnostics")
        while self._peek().key != ";":
            target = self._target()
            self._through("=")
            self._add(Assign((target,), select(ir.Variable() if self._name() in _COUNTS else variable(MESSAGE))))
            self._take(",")

    def _sql(self) -> None:
        if self._peek().key == "execute":
            raise Unreadable(DYNAMIC)
        pieces, targets = [], tuple[str, ...]()
        while True:
            pieces.append(self._until("into"))
            if not self._take("into"):
                break
            if self._peek(-2).key in ("insert", "merge"):
                pieces.append("INTO")
            else:
                self._take("strict")
                targets = self._targets()
        text = "\n".join(pieces)
        tree = parsed(text)
        kind, body = unwrap(tree)
        if targets and kind != "CallStmt":
            self._add(Assign(targets, query(text), as_row=True))
        elif kind == "CallStmt":
            call = translated({"FuncCall": body["funccall"]})
            if not isinstance(call, ir.Call) or call.callee is None or targets:
                raise Unreadable("it cannot be parsed")
            self._add(Use("drop", select(replace(call, callee=replace(call.callee, kind="procedure")))))
        else:
            self._builder.instructions += instruction(tree)
