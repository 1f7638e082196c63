"""One plan for each shape of statement, so that a session works a statement out once and then only fills it in.

A dialect cuts a statement's text into pieces, of which those with odd indexes look like constants. Two statements have
one shape if they differ only in constants whose values decided nothing in the analysis. The cut need not be right: a
piece may vary only if the parser found a constant at just that place, and any other piece of its kind must then be
lexed in the same way.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Generic, TypeVar

from protocols.contract import ActionPlan, FieldMasks, SessionView
from protocols.database.results import RowCodec
from protocols.sql.analysis import Analysis
from protocols.sql.lineage import Lineage

# A longer statement gets no plan, since it is seldom sent twice and its plan would be large.
LONGEST_PLANNED = 8_000
_MOST_PLANS = 256
# So many plans may share an outline. They differ in the constants that did decide something.
_MOST_ALIKE = 8
_MOST_CODECS = 4
_QUOTE, _BRACE = b"'{"

# Each new view of the policy has masks of its own, so either stands for one version of the policy.
Version = SessionView | FieldMasks
A = TypeVar("A", bound=Analysis)


@dataclass(frozen=True)
class Shape:
    """A statement's pieces, and the indexes of those that may vary."""

    pieces: list[bytes]
    free: frozenset[int]

    @classmethod
    def of(cls, pieces: list[bytes], unread: Collection[int]) -> "Shape":
        """`unread` has the places, in bytes, of the constants whose values decided nothing."""
        starts = _starts(pieces)
        return cls(pieces, frozenset(index for index in range(1, len(pieces), 2) if starts[index] in unread))

    def fits(self, pieces: list[bytes]) -> bool:
        """Whether pieces that have the same outline differ only where they may, and keep each piece's kind."""
        for index in range(1, len(pieces), 2):
            ours, theirs = self.pieces[index], pieces[index]
            if ours != theirs and not (index in self.free and _kind(ours) == _kind(theirs)):
                return False
        return True

    def mover(self, pieces: list[bytes]) -> Callable[[int], int]:
        """Returns a function from a token's place in this shape's text to its place in these pieces."""
        ours, theirs = _starts(self.pieces), _starts(pieces)

        def moved(place: int) -> int:
            index = bisect_right(ours, place) - 1
            return theirs[index] + place - ours[index]

        return moved


def _kind(piece: bytes) -> int:
    """Tells strings, comments, small integers and other numbers apart. Only a small integer can be a column's place.

    A string with a brace is a kind of its own, since the analysis reads the keys of what may be a JSON object.
    """
    if piece.isdigit():
        return len(piece) < 10 or (len(digits := piece.lstrip(b"0")), digits) <= (10, b"2147483647")
    if piece[0] == _QUOTE and _BRACE in piece:
        return _BRACE
    return piece[0] if piece[0] in b"'/" else 0


def _starts(pieces: list[bytes]) -> list[int]:
    return [0, *accumulate(map(len, pieces[:-1]))]


@dataclass(eq=False)
class Plan(Generic[A]):
    """All that is the same for the statements of one shape. A dialect adds its check of the catalogue in a subclass."""

    shape: Shape
    lineage: Lineage
    # That of the first statement. Its action's pairs and kinds, and its columns, serve every later one as they are.
    analysis: A
    # It goes in `Action.plan` of every action of this shape.
    action_plan: ActionPlan = field(default_factory=ActionPlan)
    # It has left its cache, so whoever still holds it must describe the statement again.
    dropped: bool = False
    _codecs: dict[Hashable, RowCodec] = field(default_factory=dict)

    @property
    def uses_constants(self) -> bool:
        """Whether an action depends on the values of the constants in more than its text."""
        lineage = self.lineage
        return bool(lineage.hidden or lineage.sought or lineage.stored or lineage.pending_edits)

    def codec(self, description: Hashable, make: Callable[[], RowCodec]) -> RowCodec:
        """The codec for a result that the server has described in this way."""
        if (known := self._codecs.get(description)) is None:
            if len(self._codecs) >= _MOST_CODECS:
                self._codecs.clear()
            known = self._codecs[description] = make()
        return known


P = TypeVar("P", bound=Plan)  # type: ignore[type-arg]


class Plans(Generic[P]):
    """A session's bounded cache of plans. All of them were made under one view of the policy.

    The dialect calls `clear` when the catalogue has changed, or a setting that decides what a statement means.
    """

    def __init__(self) -> None:
        self._view: Version | None = None
        # The outline that was used last comes last.
        self._plans: dict[Hashable, list[P]] = {}
        self._count = 0

    def find(self, view: Version, pieces: list[bytes], context: Hashable = None) -> P | None:
        """`context` is whatever else decides how the text is read, such as the current database."""
        if view is not self._view:
            self.clear()
            self._view = view
        outline = context, *pieces[::2]
        if alike := self._plans.pop(outline, None):
            self._plans[outline] = alike
            for plan in alike:
                if plan.shape.fits(pieces):
                    return plan
        return None

    def is_current(self, plan: P, view: Version) -> bool:
        """Whether a plan that was found earlier, as for a prepared statement, may still be used."""
        return view is self._view and not plan.dropped

    def keep(self, view: Version, plan: P, context: Hashable = None) -> None:
        """`view` is the one that the statement was described under, which may have been replaced since."""
        if view is not self._view:
            self.clear()
            self._view = view
        alike = self._plans.setdefault((context, *plan.shape.pieces[::2]), [])
        alike.insert(0, plan)
        self._count += 1
        if len(alike) > _MOST_ALIKE:
            self._drop([alike.pop()])
        while self._count > _MOST_PLANS:
            self._drop(self._plans.pop(next(iter(self._plans))))

    def clear(self) -> None:
        while self._plans:
            self._drop(self._plans.popitem()[1])

    def _drop(self, plans: list[P]) -> None:
        self._count -= len(plans)
        for plan in plans:
            plan.dropped = True
