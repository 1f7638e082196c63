"""Leaves the repeated items out of a long statement's lists, so that a bulk INSERT is analysed as a few rows.

An item is left out only if the same list keeps two that differ from it in nothing but their literals. In rows of VALUES
that goes for each cell by itself. Each literal that is left out is a repeat of one that is kept, and shares its fate:
it is starred, sought and stored as that one is. This holds only if no value of theirs decided anything, so a statement
for which `Collapsed.has_decided` is analysed again in full.
"""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate, chain, repeat

from protocols.sql import ir
from protocols.sql.lineage import Lineage
from protocols.sql.list_items import ARMS, CLAUSES, OPERANDS, ROWS, VALUES, ItemReader, Repeats
from protocols.sql.stored import LazyCells, Part
from protocols.transport.scanning import Replacement, spliced

# A shorter statement is analysed in full.
SHORTEST = 8_000
_SLICE = 16 << 10
_BLOCK = 64
_MOST_PARAMETERS = 65_535
_STATEMENTS = frozenset(
    {"select", "insert", "replace", "update", "delete", "merge", "with", "values", "(", "explain", "declare", "copy"}
)


class Collapser:
    """The finder of one statement's repeated items. The dialect's own lexer gives it the tokens outside them."""

    def __init__(self, text: str, *, mysql: bool = False, backslashes: bool = False, ansi: bool = True) -> None:
        # How many tokens are kept.
        self.tokens = 0
        self._text = text
        self._mysql = mysql
        self._reader = partial(ItemReader, text, mysql=mysql, backslashes=backslashes, ansi=ansi)
        # For the statement and each open bracket, the kind of list that it is in.
        self._lists: list[int | None] = [None]
        self._first = self._before = self._last = ""
        # In MySQL, VALUES is also a function, though not before any of these words.
        self._may_have_rows = True
        self._gaps: list[int] = []
        self._repeats: list[Repeats] = []
        self._parameters = 0

    @property
    def depth(self) -> int:
        return len(self._lists) - 1

    def after(self, token: str, end: int, most_tokens: int) -> int:
        """Takes a word in lower case, a sign, or "" for any other token. Returns where the lexer is to go on."""
        self.tokens += 1
        self._first = self._first or token
        kind = self._opened(token, end) if self._first in _STATEMENTS else self._nested(token)
        self._before, self._last = self._last, token
        if kind is None or self._parameters > _MOST_PARAMETERS:
            return end
        reader = self._reader(end, kind)
        while reader.read(_SLICE):
            if self.tokens + reader.tokens > most_tokens or self._parameters + reader.parameters > _MOST_PARAMETERS:
                break
        gaps, repeats = reader.found()
        self._gaps += gaps
        self._repeats += repeats
        self.tokens += reader.tokens
        self._parameters += reader.parameters
        return reader.at

    def shorten(self, start: int, end: int, *, is_comment: bool) -> None:
        """Leaves out a part of the comment or the string that comes next. What is left must be one token still."""
        # In any other statement, a string may be a routine's body or an option's value.
        if self._first != "copy" and (is_comment or self._first in _STATEMENTS):
            self._gaps += [start, end]

    def _nested(self, token: str, kind: int | None = None) -> int | None:
        if token in ("(", "["):
            self._lists.append(kind)
        elif token in (")", "]") and self.depth:
            self._lists.pop()
        return kind

    def _opened(self, token: str, end: int) -> int | None:
        """The kind of the items that follow a token, if it is one after which an item starts."""
        lists = self._lists
        if lists[-1] == ROWS and token != ("," if self._last == ")" else "("):
            # Rows are brackets between commas. VALUES may also be the name of a column, in a list of any other kind.
            lists[-1] = None
        if token in ("(", "[", ")", "]"):
            opens = (self._last, token) == ("in", "(") or ((self._last, token) == ("array", "[") and not self._mysql)
            return self._nested(token, VALUES if opens and self._before not in (".", "as") else None)
        if token == ",":
            return lists[-1]
        if token in CLAUSES:
            lists[-1] = None
        if self._last in (".", "as") or self._text[end : end + 1] == ".":
            return None
        if token == "values" or (token == "value" and self._mysql):
            is_insert = self._first in ("insert", "replace") and self._may_have_rows and not self.depth
            lists[-1] = ROWS if is_insert or not self._mysql else None
            return lists[-1]
        self._may_have_rows = self._may_have_rows and token not in ("select", "set", "update", "returning")
        return ARMS if token == "when" else OPERANDS if token == "or" else None

    def result(self, start: int, end: int) -> "Collapsed | None":
        """For the statement between these places. None if nothing can be left out."""
        if not self._gaps:
            return None
        edges = [start, *self._gaps, end]
        stretches = list(zip(edges[::2], edges[1::2], strict=True))
        starts = [first for first, _ in stretches]
        places = [0, *accumulate(last - first for first, last in stretches[:-1])]
        repeats = {_moved(each.start, starts, places): each for each in self._repeats}
        kept = "".join(self._text[first:last] for first, last in stretches)
        return Collapsed(kept, self._text, end, starts, places, repeats)


def _moved(place: int, ours: Sequence[int], theirs: Sequence[int]) -> int:
    index = bisect_right(ours, place) - 1
    return theirs[index] + place - ours[index]


@dataclass(frozen=True, eq=False)
class Collapsed:
    """A statement without its repeated items. All the places that its methods are given are in `kept`."""

    kept: str
    # The text that the statement is in, and where it ends there.
    _text: str = field(repr=False)
    _end: int
    # Where each stretch that is kept starts, in that text and in `kept`.
    _starts: list[int]
    _places: list[int]
    _repeats: dict[int, Repeats]

    def origin(self, place: int) -> int:
        """A place in the whole statement."""
        return _moved(place, self._places, self._starts) - self._starts[0]

    @cached_property
    def _literals(self) -> list[int]:
        return sorted(self._repeats)

    def has_decided(self, lineage: Lineage, read: Iterable[int] = ()) -> bool:
        """Whether a literal that has repeats was more than carried along. `read` are those that translation read."""
        parts = {part for edit in lineage.pending_edits for part in edit.parts}
        if any(isinstance(part, ir.Parameter) for part in parts) and self._parameters:
            return True
        places = chain(lineage.consulted, (part.place for part in parts if isinstance(part, ir.Constant)))
        return any(self._at(place) for place in places if place is not None) or any(
            each.differ for each in map(self._at, read) if each
        )

    def _at(self, place: int) -> Repeats | None:
        """The place of a negative number may be that of its sign."""
        following = self._literals[(index := bisect_left(self._literals, place)) : index + 1]
        is_it = following and not self.kept[place : following[0]].strip("-+( \t\r\n")
        return self._repeats[following[0]] if is_it else None

    def replaced(self, replacements: Iterable[Replacement]) -> str:
        """The whole statement, with these replacements, and with each made for its literal's repeats too."""
        own, repeated = [], []
        for start, end, text in replacements:
            own.append((*self._span(start, end), text))
            if repeats := self._repeats.get(start):
                spans = iter(repeats.spans)
                repeated.append(zip(spans, spans, repeat(text)))
        return spliced(self._text, heapq.merge(own, *repeated), self._starts[0], self._end)

    def _span(self, start: int, end: int) -> tuple[int, int]:
        return _moved(start, self._places, self._starts), _moved(end - 1, self._places, self._starts) + 1

    def shortened(self, start: int, end: int) -> str | None:
        """The whole of a token, if a part of it was left out."""
        first, last = self._span(start, end)
        return self._text[first:last] if last - first > end - start else None

    def with_repeats(self, texts: Mapping[int, str], decode: Callable[[str], bytes]) -> dict[int, str | LazyCells]:
        """Adds its repeats' values to that of each literal. `decode` gives the value of a literal as it is written."""
        values: dict[int, str | LazyCells] = dict(texts)
        for place in texts.keys() & self._repeats.keys():
            spans = self._repeats[place].spans
            make = partial(self._values, texts[place].encode(errors="replace"), spans, decode)
            values[place] = LazyCells(make, len(spans) // 2 + 1)
        return values

    def _values(self, own: bytes, spans: Sequence[int], decode: Callable[[str], bytes]) -> Iterator[bytes]:
        blocks = (self._block(spans[at : at + 2 * _BLOCK], decode) for at in range(0, len(spans), 2 * _BLOCK))
        return chain([own], chain.from_iterable(blocks))

    def _block(self, spans: Sequence[int], decode: Callable[[str], bytes]) -> list[bytes]:
        text, edges = self._text, iter(spans)
        written = [text[start:end] for start, end in zip(edges, edges, strict=True)]
        joined = "\0".join(written)
        # All are of the class of the first.
        if written[0][0].isdigit() and "x" not in written[0]:
            return joined.encode().split(b"\0")
        if joined[0] == "'" and joined.count("\0") == len(written) - 1 == joined.count("'\0'"):
            # They are decoded as one string, which serves unless an escape in it stands for a NUL.
            values = decode(joined.replace("'\0'", "\0")).split(b"\0")
            if len(values) == len(written):
                return values
        return list(map(decode, written))

    @cached_property
    def _parameters(self) -> dict[int, Repeats]:
        return {place: each for place, each in self._repeats.items() if each.text[0] in "$?"}

    def _numbered(self, places: Collection[int]) -> dict[int, int]:
        """The number of each `?`, by its place in the text, given the places of those that are kept."""
        left_out = (each.spans[::2] for each in self._parameters.values())
        kept = (_moved(place, self._places, self._starts) for place in places)
        return {place: number for number, place in enumerate(heapq.merge(kept, *left_out), 1)}

    def with_parameters(self, lineage: Lineage, places: Sequence[int] = ()) -> Lineage:
        """Says of each parameter that was left out what the lineage says of the one that was kept.

        `places` are those of the `?` that are kept, which the lineage numbers without the others.
        """
        if not self._parameters:
            return lineage
        numbers = self._numbered(places) if places else {}
        every = {at: [numbers[_moved(place, self._places, self._starts)]] for at, place in enumerate(places, 1)}
        for place, each in self._parameters.items():
            spans = zip(each.spans[::2], each.spans[1::2], strict=True)
            if places:
                every[bisect_left(places, place) + 1] += (numbers[start] for start, _ in spans)
            else:
                own = int(each.text[1:])
                every.setdefault(own, [own]).extend(int(self._text[start + 1 : end]) for start, end in spans)
        parameters = {ir.Parameter(own): list(map(ir.Parameter, found)) for own, found in every.items()}

        def alike(part: Part) -> Sequence[Part]:
            return parameters.get(part, (part,)) if isinstance(part, ir.Parameter) else (part,)

        def all_of(parts: frozenset[Part]) -> frozenset[Part]:
            return frozenset(each for part in parts for each in alike(part))

        stored = (
            replace(s, parts=s.parts and all_of(s.parts), nulls=s.nulls and all_of(s.nulls)) for s in lineage.stored
        )
        provisos = (
            replace(p, parameter=n) for p in lineage.provisos for n in parameters.get(p.parameter, [p.parameter])
        )
        return replace(
            lineage,
            hidden=all_of(lineage.hidden),
            sought=frozenset((name, each) for name, part in lineage.sought for each in alike(part)),
            stored=tuple(stored),
            provisos=tuple(provisos),
        )
