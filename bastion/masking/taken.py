"""The values that have been found in a stream, until they have gone out."""

from collections.abc import Container
from typing import NamedTuple

from bastion.masking.detectors.contract import Span
from bastion.masking.spans import add_starts, distinct, ending_after, shifted, starts_from, with_new_ends


class Located(NamedTuple):
    """Some values of one kind. Their spans count from the offset `origin`."""

    kind: str
    whole: bool
    origin: int
    spans: list[Span]
    # The edges of each value, or of its first piece. One that has gone out already is before the stream's start.
    edges: list[Span]
    # What the style `partial` hides. It is empty for any other style.
    narrowed: list[Span]


class TakenValues:
    """The spans of a stream's values by kind, and their counts.

    Spans count from `origin`, which follows the window in which they are found, so that few have to be moved.
    """

    def __init__(self) -> None:
        self.origin = 0
        self._spans: dict[str, list[Span]] = {}
        self._narrowed: dict[str, list[Span]] = {}
        self._starts: dict[str, set[int]] = {}
        self._counts: dict[str, int] = {}
        # Kinds of which only the end of a value may have been masked.
        self._seen: set[str] = set()

    @property
    def counts(self) -> dict[str, int]:
        return dict.fromkeys(self._seen, 1) | self._counts

    def add(self, located: Located) -> None:
        kind, whole, origin, spans, edges, narrowed = located
        if origin != self.origin:
            self._move(origin)
        taken = self._spans.setdefault(kind, [])
        # A value may be found in two ways, or again in each version as it is edited, but is one value.
        starts = self._starts.setdefault(kind, set())
        known = len(starts)
        # The end of an encoded phone number may be a number too, and is no further value.
        is_phone = whole and kind == "phone"
        add_starts(starts, with_new_ends(edges, [(0, -origin), *taken]) if is_phone else edges)
        starts.discard(-1 - origin)
        if len(starts) > known:
            self._counts[kind] = self._counts.get(kind, 0) + len(starts) - known
        elif whole:
            self._seen.add(kind)
        taken += spans
        if narrowed:
            self._narrowed.setdefault(kind, []).extend(narrowed)

    def of(self, kinds: Container[str], narrow: Container[str] = ()) -> list[Span]:
        """Their spans, from `origin`. Of the kinds in `narrow`, only what the style `partial` hides."""
        values: list[Span] = []
        for kind, spans in self._spans.items():
            if kind in kinds:
                values += self._narrowed.get(kind, ()) if kind in narrow else spans
        return values

    def distinct(self) -> list[tuple[int, int, str]]:
        """Each value's offsets and kind, in order."""
        return distinct(self._spans, self.origin)

    def forget(self, offset: int) -> None:
        """Drops the values that end by `offset`."""
        if self._spans:
            index = offset - self.origin
            self._spans, self._narrowed = (
                {kind: kept for kind, spans in by_kind.items() if (kept := ending_after(spans, index))}
                for by_kind in (self._spans, self._narrowed)
            )
            self._starts = {kind: starts_from(self._starts[kind], index) for kind in self._spans}

    def _move(self, origin: int) -> None:
        shift, self.origin = self.origin - origin, origin
        self._starts = {kind: set(map(shift.__add__, starts)) for kind, starts in self._starts.items()}
        self._spans, self._narrowed = (
            {kind: shifted(spans, shift) for kind, spans in by_kind.items()}
            for by_kind in (self._spans, self._narrowed)
        )
