"""Splitting text into statements, with the server's own grammar."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import pgparse

from protocols.postgres.analysis import tokens
from protocols.postgres.analysis.tree import Node, is_off, options, unwrap

MAX_DEPTH = 200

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


def split(sql: str) -> list[Statement]:
    """Text that cannot be parsed is one statement, with its `error` set."""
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
