import math
from collections.abc import Callable, Container, Sequence, Set
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from bastion.masking import escapes
from bastion.masking.detectors.contract import Span, Values, ValueSource
from bastion.masking.scanner import Scanner
from bastion.masking.screen import Screen
from bastion.masking.screen_text import SENT
from bastion.masking.search import Search, Window
from bastion.masking.spans import ending_after, with_new_ends
from bastion.masking.styles import Styles, hidden_length
from bastion.masking.visible import VisibleText

# Past either limit a backspace only breaks the line. The first keeps endless retyping from stalling the
# stream; the second is there because each backspace costs a scan.
_LONGEST_EDIT = 2048
_EDITS_PER_BLOCK, _BLOCK = 128, 8192

_START = itemgetter(0)
# The microseconds for a byte of any text, a line on a screen, and a star, which fingerprints must tell from a mask.
_BYTE_EFFORT, _LINE_EFFORT, _STAR_EFFORT = 0.025, 2, 4
# The same for a colour, any other token, and a backspace that erases.
_STYLE_EFFORT, _TOKEN_EFFORT, _EDIT_EFFORT = 4, 30, 1500


class _Located(NamedTuple):
    """Some values of one kind, as offsets in the stream."""

    kind: str
    whole: bool
    offsets: list[Span]
    # The edges of each value, or of its first piece.
    edges: list[Span]
    # What the style `partial` hides, and the values' text. Each is empty unless it is needed.
    narrowed: list[Span]
    texts: list[bytes]


class ValueTracker:
    """Finds where a stream's values are. One is taken when its finder's undecided tail has moved past its start.

    A terminal whose size is known is read twice: in the stream's order, and as its screen shows it. The screen does not
    always say whether a full row goes on in the next, so what either reading finds is masked.
    """

    def __init__(
        self, scanner: Scanner, sources: Sequence[ValueSource], kinds: frozenset[str], styles: Styles, *, terminal: bool
    ) -> None:
        self.kinds = kinds
        self.partial = styles.partial & self.kinds
        self.end = 0
        """The offset that has been read. An unfinished token or character may follow it."""
        self.taken: dict[str, list[Span]] = {}
        self.wanted: dict[str, list[bytes]] = {}
        """Whole values of the kinds that are listed here are added to it."""
        self._styles = styles
        self._terminal = terminal
        self._search = partial(Search, scanner, sources)
        self._visible = VisibleText()
        self._searches = [self._search(self._visible)]
        self._screen: Screen | None = None
        self._counts: dict[str, int] = {}
        # Kinds of which only the end of a value may have been masked.
        self._seen: set[str] = set()
        self._unread = b""
        # For the kinds in the style `partial`, the hidden part of each value.
        self._narrowed: dict[str, list[Span]] = {}
        self._counted: dict[str, set[int]] = {}
        self._block = self._edits = 0
        # What was found on the screen. It is taken after what the stream's own order has found in the same bytes.
        self._drawn: list[_Located] = []

    @property
    def counts(self) -> dict[str, int]:
        return dict.fromkeys(self._seen, 1) | self._counts

    def resize(self, width: int, height: int) -> None:
        if self._screen:
            self._screen.resize(width, height)
        elif self._terminal and self.kinds:
            self._screen = Screen(width, height, self.kinds)
            self._screen.text.end = self.end
            self._searches.append(self._search(self._screen.text))

    def read(self, data: bytes, flush: Callable[[], None], *, final: bool = False) -> bytes:
        """Takes the next bytes, and returns the text in them.

        A backspace can move `certain` back. `flush` is called before each, so that what was certain
        goes out whether or not a chunk happened to end there.
        """
        data = self._unread + data
        parts, self._unread = escapes.split(data, final=final)
        if self._terminal and 0x08 in data:
            return self._edit(parts, flush, final=final)
        return self._extend(parts, final=final)

    def effort(self, data: bytes) -> float:
        """About how many microseconds it could take at worst to read these bytes next, leaving out the screen."""
        text, effort = self._whole(data), _BYTE_EFFORT * len(data)
        if escapes.has_tokens(text):
            text, styles = escapes.STYLE.subn(b"", text)
            effort += _STYLE_EFFORT * styles + _TOKEN_EFFORT * sum(map(text.count, b"\x1b\x0e\x0f"))
            edits = _EDITS_PER_BLOCK * ((self.end + len(data)) // _BLOCK - self._block + 1) - self._edits
            backspaces = text.count(b"\x08")
            effort += _STYLE_EFFORT * backspaces + _EDIT_EFFORT * self._terminal * max(0, min(backspaces, edits))
        if 0x2A in text:
            effort += _STAR_EFFORT * text.count(b"*")
        if self._screen:
            effort += _LINE_EFFORT * text.count(b"\n")
        return effort + self._searches[0].effort(text)

    def draw_ahead(self, data: bytes, effort: float) -> int:
        """Draws the start of these bytes for as long as `effort` lasts, and returns how many. `read` must follow.

        What a token costs depends on all that is on the screen, so it cannot be known beforehand.
        """
        if not self._screen:
            return len(data)
        self._draw(whole := self._whole(data), self.end, final=False, effort=effort)
        drawn = self._screen.text.end - self.end
        return len(data) if drawn >= len(whole) else max(drawn - len(self._unread), 1)

    def _whole(self, data: bytes) -> bytes:
        """What would be read with these bytes, without an unfinished token or character."""
        return escapes.finished(self._unread + data)

    def certain(self, kinds: Set[str]) -> int:
        """The offset before which no further value of these kinds can start."""
        offset = self._searches[0].certain(kinds)
        return min(offset, self._searches[1].certain(kinds)) if self._screen else offset

    def values(self, kinds: Container[str], *, shown: bool = False, tentative: bool = False) -> list[Span]:
        """In order of their starts. `tentative` adds those that are values only if nothing follows."""
        values: list[Span] = []
        for kind, spans in self.taken.items():
            if kind in kinds:
                values += self._narrowed.get(kind, ()) if shown and kind in self.partial else spans
        if tentative:
            for search in self._searches:
                found = search.tentative()
                if self._screen and search.window is self._screen.text:
                    found += self._screen.text.tentative()
                for each in found:
                    if each.kind in kinds:
                        values += search.window.offsets(self._not_allowed(search.window, each).spans)
        values.sort(key=_START)
        return values

    def forget(self, offset: int) -> None:
        """Drops the values that end by `offset`."""
        if self.taken:
            self._counted = {kind: set(filter(offset.__le__, starts)) for kind, starts in self._counted.items()}
            self.taken, self._narrowed = (
                {kind: kept for kind, spans in by_kind.items() if (kept := ending_after(spans, offset))}
                for by_kind in (self.taken, self._narrowed)
            )

    def _extend(self, parts: list[bytes], *, final: bool = False) -> bytes:
        added = self._visible.extend(parts)
        self._searches[0].advance(self._take, final=final)
        if self._screen:
            self._draw(data := b"".join(parts), self._visible.end - len(data), final=final)
            self._take_drawn()
        self.end = self._visible.end
        return added

    def _draw(self, data: bytes, offset: int, *, final: bool, effort: float = math.inf) -> None:
        """Draws what the screen has not had yet of the bytes that start at `offset`."""
        if (screen := self._screen) and ((data := data[screen.text.end - offset :]) or final):
            for _ in screen.read(data, final=final, effort=effort):
                while screen.text.pieces:
                    self._keep(screen.text, screen.text.pieces.pop())
                if screen.text.take_changed():
                    self._searches[1].advance(self._keep, final=False)
            if final:
                self._searches[1].advance(self._keep, final=True)

    def _not_allowed(self, window: Window, values: Values) -> Values:
        kind, spans, beginnings = values
        if beginnings is None and kind in self._styles.allowed:
            text = window.text
            return Values(kind, [span for span in spans if not self._styles.is_allowed(kind, _value(text, span))])
        return values

    def _locate(self, window: Window, values: Values) -> _Located | None:
        kind, spans, beginnings = self._not_allowed(window, values)
        if not spans or not (offsets := window.offsets(spans)):
            return None
        narrowed = offsets if kind in self.partial else []
        if beginnings is not None:
            return _Located(kind, False, offsets, window.edges(beginnings), narrowed, [])
        text = window.text if narrowed or kind in self.wanted else b""
        narrowed = narrowed and window.offsets([_narrow(text, kind, span) for span in spans])
        texts = [text[start:end] for start, end in spans] if kind in self.wanted else []
        return _Located(
            kind, True, offsets, offsets if window is self._visible else window.edges(spans), narrowed, texts
        )

    def _take(self, window: Window, values: Values) -> None:
        if located := self._locate(window, values):
            self._add(located)

    def _keep(self, window: Window, values: Values) -> None:
        if located := self._locate(window, values):
            self._drawn.append(located)

    def _take_drawn(self) -> None:
        for located in self._drawn:
            self._add(located)
        self._drawn.clear()

    def _add(self, located: _Located) -> None:
        kind, whole, offsets, edges, narrowed, texts = located
        taken = self.taken.setdefault(kind, [])
        # A value may be found in two ways, or again in each version as it is edited, but is one value.
        starts = self._counted.setdefault(kind, set())
        known = len(starts)
        # The end of an encoded phone number may be a number too, and is no further value.
        starts.update(with_new_ends(edges, taken) if whole and kind == "phone" else map(_START, edges))
        starts.discard(SENT)
        if len(starts) > known:
            self._counts[kind] = self._counts.get(kind, 0) + len(starts) - known
        elif whole:
            self._seen.add(kind)
        taken += offsets
        if texts:
            self.wanted[kind] += texts
        if narrowed:
            self._narrowed.setdefault(kind, []).extend(narrowed)

    def _edit(self, parts: list[bytes], flush: Callable[[], None], *, final: bool) -> bytes:
        added = []
        first, offset = 0, self._visible.end
        for number in range(1, len(parts), 2):
            token = parts[number]
            offset += len(parts[number - 1]) + len(token)
            if token not in escapes.ERASERS:
                continue
            if offset // _BLOCK != self._block:
                self._block, self._edits = offset // _BLOCK, 0
            self._edits += 1
            if self._edits <= _EDITS_PER_BLOCK:
                added.append(self._extend(parts[first:number]))
                flush()
                self._erase(token)
                self._draw(token, self._visible.end - len(token), final=False)
                self._take_drawn()
                first = number + 1
        added.append(self._extend(parts[first:], final=final))
        return b"".join(added)

    def _erase(self, token: bytes) -> None:
        search = self._searches[0]
        # What is about to be erased has been on the screen, so it counts as found.
        for values in search.tentative():
            if values.beginnings is None:
                self._take(self._visible, values)
        if self._visible.end - search.certain(self.kinds) > _LONGEST_EDIT:
            self._visible.extend([b"", token])
            return
        self._visible.erase(token)
        search.rewind()


def _value(text: bytes, span: Span) -> str:
    return text[span[0] : span[1]].decode(errors="surrogateescape")


def _narrow(text: bytes, kind: str, span: Span) -> Span:
    value = _value(text, span)
    return span[0], span[0] + len(value[: hidden_length(kind, value)].encode(errors="surrogateescape"))
