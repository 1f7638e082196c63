"""Any MySQL statement in the IR. What is not listed here is not understood."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from protocols.mysql.analysis import loading, queries, show, writes
from protocols.mysql.analysis.cursor import TokenCursor
from protocols.mysql.analysis.definitions import DefinitionTranslator
from protocols.mysql.analysis.expressions import Notes, select
from protocols.mysql.analysis.settings import SetTranslator, skip_statement_settings
from protocols.mysql.analysis.tokens import Dialect, NotUnderstood, Token
from protocols.sql import ir
from protocols.sql.delimited import DelimitedFormat

_FREE = ("START TRANSACTION", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE SAVEPOINT", "UNLOCK", "DEALLOCATE", "HELP")
_UPKEEP = ("ANALYZE", "OPTIMIZE", "CHECK", "REPAIR")
_DATA = ("SELECT", "WITH", "(", "INSERT", "REPLACE", "UPDATE", "DELETE", "TABLE")
_DYNAMIC = "SQL in a string is not followed; send the statement itself, or have the driver prepare it"
_UNFOLLOWED = {
    "PREPARE": _DYNAMIC,
    "EXECUTE": _DYNAMIC,
    "HANDLER": "HANDLER reads rows by their keys; use SELECT",
    "CHECKSUM": "a checksum is computed from every column",
    "GET": "diagnostics may quote values",
}


@dataclass
class Translation:
    """A statement in the IR, with what it does to its session."""

    notes: Notes
    definitions: DefinitionTranslator
    settings: SetTranslator
    script: ir.Script = field(default_factory=ir.Script)
    # Its first word. An EXPLAIN is "PLAN" if it gives a table with no values in it, and otherwise "EXPLAIN".
    kind: str = ""
    database: str | None = None
    # The format of the file that LOAD DATA reads. None if its fields cannot be told apart.
    file_format: DelimitedFormat | None = None
    # What must be taken out of the rows of a SHOW.
    redaction: show.Redaction | None = None


def significant(tokens: Sequence[Token]) -> list[Token]:
    """Drops comments, and turns a keyword that touches a dot into a name."""
    kept = [each for each in tokens if each.kind not in ("mark", "skipped")]
    for place in [place for place, each in enumerate(kept) if each.key == "."]:
        dot, after = kept[place], kept[place + 1 : place + 2]
        if after and after[0].kind == "word" and after[0].start == dot.end:
            kept[place + 1] = after[0]._replace(key="")
            if place and kept[place - 1].end == dot.start and kept[place - 1].kind == "word":
                kept[place - 1] = kept[place - 1]._replace(key="")
    return kept


def translate(tokens: Sequence[Token], dialect: Dialect, known: Mapping[str, str | None]) -> Translation:
    tokens = significant(tokens)
    places = (each.start for each in tokens if each.kind == "parameter")
    notes = Notes(dialect, {place: number for number, place in enumerate(places, 1)})
    notes.variables = {name: ir.Constant(null=True) for name, text in known.items() if (text or "").upper() == "NULL"}
    cursor = TokenCursor(tokens, dialect)
    skip_statement_settings(cursor)
    result = Translation(notes, DefinitionTranslator(notes), SetTranslator(notes, known), kind=cursor.peek().key)
    steps: list[ir.Step] = []
    if result.kind == "SELECT" and len(tokens) == 2 and tokens[1].text == "$$":
        # MySQL's client sends this to see which error comes back.
        return result
    try:
        if tokens and tokens[-1].kind == "large":
            raise NotUnderstood("it has more than a million words, values and signs")
        if odd := next((each for each in tokens if each.kind == "odd"), None):
            raise NotUnderstood(
                f"servers could differ on a comment, quote, name or number at character {odd.start + 1}"
            )
        if result.kind not in ("CREATE", "ALTER") and cursor.has(";", ":"):
            raise NotUnderstood("a block may do anything; send its statements one by one")
        script = _script(cursor, result)
        if script is None:
            script = ir.Script()
            # Steps are taken one at a time, so that those before a part that is not understood are kept.
            for step in _steps(cursor, result):
                steps.append(step)
        if notes.into and script.query:
            script = replace(script, steps=(*script.steps, ir.Sink(script.query, "a user variable")), query=None)
        result.script = replace(script, steps=(*steps, *script.steps))
    except NotUnderstood as why:
        result.script = ir.Script((*steps, ir.Doubt(str(why))))
    except RecursionError:
        result.script = ir.Script((*steps, ir.Doubt("it is too deeply nested to follow")))
    return result


def _script(cursor: TokenCursor, result: Translation) -> ir.Script | None:
    notes = result.notes
    match cursor.peek().key:
        case "SELECT" | "WITH" | "(":
            return ir.Script(query=queries.query(cursor.rest(), notes))
        case "TABLE":
            return ir.Script(query=queries.query([*queries.words("SELECT * FROM"), *cursor.rest()[1:]], notes))
        case "INSERT" | "REPLACE":
            return writes.insert(cursor, notes)
        case "UPDATE":
            return writes.update(cursor, notes)
        case "DELETE":
            return writes.delete(cursor, notes)
        case "LOAD":
            script, result.file_format = loading.load(cursor, notes)
            return script
        case "SHOW":
            script, result.redaction = show.translate(cursor, notes)
            return script
        case "EXPLAIN" | "DESCRIBE" | "DESC":
            cursor.next()
            return _explain(cursor, result)
        case "ANALYZE" if cursor.peek(1).key in (*_DATA, "FORMAT") and cursor.peek(1).key != "TABLE":
            return _explain(cursor, result)
    return None


def _explain(cursor: TokenCursor, result: Translation) -> ir.Script:
    runs = bool(cursor.take("ANALYZE"))
    cursor.take("EXTENDED")
    formatted = cursor.take("FORMAT =") and cursor.next().key != "TRADITIONAL"
    if cursor.sees(*_DATA):
        result.kind = "EXPLAIN" if runs or formatted else "PLAN"
        return replace(_script(cursor, result) or ir.Script(), explain="run" if runs else "plan")
    if runs or formatted or cursor.sees("FOR", "INTO", "VALUES"):
        raise NotUnderstood("the bastion cannot follow what it explains")
    cursor.table()
    if cursor:
        cursor.word()
    cursor.finish()
    return ir.Script()


def _steps(cursor: TokenCursor, result: Translation) -> Iterator[ir.Step]:
    key = cursor.peek().key
    if not cursor or cursor.take(*_FREE):
        return
    if cursor.take("BEGIN WORK", "BEGIN"):
        cursor.finish()
    elif cursor.take("USE"):
        result.database = cursor.table()[-1]
    elif key == "SET":
        yield from result.settings.read(cursor)
    elif key in ("CREATE", "ALTER"):
        yield from result.definitions.create(cursor)
    elif key == "DROP":
        yield from result.definitions.drop(cursor)
    elif key == "RENAME":
        yield from result.definitions.rename(cursor)
    elif cursor.take("TRUNCATE TABLE", "TRUNCATE"):
        yield ir.Effect("truncate", cursor.table(), no_where=True)
    elif cursor.take("LOCK TABLES", "LOCK TABLE"):
        yield from (ir.Effect("lock", part.table(), "deep") for part in cursor.parts())
    elif cursor.take(*_UPKEEP):
        cursor.take("NO_WRITE_TO_BINLOG", "LOCAL")
        cursor.need("TABLE", "TABLES")
        yield from (ir.Effect("maintain", part.table()) for part in cursor.until("UPDATE", "DROP").parts())
    elif cursor.take("FLUSH"):
        yield ir.Effect("maintain", ("*",), "plain")
    elif cursor.take("GRANT", "REVOKE"):
        yield from _privileges(key.lower(), cursor)
    elif cursor.take("DO"):
        yield ir.Sink(select(*(queries.expression(part, result.notes) for part in cursor.parts())), None)
    elif cursor.take("CALL"):
        *schema, name = cursor.table()
        given = tuple(queries.expression(part, result.notes) for part in cursor.group().parts()) if cursor else ()
        cursor.finish()
        yield ir.Sink(select(ir.Call(given, ir.Callee("procedure", (*schema, name.lower())))), None)
    else:
        what = f"a {key} statement" if key.isalpha() and len(key) < 12 else "it"
        raise NotUnderstood(_UNFOLLOWED.get(key, f"the effects of {what} cannot be worked out"))


def _privileges(verb: str, cursor: TokenCursor) -> Iterator[ir.Step]:
    roles = cursor.until("ON", "TO", "FROM")
    if not cursor.take("ON"):
        yield from (ir.Effect(verb, (part.word(),), "plain") for part in roles.parts())
        return
    routine = cursor.take("TABLE", "FUNCTION", "PROCEDURE") not in ("", "TABLE")
    name = ("*", "*") if cursor.take("*") else cursor.table()
    yield ir.Effect(verb, name, "plain" if routine or "*" in name else "relation")
