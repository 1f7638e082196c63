"""Cutting a statement's text at what looks like a number, a plain string or a comment, for `protocols.sql.plans`.

The cut knows nothing of dollar quotes, E strings, quoted names or nested comments, and need not. A piece may vary only
where the parser found a constant, or the lexer a comment. From there the server reads any other piece of the same kind
as one token too, and so goes on from the same place in the text that follows.
"""

import re
from itertools import accumulate, pairwise

from protocols.postgres.analysis import tokens
from protocols.postgres.analysis.parsing import Statement
from protocols.postgres.analysis.tree import unread_constants
from protocols.sql.lineage import Lineage
from protocols.sql.plans import Shape

# Each branch starts with a literal or a class, which lets the search skip other bytes quickly.
cut = re.compile(
    rb"('[^']*+(?:''[^']*+)*+'"
    rb"|/\*(?:[^*/]++|\*(?!/)|/(?!\*))*+\*/"
    rb"|[0-9](?<![\w$.].)[0-9]*+(?:\.[0-9]++)?+(?![\w$.]))"
).split


def exact_shape(statement: Statement) -> Shape:
    """The shape that only this very text has."""
    return Shape(cut(statement.text.encode()), frozenset())


def shape_of(statement: Statement, lineage: Lineage) -> Shape:
    """The shape of all the statements that have this lineage. The statement's tree must have been translated."""
    text = statement.text.encode()
    pieces = cut(text)
    places = {place - statement.origin for place in unread_constants(statement.tree) - lineage.consulted}
    # A negative number's place is that of its sign.
    places |= {place + 1 for place in places if text[place : place + 1] == b"-"}
    if b"/*" in text:
        cuts = set(accumulate(map(len, pieces)))
        places |= {start for kind, start, end in tokens.scan(text) if kind == "comment" and end in cuts}
    return Shape.of(pieces, places)


def literal_pieces(statement: Statement, pieces: list[bytes]) -> dict[int, int]:
    """The indexes of the pieces that are each one whole string or number, by their places as the tree gives them."""
    literals = {(start, end) for kind, start, end in tokens.scan(b"".join(pieces)) if kind in ("string", "number")}
    bounds = enumerate(pairwise(accumulate(map(len, pieces), initial=0)))
    return {start + statement.origin: index for index, (start, end) in bounds if index % 2 and (start, end) in literals}
