"""Where a statement ends. The server is sent one at a time, so a mistake here is a syntax error and no more."""

import re
from itertools import islice

from protocols.mysql.analysis.tokens import Dialect, scan

_MAX_BODY = 200_000
_PROGRAM = re.compile(
    r"(CREATE|ALTER) (OR REPLACE )?(DEFINER = (\S* ){1,4}?)?(AGGREGATE )?(PROCEDURE|FUNCTION|TRIGGER|EVENT|PACKAGE) "
    r"|BEGIN NOT |(IF|CASE|LOOP|WHILE|REPEAT|FOR|DECLARE) |\S* : "
)
_LOOPS = ("IF", "LOOP", "WHILE", "REPEAT", "FOR")


def bounds(sql: str, at: int, dialect: Dialect) -> tuple[int, int] | None:
    """Returns the start of the next statement, and the place of its `;` or of the text's end."""
    empty = True
    for token in scan(sql, dialect, at, coarse=True):
        if token.key != ";":
            empty = False
        elif empty:
            at = token.end
        else:
            return at, _program_end(sql, at, dialect) if _is_program(sql, at, dialect) else token.start
    # Comments alone are a statement, which the server answers with OK.
    return (at, len(sql)) if sql[at:].strip(" \t\n\v\f\r") else None


def _is_program(sql: str, at: int, dialect: Dialect) -> bool:
    head = islice((each.key for each in scan(sql, dialect, at) if each.kind not in ("mark", "skipped")), 12)
    return bool(_PROGRAM.match(" ".join(head) + " "))


def _program_end(sql: str, at: int, dialect: Dialect) -> int:
    depth, before = 0, ""
    for token in islice(scan(sql, dialect, at), _MAX_BODY):
        key = token.key if before != "." else ""
        if (before == "END" and key in _LOOPS) or key == "BEGIN" or (key == "CASE" and before != "END"):
            depth += 1
        elif key == "END":
            depth -= 1
        elif depth <= 0 and key in ("THEN", "LOOP", "WHILE", "REPEAT", "FOR", "DECLARE", "PACKAGE"):
            # Such a body has no BEGIN to count from, so it is taken to be all the rest.
            if key != "FOR" or not before:
                break
        elif depth <= 0 and key == ";":
            return token.start
        before = key or "name"
    return len(sql)
