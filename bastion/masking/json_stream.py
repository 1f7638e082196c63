"""Masks JSON as it flows, once for the user and once for the recording.

It takes any number of documents, cut anywhere, and replaces only the values that are masked, so numbers, order and
spacing stay as they were. A masked string is stars, and any other masked value is null, unless it gets a
stand-in.

A *record* is an element of a document's outermost array, or a document that has none.
"""

import json
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from bastion.masking.engine import FakingMasker, Found, Masker
from bastion.masking.fake import documents
from bastion.masking.fake.stand_ins import strictest
from bastion.masking.json_labels import GENERIC_KEYS, Container, Place, labelled_kind
from bastion.masking.json_paths import KeyPath, KeyPaths
from bastion.masking.json_piece import JsonPiece
from bastion.masking.layouts.finder import SEPARATOR, Undecided
from bastion.masking.styles import HIDDEN
from protocols.contract import Malformed

MAX_DEPTH = 200
MAX_VALUE = 32 << 20
# JSON in a string in JSON, as a tool's result often is.
_MAX_NESTING = 3

_TOKEN = re.compile(
    rb'([ \t\r\n,:\x1e]*+)(?:("(?:[^"\\]++|\\.)*+")|([\[{])|([\]}])'
    rb"|(-?[0-9]++(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?|true|false|null|NaN|-?Infinity)(?=[ \t\r\n,\]}]))",
    re.DOTALL,
)
_STRING, _OPEN, _CLOSE = 2, 3, 4
_BETWEEN = b" \t\r\n,:\x1e"
_UNFINISHED = re.compile(rb'[ \t\r\n,:\x1e]*+(?:(")|[-+.0-9A-Za-z]{0,1000}\Z)')
_INSIDE_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_FRACTIONS = re.compile(rb"(?:[ \t\r\n]*+,[ \t\r\n]*+-?[0-9]{1,6}+\.[0-9]++(?:[eE][-+]?[0-9]++)?(?=[ \t\r\n,\]]))++")
_BEGINNING = re.compile(rb'[\[{](?=\s*+")')
_LONG_NUMBER = re.compile(rb"-?[0-9]{7,}(?:\.0)?")
_ID = re.compile(rb"(?i:(?:\A|[^a-z])ids?)\Z|[a-z](?:Id|ID)s?\Z")
_LONGEST_HINT = 48
_WORDS = re.compile(rb"[A-Za-z_ \x80-\xff-]+")
_TO_ESCAPE = re.compile(rb'["\\\x00-\x1f]|\xed[\xa0-\xbf][\x80-\xbf]')
_STARS = b'"%b"' % HIDDEN.encode()


@dataclass(slots=True)
class _Value:
    start: int
    end: int
    path: KeyPath
    record: int
    text: bytes
    string: bool
    is_key: bool = False
    # The last short string before it in its object.
    hint: bytes = b""
    # What it is in, if a label may say what it is.
    container: Container | None = None
    is_labelled: bool = False
    # The kind that its labels give it.
    kind: str | None = None


class JsonStream:
    """An incremental JSON parser that masks values. `stored` is the masker for the recording's copy."""

    def __init__(
        self, masker: Masker, stored: Masker, paths: KeyPaths, top: KeyPath | None = None, nesting: int = 0
    ) -> None:
        self._masker = masker
        self._stored = stored
        self._paths = paths
        self._nesting = nesting
        self._any_key = bool(masker.plan.words or masker.plan.patterns)
        self._unread = bytearray()
        # How far an unfinished string has been read, so that a long one is not read again for each piece.
        self._inside = 0
        # The offset of `_unread` in the stream, how much of it has been parsed, and the values in that part. The first
        # of them waits for more of its object.
        self._offset = self._parsed = 0
        self._waiting: list[_Value] = []
        self._open: list[Container] = []
        self._arrays = self._record = self._reached = 0
        self._top = top or paths.root
        # The path of the next value. None where a key must come first.
        self._next: KeyPath | None = self._top
        self._hint = b""
        self._reads_nulls = False
        self._known: Sequence[Found] = ()

    def whole(self, document: bytes, known: Sequence[Found]) -> JsonPiece:
        """`known` is what the detectors found in the document as plain text, where they see more distant keywords."""
        self._known = known
        return self.feed(document, last=True)

    def leaves(self, document: bytes) -> Iterator[tuple[KeyPath, bytes | None]]:
        """Each string and null of whole documents, with those of the JSON inside strings. It masks nothing."""
        values: list[_Value] = []
        self._reads_nulls = True
        if self._nesting:
            values = self._read_embedded(document)
        elif self._read(document + b"\n", 0, values) < len(document.rstrip()) or self._open:
            raise Malformed("this is not JSON")
        for value in values:
            if value.string or value.text == b"null":
                yield value.path, value.text if value.string else None
            if value.string and self._nesting < _MAX_NESTING and b'"' in value.text:
                yield from self._inner(value).leaves(value.text)

    def feed(self, data: bytes, *, last: bool = False) -> JsonPiece:
        unread = self._unread
        unread += data
        if len(unread) > MAX_VALUE:
            raise Malformed(f"a JSON value is longer than {MAX_VALUE >> 20} MB")
        if self._inside and not last:
            self._inside = _end_of(_INSIDE_STRING, unread, self._inside)
            if unread[self._inside : self._inside + 1] != b'"':
                return JsonPiece()
        elif self._open and not (last or self._waiting) and not unread[-len(data) - 1 :].strip(_BETWEEN):
            # Nothing has ended, and a long run of space must not be read again for each piece.
            return JsonPiece()
        text = bytes(unread)
        values = self._waiting
        done = self._read(text + b"\n" if last else text, self._parsed, values)
        rest = _UNFINISHED.match(text, done)
        if rest is None or (last and (self._open or text[done:].strip())):
            raise Malformed("the JSON is cut off" if rest else "this is not JSON")
        # The end of a line goes out with its document.
        done = done if self._open else len(text) - len(text[done:].lstrip())
        judged = self._judge(values, None if last else self._offset + len(text))
        values, self._waiting = values[:judged], values[judged:]
        ready = self._waiting[0].start if self._waiting else done
        for value in self._waiting:
            value.start, value.end = value.start - ready, value.end - ready
        self._inside = _end_of(_INSIDE_STRING, text, rest.end()) - ready if rest[1] else 0
        self._offset, self._parsed = self._offset + ready, done - ready
        del unread[:ready]
        return self._mask(text[:ready], values)

    def _judge(self, values: list[_Value], reached: int | None) -> int:
        """Gives the labelled values their kinds, and returns how many values come before one that must wait."""
        for index, value in enumerate(values):
            if value.is_labelled:
                place = Place(value.path, value.container, value.hint, self._offset + value.end, reached)
                try:
                    value.kind = labelled_kind(self._masker.labelling, place, value.text)
                except Undecided:
                    return index
        return len(values)

    def _read(self, text: bytes, at: int, values: list[_Value]) -> int:
        """Adds to `values`, and returns where it stopped. Inside a string it reads only one document."""
        brackets, path, token_at = self._open, self._next, _TOKEN.match
        while token := token_at(text, at):
            kind, self._reached, at = token.lastindex or 0, at, token.end()
            in_object = bool(brackets) and brackets[-1].is_object
            if kind == _CLOSE:
                if not brackets or in_object != (token[kind] == b"}") or (in_object and path):
                    raise Malformed("this is not JSON")
                brackets.pop().is_closed = True
                self._arrays -= not in_object
                self._record += not (in_object or self._arrays)
            elif in_object and (path is not None) != (b":" in token[1]):
                raise Malformed("this is not JSON")
            elif path is None:
                if kind != _STRING:
                    raise Malformed("this is not JSON")
                written, parent = token[kind], brackets[-1].path
                path = parent.children.get(written) or self._paths.child(parent, written, _unescaped(written))
                if path.is_personal and not brackets[-1].personal:
                    brackets[-1].personal = path.key.decode(errors="replace"), self._offset + at
                if (
                    self._any_key or self._known or not path.plain or (parent.kinds and self._paths.strict)
                ) and not parent.spared:
                    values.append(_Value(token.start(kind), at, parent, self._record, path.key, True, is_key=True))
                continue
            else:
                self._record += not brackets or (not in_object and self._arrays == 1)
                written = token[kind]
                if kind == _OPEN:
                    if len(brackets) >= MAX_DEPTH:
                        raise Malformed(f"the JSON is nested more than {MAX_DEPTH} deep")
                    brackets.append(Container(path, written == b"{"))
                    self._arrays += written == b"["
                    self._hint = b""
                elif path.spared or (written == b"null" and not self._reads_nulls):
                    pass
                elif kind == _STRING:
                    if (inside := _unescaped(written)) or (path.kinds and self._paths.strict):
                        values.append(self._value(token.start(kind), at, path, inside, string=True))
                        self._hint = inside if len(inside) <= _LONGEST_HINT else b""
                elif path.kinds or path.subject or self._may_be_found(written) or self._has_label(path):
                    values.append(self._value(token.start(kind), at, path, written, string=False))
                elif brackets and not in_object and not self._known:
                    # A vector's numbers are skipped with one match.
                    at = _end_of(_FRACTIONS, text, at)
            path = self._top if not brackets else None if brackets[-1].is_object else brackets[-1].path
            if self._nesting and not brackets:
                break
        self._next = path
        return at

    def _has_label(self, path: KeyPath) -> bool:
        found = self._masker.labelling.found
        return bool(found(path.key) or found(path.parent_key))

    def _value(self, start: int, end: int, path: KeyPath, text: bytes, *, string: bool) -> _Value:
        container = self._open[-1] if self._open else None
        is_labelled = not path.kinds and (
            self._has_label(path) or (bool(self._hint) and path.key.lower() in GENERIC_KEYS)
        )
        return _Value(start, end, path, self._record, text, string, False, self._hint, container, is_labelled)

    def _may_be_found(self, word: bytes) -> bool:
        return (
            word == b"null"
            or _LONG_NUMBER.fullmatch(word) is not None
            or ((self._any_key or bool(self._known)) and word[-1:].isdigit())
        )

    def _read_embedded(self, text: bytes) -> list[_Value]:
        """Whatever JSON a text contains, as far as each piece of it can be read: it may be quoted, or cut short."""
        values: list[_Value] = []
        at = 0
        while start := _BEGINNING.search(text, at):
            self._open, self._next = [], self._top
            try:
                at = self._read(text, start.start(), values)
            except Malformed:
                at = max(self._reached, start.end())
                continue
            rest = _UNFINISHED.match(text, at)
            if rest and rest[1] and self._open and self._next:
                values.append(_Value(rest.start(1), len(text), self._next, 0, text[rest.end() :], True))
                break
        return values

    def _mask(self, text: bytes, values: list[_Value]) -> JsonPiece:
        piece, reveal = JsonPiece(), self._masker.plan.reveal
        spans = self._detect([value for value in values if value.is_key or value.path.kinds <= reveal])
        if self._known:
            self._add_known(text, values, spans)
        for value in values:
            if value.kind and not self._masker.is_allowed(value.kind, value.text):
                others = (span for span in spans.get(value.start, ()) if span[2] != value.kind)
                spans[value.start] = sorted([(0, len(value.text), value.kind), *others])
        shown: list[bytes] = []
        stored: list[bytes] = []
        done = 0
        for value in values:
            if replaced := self._replace(value, spans.get(value.start, []), piece):
                before, written = text[done : value.start], text[value.start : value.end]
                shown += (before, replaced[0] or written)
                stored += (before, replaced[1])
                done = value.end
        piece.shown, piece.stored = (b"".join([*parts, text[done:]]) for parts in (shown, stored))
        return piece

    def _add_known(self, text: bytes, values: list[_Value], spans: dict[int, list[Found]]) -> None:
        starts = [value.start for value in values]
        for start, end, kind in self._known:
            for value in values[max(bisect_right(starts, start) - 1, 0) : bisect_right(starts, end - 1)]:
                found, offset = spans.get(value.start, []), value.start + value.string
                first, last = max(start - offset, 0), min(end - offset, value.end - value.string - offset)
                if first >= last or (value.path.kinds and not value.is_key):
                    continue
                if b"\\" in text[value.start : value.end]:
                    # Escapes shift the offsets, so the whole string is masked unless the value was found in it too.
                    first, last = (0, 0) if any(each[2] == kind for each in found) else (0, len(value.text))
                if first < last and not any(each[0] <= first and last <= each[1] and each[2] == kind for each in found):
                    spans[value.start] = sorted([*found, (first, last, kind)])

    def _detect(self, values: list[_Value]) -> dict[int, list[Found]]:
        """What is found in each value, by its start. One scan covers them all, with each value beside its key."""
        labels = list(map(_label, values))
        lines = [
            b"%b%b%b\n%b\n" % (label, value.text, b'"' * label.endswith(b'"'), SEPARATOR)
            for label, value in zip(labels, values, strict=True)
        ]
        found: dict[int, list[Found]] = {}
        spans = self._masker.find(b"".join(lines)) if lines else []
        starts = [0, *accumulate(map(len, lines))] if spans else []
        for start, end, kind in spans:
            for line in range(bisect_right(starts, start) - 1, bisect_right(starts, end - 1)):
                value, offset = values[line], starts[line] + len(labels[line])
                first, last = max(start - offset, 0), min(end - offset, len(value.text))
                if first < last and (value.string or not _is_id(value.path.key, kind)):
                    found.setdefault(value.start, []).append((first, last, kind))
        return found

    def _replace(self, value: _Value, spans: list[Found], piece: JsonPiece) -> tuple[bytes | None, bytes] | None:
        """What the user gets (None if that is unchanged) and what is stored, or None if neither changes."""
        path, masker = value.path, self._masker
        kinds = frozenset[str]() if value.is_key and not self._paths.strict else path.kinds
        hidden = kinds - masker.plan.reveal
        if path.subject and not value.is_key:
            piece.subjects.append((value.record, path.subject, value.text))
        if not kinds and (inner := self._nested(value)):
            outer = Counter((kind, value.text[start:end]) for start, end, kind in spans)
            found = outer | Counter((kind, text) for _, kind, text in inner.found)
            piece.found += [(value.record, kind, text) for kind, text in found.elements()]
            piece.subjects += [(value.record, name, text) for _, name, text in inner.subjects]
            # A stand-in is found as a real value is, and must not be replaced again.
            rest = masker.find(inner.shown)
            rest = [
                each for each in rest if not masker.fakes([each[2]]) or inner.shown[each[0] : each[1]] in value.text
            ]
            shown = masker.apply(inner.shown, rest)
            piece.faked |= inner.faked | {path.key for each in rest if masker.fakes([each[2]])}
            piece.altered += [*inner.altered, *[(path.key, inner.shown, shown)] * (shown != inner.shown)]
            piece.nulled |= inner.nulled
            stored = self._stored.apply(inner.stored, masker.find(inner.stored))
            return None if shown == value.text else _quoted(shown), _quoted(stored)
        if not (kinds or spans):
            return None
        piece.found += [(value.record, kind, value.text[start:end]) for start, end, kind in spans]
        piece.found += [(value.record, kind, value.text) for kind in kinds.difference(span[2] for span in spans)]
        if kinds and len(spans) == 1 and spans[0][:2] == (0, len(value.text)) and spans[0][2] not in kinds:
            piece.double_counted += [spans[0][2]] if spans[0][2] in masker.plan.reveal else kinds
        concealed = hidden or {span[2] for span in spans} - masker.plan.reveal
        if isinstance(masker, FakingMasker) and any(masker.fakes([kind]) for kind in concealed):
            piece.faked.add(path.key)
            if masker.fakes(concealed) and not value.string:
                return documents.literal(masker.stand_ins, strictest(concealed), value.text), b"null"
            if masker.fakes(hidden) and value.is_key and documents.is_structural(value.text):
                return None, _STARS
        if not value.string:
            piece.nulled.update((path.key, kind) for kind in concealed)
            return b"null" if concealed else None, b"null"
        stored = _STARS if kinds else _quoted(self._stored.apply(value.text, spans))
        if not concealed:
            return None, stored
        if hidden and path.stand_in:
            return path.stand_in, stored
        shown = self._field(hidden, value.text) if hidden else masker.apply(value.text, spans)
        piece.altered.append((path.key, value.text, shown))
        return _quoted(shown), stored

    def _field(self, kinds: frozenset[str], text: bytes) -> bytes:
        is_styled = len(kinds) == 1 or self._masker.fakes(kinds)
        return (self._masker.field(strictest(kinds), text.decode(errors="replace")) if is_styled else HIDDEN).encode()

    def _inner(self, value: _Value) -> "JsonStream":
        return JsonStream(self._masker, self._stored, self._paths, value.path, self._nesting + 1)

    def _nested(self, value: _Value) -> JsonPiece | None:
        text = value.text
        worth = b'"' in text and (self._paths.has_fields or b"\\" in text)
        if value.is_key or self._nesting >= _MAX_NESTING or not worth:
            return None
        stream = self._inner(value)
        values = stream._read_embedded(text)
        stream._judge(values, None)
        inner = stream._mask(text, values)
        return inner if inner.found or inner.subjects else None


def _label(value: _Value) -> bytes:
    """What the detectors read before a value, in which they look for its keyword."""
    if value.is_key:
        return b'"'
    key = value.path.key
    # A text with keys or a header of its own is read from the start of a line.
    if b"\n" in value.text or b": " in value.text:
        return b""
    words = (value.path.parent_key[-64:], value.hint if key.lower() in GENERIC_KEYS else b"")
    return b'%b"%b": "' % (b"".join(word + b" " for word in words if _WORDS.fullmatch(word)), key[-64:])


def _is_id(key: bytes, kind: str) -> bool:
    """One id in ten would pass as a card. Under an id's key, a number can only be a CPF or what the key says."""
    return kind != "cpf" and kind.encode() not in key.lower() and _ID.search(key) is not None


def _end_of(pattern: re.Pattern[bytes], text: bytes | bytearray, at: int) -> int:
    return found.end() if (found := pattern.match(text, at)) else at


def _unescaped(written: bytes) -> bytes:
    if b"\\" not in written:
        return written[1:-1]
    try:
        text: str = json.loads(written.decode(errors="replace"), strict=False)
    except ValueError:
        raise Malformed("a JSON string has an escape that does not exist") from None
    return text.encode(errors="surrogatepass")


def _quoted(text: bytes) -> bytes:
    return b'"%b"' % _TO_ESCAPE.sub(
        lambda found: json.dumps(found[0].decode(errors="surrogatepass"))[1:-1].encode(), text
    )
