"""The inner loops of masking JSON: placing what the detectors found, and writing the two copies."""

from collections.abc import Callable
from typing import Any

import cython

from bastion.masking.json_labels import is_id
from bastion.masking.json_piece import JsonPiece
from bastion.masking.json_strings import quoted
from bastion.masking.styles import HIDDEN

STARS = b'"%b"' % HIDDEN.encode()
# Any more text between two values is copied in slices.
LONGEST_GAP = 256 << 10
_HIDDEN = HIDDEN.encode()
# Up to so many bytes are quicker to copy one by one than as a slice. They are gathered in a buffer of this size.
_SHORT_GAP, _BUFFER = 96, 8192


def place_spans(spans: list[Any], values: list[Any], offsets: list[int]) -> None:
    """Gives each value its part of the spans, which are in order. Its text is at its offset in what was scanned."""
    latest: cython.Py_ssize_t = 0
    start: cython.Py_ssize_t
    end: cython.Py_ssize_t
    for start, end, kind in spans:
        while latest + 1 < len(offsets) and offsets[latest + 1] <= start:
            latest += 1
        index: cython.Py_ssize_t = latest
        while index < len(offsets) and offsets[index] < end:
            value = values[index]
            offset: cython.Py_ssize_t = offsets[index]
            first: cython.Py_ssize_t = max(start - offset, 0)
            last: cython.Py_ssize_t = min(end - offset, len(value.text))
            if first < last and (value.is_string or not is_id(value.state.key, kind)):
                if value.spans is None:
                    value.spans = []
                value.spans.append((first, last, kind))
            index += 1


def clipped(spans: list[Any], offset: cython.Py_ssize_t, size: cython.Py_ssize_t) -> list[tuple[int, int, str]]:
    """The parts of the spans that are in a text of this size at this offset, counted from its start."""
    inside = []
    start: cython.Py_ssize_t
    end: cython.Py_ssize_t
    for start, end, kind in spans:
        start, end = max(start - offset, 0), min(end - offset, size)
        if start < end:
            inside.append((start, end, kind))
    return inside


@cython.ccall
def add(groups: dict[str, Any], name: object, record: object, text: object) -> None:
    """Adds one value to a piece's `found` or `subjects`."""
    key: Any = name
    group: tuple[Any, ...] | None = groups.get(key)
    if group is None:
        group = groups[key] = [], []
    records: list[object] = group[0]
    texts: list[object] = group[1]
    records.append(record)
    texts.append(text)


@cython.ccall
def add_spans(groups: dict[str, Any], record: object, text: bytes, spans: Any, longest: cython.Py_ssize_t) -> None:
    """Adds the values that are at these spans in a text, or the start of each."""
    start: cython.Py_ssize_t
    end: cython.Py_ssize_t
    for start, end, kind in spans:
        add(groups, kind, record, text[start : min(end, start + longest)])


@cython.cfunc
@cython.inline
def _copied(
    text: bytes, start: cython.Py_ssize_t, end: cython.Py_ssize_t, buffer: bytearray, at: cython.Py_ssize_t
) -> cython.Py_ssize_t:
    """Copies a part of a text to an index in the buffer, and returns where it ends there."""
    index: cython.Py_ssize_t
    for index in range(start, end):
        byte: cython.uchar = text[index]
        buffer[at] = byte
        at += 1
    return at


@cython.final
@cython.cclass
class JsonWriter:
    """The builder of a stream's next piece. It has copied the text up to `done`."""

    piece: Any = cython.declare(object, visibility="readonly")
    shown: list[bytes] = cython.declare(list, visibility="readonly")
    stored: list[bytes] = cython.declare(list, visibility="readonly")
    done = cython.declare(cython.Py_ssize_t, visibility="public")
    # The list that `JsonReader` fills. Those from `_redacted` on are made as the text is copied.
    redactions: list[Any] = cython.declare(list, visibility="readonly")
    _redacted: cython.Py_ssize_t
    _redacted_end: cython.Py_ssize_t
    _buffer: bytearray
    # The keys whose values are stars in this piece.
    _starred: set[bytes]
    _is_strict: cython.bint
    _apply: Any

    def __init__(self, strict: bool, apply: Callable[[bytes, Any], bytes] | None) -> None:
        """`apply` masks a text's spans, if the user and the recording get the same stars for whatever is found."""
        self.piece, self.shown, self.stored, self.done, self._is_strict = JsonPiece(), [], [], 0, strict
        self.redactions, self._redacted, self._starred, self._apply = [], 0, set(), apply
        self._redacted_end, self._buffer = 0, bytearray()

    def take(self) -> JsonPiece:
        piece: JsonPiece = self.piece
        piece.shown = b"".join(self.shown)
        piece.stored = piece.shown if self.stored == self.shown else b"".join(self.stored)
        piece.altered += [(key, b"", _HIDDEN) for key in sorted(self._starred)]
        self.piece, self.shown, self.stored, self._starred = JsonPiece(), [], [], set()
        del self.redactions[: self._redacted]
        self._redacted = 0
        return piece

    def shift(self) -> int:
        """Returns how much has been copied, which the text must lose."""
        count, self.done = self.done, 0
        self._redacted_end -= count
        return int(count)

    @cython.ccall
    def copy(self, text: bytes, end: cython.Py_ssize_t) -> None:
        """It goes further if a redaction does."""
        self._redact_before(text, end)
        if end > self.done:
            self.shown.append(between := text[self.done : end])
            self.stored.append(between)
            self.done = end

    @cython.cfunc
    def _redact_before(self, text: bytes, end: cython.Py_ssize_t) -> None:
        """Call it before noting a value, so that the pieces have their values in the document's order."""
        redactions: list[Any] = self.redactions
        at: cython.Py_ssize_t = self._redacted
        if at == len(redactions):
            return
        found: dict[str, Any] = self.piece.found
        stars: bytes = STARS
        short: cython.Py_ssize_t = _SHORT_GAP
        filled: cython.Py_ssize_t = 0
        self._buffer = buffer = self._buffer or bytearray(_BUFFER)
        while at < len(redactions):
            start: cython.Py_ssize_t = redactions[at]
            size: cython.Py_ssize_t = redactions[at + 1]
            if (start := start + self._redacted_end) >= end:
                break
            redacted, key, kind = redactions[at + 2]
            add(found, kind, redactions[at + 3], redactions[at + 4])
            if redacted is stars:
                self._starred.add(key)
            is_short: cython.bint = redacted is stars and start - self.done <= short
            if not is_short or filled + short + len(stars) > len(buffer):
                filled = self._flush(filled)
            if is_short:
                filled = _copied(stars, 0, len(stars), buffer, _copied(text, self.done, start, buffer, filled))
            else:
                self._replace(text, start, start + size, redacted, stars)
            self.done = self._redacted_end = start + size
            at += 5
        self._flush(filled)
        self._redacted = at

    @cython.cfunc
    def _flush(self, filled: cython.Py_ssize_t) -> cython.Py_ssize_t:
        if filled:
            self.shown.append(part := bytes(self._buffer[:filled]))
            self.stored.append(part)
        return 0

    @cython.cfunc
    def _replace(
        self, text: bytes, start: cython.Py_ssize_t, end: cython.Py_ssize_t, shown: bytes, stored: bytes
    ) -> None:
        self.shown.append(between := text[self.done : start])
        self.stored.append(between)
        self.shown.append(shown)
        self.stored.append(stored)
        self.done = end

    def redact(self, text: bytes, values: list[Any], index: cython.Py_ssize_t) -> int:
        """Goes through the values that need no mask, or plain stars. Returns the index of the next that needs more."""
        while index < len(values):
            value = values[index]
            if not (value.is_ordinary and value.spans is None) and not self._write(text, value):
                break
            index += 1
        return index

    @cython.cfunc
    def _write(self, text: bytes, value: Any) -> cython.bint:
        piece, state, spans = self.piece, value.state, value.spans
        start: cython.Py_ssize_t = value.start
        kinds: tuple[str, ...] = state.kinds
        inside: bytes = value.text
        if value.is_long or start - self.done > LONGEST_GAP:
            return False
        self._redact_before(text, start)
        if spans is not None:
            if self._apply is None or not value.is_ordinary:
                return False
            shown: bytes = self._apply(inside, spans)
            is_stars: cython.bint = not shown.strip(b"*")
            written: bytes = b'"' + shown + b'"' if is_stars else quoted(shown)
            self._replace(text, start, value.end, written, written)
            add_spans(piece.found, value.record, inside, spans, len(inside))
            # Stars alone under a key have the same fingerprint whatever they hide.
            piece.altered.append((state.key, b"" if is_stars and state.key and 0x2A not in inside else inside, shown))
            return True
        if value.is_key:
            return not (kinds and self._is_strict)
        if kinds:
            if (redacted := state.redacted) is None:
                return False
            for kind in kinds:
                add(piece.found, kind, value.record, inside)
            if value.is_string:
                self._replace(text, start, value.end, redacted, STARS)
                if redacted is STARS:
                    self._starred.add(state.key)
            else:
                self._replace(text, start, value.end, b"null", b"null")
                for kind in state.hidden:
                    piece.nulled.add((state.key, kind))
        elif 0x22 in inside:
            return False
        if (subject := state.subject) is not None:
            add(piece.subjects, subject, value.record, inside)
        return True
