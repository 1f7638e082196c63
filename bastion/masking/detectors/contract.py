"""What the engine needs from whatever finds values.

A `ValueSource` is compiled once, and gives each stream a `ValueFinder`. Most sources are `bounded`.
Text is UTF-8, possibly invalid, without escape sequences, and begins with a line feed.

A stream masks the same wherever it is cut only if each detector keeps two promises:

1. Whether a value is found depends on at most `CONTEXT` bytes before its start.
2. If more text could add, remove or change a value that starts at `s`, then `pending(text) <= s`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

from bastion.masking.spans import between

CONTEXT = 512
# The microseconds that a hit may take, unless its finder says otherwise.
EFFORT = 60

Span = tuple[int, int]
# Turns hits into values, in bounded time each. The text begins and ends with a line feed.
Confirm = Callable[[bytes, list[Span]], list[Span]]
# Where the undecided tail starts, a bounded way from the end; `len(text)` if there is none.
Pending = Callable[[bytes], int]
# Work for a thread, which makes a later step quick and changes no result. What it returns must be kept until that step.
Job = Callable[[], object]


class Values(NamedTuple):
    """Some values of one kind, as indices into the text."""

    kind: str
    spans: list[Span]
    # None if each span is a whole value. Otherwise the spans are pieces that are masked as they come, and these are
    # the pieces with which a value begins.
    beginnings: list[Span] | None = None


class ValueFinder(ABC):
    """One source's progress through one stream. It sees a window on the text, whose start moves up.

    `closed` is that window with a line feed added, as if nothing followed it, and `hits` are the triggers' in it.
    """

    # Everything that starts before this index has been reported.
    tail = 1
    # Whether `fork` gives a finder that is independent of this one.
    forks = False

    def fork(self) -> Self:
        # `copy` takes ten times as long.
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    @property
    def keep_from(self) -> int:
        """The index from which the window must be kept."""
        return self.tail - CONTEXT

    def effort(self, text: bytes, hits: Sequence[Span], start: int) -> float:
        """The most microseconds that `advance` should take for the text from `start` on, which has these hits.

        It is an estimate from counts, by which a stream is cut into slices. It changes nothing.
        """
        return EFFORT * len(hits)

    def job(self, text: bytes, coming: Callable[[], bytes] | None, final: bool) -> Job | None:
        """Long work that `advance` would do on the `coming` text, or with none, `tentative` or the final `advance`."""
        return None

    @abstractmethod
    def advance(self, text: bytes, closed: bytes, hits: Sequence[Span], final: bool) -> Sequence[Values]:
        """Moves `tail` up, and returns the values that it passed."""

    @abstractmethod
    def tentative(self, closed: bytes, hits: Sequence[Span]) -> Sequence[Values]:
        """The values from `tail` on, if nothing follows."""

    def rewind(self, text: bytes) -> None:
        """A backspace has taken the last character away."""
        self.tail = min(self.tail, len(text))

    def shift(self, count: int) -> None:
        self.tail -= count


@dataclass(frozen=True, eq=False)
class ValueSource:
    """One way to find values of some kinds: triggers for the shared scan, and a finder for each stream.

    Triggers are Hyperscan patterns that hit at every value and seldom elsewhere. Hyperscan reports each offset where a
    match ends, with the leftmost start for that end. So a trigger should end in a delimiter, and shapes that can end
    at the same place need a trigger each.
    """

    kinds: frozenset[str]
    triggers: tuple[bytes, ...]
    finder: Callable[[], ValueFinder]
    # Starts cost Hyperscan time to compile and to track. Without them, a hit's start is zero.
    needs_starts: bool = False
    # Its hits are filed under this. A copy that `replace` narrows to one plan shares it, and so the compiled triggers.
    scan_key: object = field(default_factory=object)
    # Triggers whose only fixed part is one character slow the others down, and so have a database of their own.
    scanned_apart: bool = False
    # The same triggers with one alternative each, if they have many. Hyperscan finds a literal almost for nothing, but
    # follows a pattern that has none a byte at a time.
    spelt_out: tuple[bytes, ...] = ()
    # For triggers that have no literal and span no lines: a simpler pattern that ends with each line where they hit.
    sign: bytes = b""
    # Given the text, it turns the triggers' hits into the finders'. It runs once for all that share the `scan_key`.
    refine: Callable[[bytes, list[Span]], list[Span]] | None = None
    # Its finder has no state but `tail`, finds nothing without a hit, and leaves nothing undecided after a line feed.
    within_lines: bool = False


def bounded(
    kind: str,
    triggers: tuple[bytes, ...],
    confirm: Confirm,
    pending: Pending,
    *,
    needs_starts: bool = True,
    without_hits: Pending | None = None,
    effort: int = EFFORT,
    spelt_out: tuple[bytes, ...] = (),
    sign: bytes = b"",
    within_lines: bool = True,
) -> ValueSource:
    """A source of values that have a bounded length, so that finding them needs no state.

    `without_hits` is a quicker `pending`, for a text in which no trigger has hit. `effort` is for each hit.
    """
    finder = partial(_BoundedFinder, kind, confirm, pending, without_hits or pending, effort)
    return ValueSource(
        frozenset([kind]), triggers, finder, needs_starts, spelt_out=spelt_out, sign=sign, within_lines=within_lines
    )


class _BoundedFinder(ValueFinder):
    forks = True

    def __init__(self, kind: str, confirm: Confirm, pending: Pending, without_hits: Pending, effort: int) -> None:
        self._kind = kind
        self._confirm = confirm
        self._pending = pending
        self._without_hits = without_hits
        self._effort = effort

    def effort(self, text: bytes, hits: Sequence[Span], start: int) -> float:
        return self._effort * len(hits)

    def advance(self, text: bytes, closed: bytes, hits: Sequence[Span], final: bool) -> Sequence[Values]:
        pending = self._pending if hits else self._without_hits
        low, high = self.tail, len(text) if final else pending(text)
        if high == 1 and low > CONTEXT:
            # The window's first line feed stands for what was dropped, so no value starts after it.
            high = pending(b"x" + text[1:])
        if high <= low:
            return ()
        self.tail = high
        return self._between(low, high, closed, hits) if hits else ()

    def tentative(self, closed: bytes, hits: Sequence[Span]) -> Sequence[Values]:
        return self._between(self.tail, len(closed), closed, hits) if hits else ()

    def _between(self, low: int, high: int, closed: bytes, hits: Sequence[Span]) -> Sequence[Values]:
        return [Values(self._kind, between(self._confirm(closed, list(hits)), low, high))]

    def rewind(self, text: bytes) -> None:
        self.tail = self._pending(text)


def effort_of_reading(text: bytes, start: int, *, per_byte: float, per_line: float) -> float:
    """The `effort` of a finder that may read all of the text from `start` on, whether or not it has hits."""
    lines = max(text.count(b"\n", start), text.count(b"\r", start) if text.find(b"\r", start) >= 0 else 0)
    return per_byte * (len(text) - start) + per_line * lines


def _bytes(character: str) -> bytes:
    return b"".join(b"\\x%02x" % byte for byte in character.encode())


def any_case(text: str) -> bytes:
    """A pattern, for Hyperscan and `re` alike, that matches the text in any letter case and any script."""
    pieces = []
    for character in text:
        forms = sorted({form for form in (character, character.lower(), character.upper()) if len(form) == 1})
        if character.isascii():
            pieces.append(b"[%b]" % b"".join(map(_bytes, forms)))
        else:
            pieces.append(b"(?:%b)" % b"|".join(map(_bytes, forms)))
    return b"".join(pieces)
