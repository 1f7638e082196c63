"""Splitting text into statements, with the server's own grammar."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import pgparse

from protocols.postgres.analysis import tokens
from protocols.postgres.analysis.tree import Node, is_off, options, unwrap
from protocols.sql.collapsing import SHORTEST, Collapsed, Collapser
from protocols.transport.pacing import checkpoint
from protocols.transport.scanning import WINDOW

MAX_DEPTH = 200
# A byte of SQL may take so many times as long to analyse as one of other text takes to read.
WEIGHT = 8
# Of a query with more statements than this, the trees are not all kept.
_MANY = 100
_OUTLINES: Mapping[str, Node] = {kind: {kind: {}} for kind in ("SelectStmt", "InsertStmt", "UpdateStmt", "DeleteStmt")}

_SPACE = " \t\n\r\v\f"
_EXCESS = {
    "deep": f"it is nested more than {MAX_DEPTH} levels deep",
    "large": f"it has more than {tokens.MAX_TOKENS:,} tokens; send it in parts, or use COPY",
}
# The parser has the grammar of PostgreSQL 17. Each of these matches the text up to the word at which it stops.
_NEWER = {
    r"\breturning\s+with": "RETURNING WITH; leave WITH (...) out, and write old.column and new.column",
    r"\bgenerated\s+always\s+as\s*\(.*\)\s*(virtual|[,)]|)": "a virtual generated column; write STORED",
}


@dataclass(frozen=True)
class CopyOptions:
    """The direction and the options of a COPY whose data passes through the client's connection."""

    inward: bool
    options: Mapping[str, str]


@dataclass(frozen=True)
class Statement:
    """One statement's text and parse tree, or the reason why it has no tree."""

    text: str
    # Its offset in the text that was split, in characters.
    offset: int = 0
    error: str | None = None
    copy: CopyOptions | None = None
    tree: Node = field(default_factory=dict, compare=False, repr=False)
    # Its offset in bytes. The tree's locations are bytes into the text that was split, too.
    origin: int = field(default=0, compare=False, repr=False)
    # If this is set, the text was not parsed. The tree is this plan's, and tells only the statement's kind.
    plan: object = field(default=None, compare=False, repr=False)
    # If this is set, the tree is that of the text which is kept there, with one character for each byte.
    collapsed: Collapsed | None = field(default=None, compare=False, repr=False)

    @property
    def is_outline(self) -> bool:
        """Whether its tree tells only its kind, so that it must be split again before it is described."""
        return self.tree is _OUTLINES.get(unwrap(self.tree)[0])


def _decoded(tree: str | bytes) -> object:
    """The hook is Python, so other threads get their turns while a large tree is decoded."""
    return json.loads(tree, object_hook=(lambda node: node) if len(tree) > WINDOW else None)


# The parser lets other threads run, but then gives its whole tree to one call of this.
vars(pgparse)["json"] = SimpleNamespace(loads=_decoded)


def split(sql: str) -> list[Statement]:
    """Splits a client's query. Text that cannot be parsed is one statement, with its `error` set.

    A long query is parsed in parts, and without the repeated items of its lists.
    """
    if len(sql) <= SHORTEST:
        return parse(sql)
    checkpoint(WEIGHT * len(sql))
    try:
        data = sql.encode()
    except UnicodeError:
        return parse(sql)
    statements: list[Statement] = []
    # Outlines are sent one by one, as the text that they were decoded to.
    is_sound = "\ufffd" not in sql
    for each in _in_parts(sql, data):
        if each.error:
            # A routine's body may have semicolons of its own.
            whole = parse(sql)
            return [Statement(sql, error=each.error)] if whole and whole[0].error == _EXCESS["large"] else whole
        kind, body = unwrap(each.tree)
        if len(statements) >= _MANY and is_sound and kind in _OUTLINES and not body.keys() & {"intoClause", "larg"}:
            each = Statement(each.text, each.offset, tree=_OUTLINES[kind])
        statements.append(each)
    return statements


def _in_parts(sql: str, data: bytes) -> Iterator[Statement]:
    """Where many short statements end is left to the parser, and where any other does to the lexer."""
    line = sql if len(data) == len(sql) else data.decode("latin-1")
    at = offset = guess_from = 0
    while at < len(data):
        found: list[Statement] = []
        if at >= guess_from and (last := data.rfind(b";", at, guess_from := at + SHORTEST)) >= 0:
            found = parse(data[at : last + 1].decode())
        # The last semicolon may have been in a string or in a comment.
        end = at + found[-1].origin + len(found[-1].text.encode()) if found else at
        if found and not found[-1].error and data[end : last + 1].strip() == b";":
            guess_from = end = last + 1
        else:
            found, end = _next(sql, data, line, at)
        yield from (replace(each, offset=offset + each.offset) for each in found)
        offset += end - at if line is sql or end >= len(data) else len(data[at:end].decode())
        at = end


def _next(sql: str, data: bytes, line: str, start: int) -> tuple[list[Statement], int]:
    """The statement that starts at a byte, unless it is empty, and the place after it."""
    collapser, end, at = Collapser(line), len(data), start
    while at < end:
        for kind, first, after in tokens.scan(data, at):
            at = after
            if after - first > WINDOW and (part := tokens.needless(data, first, after)):
                collapser.shorten(*part, is_comment=kind != "string")
            if kind in ("space", "comment"):
                collapser.tokens += after - first > 1
            elif line[first] == ";" and not collapser.depth:
                end = first
                break
            else:
                token = line[first:after].lower() if kind in ("word", "sign") and after - first < 64 else ""
                at = collapser.after(token, after, tokens.MAX_TOKENS)
            if collapser.tokens > tokens.MAX_TOKENS:
                return [Statement("", error=_EXCESS["large"])], len(data)
            if at != after:
                break
    text = sql[start:end] if line is sql else sql if end - start == len(data) else data[start:end].decode()
    stripped = text.strip(_SPACE)
    lead = len(text) - len(text.lstrip(_SPACE))
    is_long = len(stripped) > SHORTEST
    collapsed = collapser.result(start + lead, end - (len(text) - len(stripped) - lead)) if is_long else None
    if collapsed is None:
        return parse(text), end + 1
    found = parse(collapsed.kept.encode("latin-1").decode())
    if len(found) != 1 or found[0].error or found[0].origin:
        return found if found and found[0].error else parse(text), end + 1
    return [replace(found[0], text=stripped, offset=lead, collapsed=collapsed)], end + 1


def parse(sql: str) -> list[Statement]:
    """Is like `split`, but each tree is whole."""
    checkpoint(WEIGHT * len(sql))
    try:
        data = sql.encode()
        if b"\0" in data:
            return [Statement(sql, error="it holds a NUL")]
        if excess := tokens.excess(data):
            return [Statement(sql, error=_EXCESS[excess])]
        parsed = pgparse.parse(sql)
    except UnicodeError:
        return [Statement(sql, error="it is not valid UTF-8")]
    except RecursionError:
        return [Statement(sql, error=_EXCESS["deep"])]
    except pgparse.PGQueryError as error:
        return [Statement(sql, error=_newer_syntax(sql, error) or str(error.message)[:200])]
    if len(data) > MAX_DEPTH and _too_deep(parsed):
        return [Statement(sql, error=_EXCESS["deep"])]
    statements, offset, passed = [], 0, 0
    for each in parsed:
        start = each.get("stmt_location", 0)
        piece = data[start : start + each["stmt_len"]] if each.get("stmt_len") else data[start:]
        start += len(piece) - len(piece.lstrip())
        offset, passed = offset + len(data[passed:start].decode()), start
        statements.append(Statement(piece.strip().decode(), offset, None, _copy(each["stmt"]), each["stmt"], start))
    return statements


def _newer_syntax(sql: str, error: pgparse.PGQueryError) -> str | None:
    word = re.fullmatch(r'syntax error at (?:or near "(\w+|[,;)])"|end of input)', str(error.message))
    if word is None:
        return None
    head = sql[: error.position - 1][-400:] + (word[1] or "").strip(";")
    found = (advice for pattern, advice in _NEWER.items() if re.search(rf"(?is){pattern}\Z", head))
    return next((f"the bastion does not read PostgreSQL 18's syntax for {advice}" for advice in found), None)


def _too_deep(parsed: list[Node]) -> bool:
    pending: list[tuple[object, int]] = [(parsed, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            return True
        if isinstance(node, list):
            pending += [(each, depth) for each in node]
        elif isinstance(node, dict):
            # The sides of a set operation are the only nodes that nest without being wrapped in their type.
            pending += [
                (each, depth + (key[0].isupper() or (key in ("larg", "rarg") and "op" in node)))
                for key, each in node.items()
                if isinstance(each, dict | list)
            ]
    return False


def _copy(tree: Node) -> CopyOptions | None:
    kind, body = unwrap(tree)
    if kind != "CopyStmt" or "filename" in body:
        return None
    given = options(body.get("options"))
    if "header" in given:
        header = given["header"].lower()
        given["header"] = header if header == "match" else "false" if is_off(header) else "true"
    return CopyOptions(body.get("is_from", False), given)
