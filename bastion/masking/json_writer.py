"""The inner loops of masking JSON: the text for the detectors, the two copies, and the grouping of what was found."""

from typing import Any

import cython

from bastion.masking.json_labels import keywords
from bastion.masking.json_piece import JsonPiece
from bastion.masking.layouts.finder import SEPARATOR
from bastion.masking.styles import HIDDEN

# The records and the texts of each kind or field.
Groups = dict[str, tuple[list[int], list[bytes]]]

STARS = b'"%b"' % HIDDEN.encode()
# Any more text between two values is copied in slices.
LONGEST_GAP = 256 << 10
_HIDDEN = HIDDEN.encode()
_BARE_END, _QUOTED_END = b"\n%b\n" % SEPARATOR, b'"\n%b\n' % SEPARATOR


@cython.ccall
def surroundings(value: Any, has_lines: cython.bint) -> tuple[bytes, bytes]:
    """What the detectors read around a value. A text with keys or a header of its own is read from a line's start."""
    if has_lines:
        return b"", _BARE_END
    if value.is_key:
        return b'"', _QUOTED_END
    state = value.state
    return keywords(state.path, value.hint) if state.is_generic else state.keywords, _QUOTED_END


def lines_of(values: list[Any]) -> tuple[bytes, list[Any], list[int]]:
    """One text for the detectors, with each short value that they must see. Also returns those, and their offsets."""
    parts: list[bytes] = []
    scanned: list[Any] = []
    offsets: list[int] = []
    size: cython.Py_ssize_t = 0
    before: bytes
    after: bytes
    for value in values:
        if type(value) is tuple:
            continue
        is_key: cython.bint = value.is_key
        if (value.state.hidden and not is_key) or (value.is_long and value.is_string):
            continue
        text: bytes = value.text
        before, after = surroundings(value, not is_key and (0x0A in text or (0x3A in text and b": " in text)))
        scanned.append(value)
        offsets.append(size + len(before))
        size += len(before) + len(text) + len(after)
        parts.append(before)
        parts.append(text)
        parts.append(after)
    return b"".join(parts), scanned, offsets


def by_name(entries: list[tuple[int, str, bytes]]) -> Groups:
    """Groups what a piece has found, or its subjects."""
    groups: Groups = {}
    records: list[int]
    texts: list[bytes]
    for record, name, text in entries:
        if (group := groups.get(name)) is None:
            group = groups[name] = [], []
        records, texts = group
        records.append(record)
        texts.append(text)
    return groups


@cython.final
@cython.cclass
class JsonWriter:
    """The builder of a stream's next piece. It has copied the text up to `done`."""

    piece: Any = cython.declare(object, visibility="readonly")
    shown: list[bytes] = cython.declare(list, visibility="readonly")
    stored: list[bytes] = cython.declare(list, visibility="readonly")
    done = cython.declare(cython.Py_ssize_t, visibility="public")
    _is_strict: cython.bint

    def __init__(self, strict: bool) -> None:
        self.piece, self.shown, self.stored, self.done, self._is_strict = JsonPiece(), [], [], 0, strict

    def take(self) -> JsonPiece:
        piece: JsonPiece = self.piece
        piece.shown = b"".join(self.shown)
        piece.stored = piece.shown if self.stored == self.shown else b"".join(self.stored)
        self.piece, self.shown, self.stored = JsonPiece(), [], []
        return piece

    def copy(self, text: bytes, end: cython.Py_ssize_t) -> None:
        if end > self.done:
            self.shown.append(between := text[self.done : end])
            self.stored.append(between)
            self.done = end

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
        """Goes through the values that need no mask, or one that their path alone gives. Returns the next's index."""
        piece = self.piece
        start: cython.Py_ssize_t
        end: cython.Py_ssize_t
        found: list[tuple[int, str, bytes]] = piece.found
        longest: cython.Py_ssize_t = LONGEST_GAP
        starred: set[bytes] = set()
        while index < len(values):
            value = values[index]
            if type(value) is tuple:
                start, end, (redacted, key), entry = value
                self._replace(text, start, end, redacted, STARS)
                found.append(entry)
                if redacted is STARS:
                    starred.add(key)
                index += 1
                continue
            state = value.state
            kinds: tuple[str, ...] = state.kinds
            inside: bytes = value.text
            if value.is_long or value.spans is not None:
                break
            if value.is_key:
                if kinds and self._is_strict:
                    break
                index += 1
                continue
            if kinds:
                if (redacted := state.redacted) is None or (start := value.start) - self.done > longest:
                    break
                for kind in kinds:
                    found.append((value.record, kind, inside))
                if value.is_string:
                    self._replace(text, start, value.end, redacted, STARS)
                    if redacted is STARS:
                        starred.add(state.key)
                else:
                    self._replace(text, start, value.end, b"null", b"null")
                    for kind in state.hidden:
                        piece.nulled.add((state.key, kind))
            elif 0x22 in inside:
                break
            if (subject := state.subject) is not None:
                piece.subjects.append((value.record, subject, inside))
            index += 1
        for key in starred:
            piece.altered.append((key, b"", _HIDDEN))
        return index
