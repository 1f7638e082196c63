"""The JSON tokenizer. It follows the keys through a tree of `PathState`, and gives the values that a mask may concern.

Each call does a bounded amount of work, counted in units of about half a microsecond, and the next goes on from there.
"""

from __future__ import annotations

import re
from typing import Any

import cython

from bastion.masking import json_labels
from bastion.masking.json_paths import LONGEST_KEY
from bastion.masking.json_strings import LONG, unescaped
from bastion.masking.layouts.finder import SEPARATOR
from protocols.contract import Malformed

MAX_DEPTH = 200
# The work after which a reader pauses, and the bytes.
STEP, _SLICE = 8000, 80 << 10
# Why a reader has stopped. It is at the END of an embedded document, or at JUNK that no token can start with.
PAUSED, NEEDS_MORE, END, JUNK = range(4)

_MAX_NUMBER = cython.declare(cython.Py_ssize_t, 256 << 10)
_LONG = cython.declare(cython.Py_ssize_t, LONG)
_LONGEST_HINT = cython.declare(cython.Py_ssize_t, 48)
_LONGEST_UNFINISHED = 1000
_NOT_JSON = "this is not JSON"
_BARE_END, _QUOTED_END = b"\n%b\n" % SEPARATOR, b'"\n%b\n' % SEPARATOR
_WORD = re.compile(rb"[-+.0-9A-Za-z]*+")
_LITERALS = (b"true", b"false", b"NaN", b"Infinity", b"-Infinity")
_FRACTIONS = re.compile(rb"(?:[ \t\r\n]*+,[ \t\r\n]*+-?[0-9]{1,6}+\.[0-9]++(?:[eE][-+]?[0-9]++)?(?=[ \t\r\n,\]]))++")


class NumberTooLong(Malformed):
    """The refusal of a number that is past the limit."""


@cython.final
@cython.cclass
class PathState:
    """A key path in the tokenizer's automaton, with what one masker does to the values there."""

    path: Any = cython.declare(object, visibility="readonly")
    key = cython.declare(bytes, visibility="readonly")
    subject: Any = cython.declare(object, visibility="readonly")
    keywords = cython.declare(bytes, visibility="readonly")
    # What is shown for any string, if that does not depend on the string, with the kinds and the hidden ones.
    redacted: Any = cython.declare(object, visibility="readonly")
    kinds = cython.declare(tuple, visibility="readonly")
    hidden = cython.declare(tuple, visibility="readonly")
    # Where that is all there is to do, with one kind and no subject: what is shown, the key and the kind.
    redaction: Any = cython.declare(object, visibility="readonly")
    is_spared = cython.declare(cython.bint, visibility="readonly")
    is_generic = cython.declare(cython.bint, visibility="readonly")
    _has_label: cython.bint
    _is_personal: cython.bint
    _is_plain: cython.bint
    # The key as it is written, with its quotes. It is empty in a state that is not cached.
    _written: bytes
    _children: dict[bytes, PathState]
    # The keys that came first under this one, and next after it, the last time. Most objects repeat them.
    _first: PathState | None
    _following: PathState | None

    def __init__(self, path: Any, keywords: bytes, hidden: Any, redacted: Any, labelled: bool, generic: bool) -> None:
        self.path, self.key, self.subject, self.keywords = path, path.key, path.subject, keywords
        self.redacted, self.kinds, self.hidden = redacted, tuple(path.kinds), tuple(hidden)
        is_simple = redacted and len(path.kinds) == 1 and not path.subject
        self.redaction = (redacted, path.key, self.kinds[0]) if is_simple else None
        self.is_spared, self.is_generic, self._has_label = path.spared, generic, labelled
        self._is_personal, self._is_plain = path.is_personal, path.plain
        self._written, self._children = b"", {}
        self._first = self._following = None


@cython.final
@cython.no_gc
@cython.cclass
class Bracket:
    """An object or an array, as far as it has been read."""

    is_object = cython.declare(cython.bint, visibility="readonly")
    is_closed = cython.declare(cython.bint, visibility="readonly")
    personal_key: Any = cython.declare(object, visibility="readonly")
    personal_end = cython.declare(cython.Py_ssize_t, visibility="readonly")
    _state: PathState
    _latest: PathState | None
    _outer: Bracket | None


@cython.final
@cython.no_gc
@cython.cclass
class Value:
    """A scalar or a key, with its place in the text. A key's state is that of its object."""

    start = cython.declare(cython.Py_ssize_t, visibility="public")
    end = cython.declare(cython.Py_ssize_t, visibility="public")
    state = cython.declare(PathState, visibility="readonly")
    record: Any = cython.declare(object, visibility="readonly")
    # A string's text has no quotes or escapes.
    text = cython.declare(bytes, visibility="public")
    is_string = cython.declare(cython.bint, visibility="readonly")
    is_key = cython.declare(cython.bint, visibility="readonly")
    is_long = cython.declare(cython.bint, visibility="readonly")
    # The last short string before it in its object.
    hint = cython.declare(bytes, visibility="readonly")
    # What it is in, and the kind that its labels give it.
    container: Any = cython.declare(object, visibility="readonly")
    kind: Any = cython.declare(object, visibility="public")
    # What has been found in its text, if anything.
    spans: Any = cython.declare(object, visibility="public")
    # Whether it stays as it is, and is noted nowhere, unless it gets spans.
    is_ordinary = cython.declare(cython.bint, visibility="readonly")

    @cython.ccall
    def before(self, has_lines: cython.bint) -> bytes:
        """What the detectors read before it. A text with keys or a header of its own is read from a line's start."""
        if has_lines or self.is_key:
            return b"" if has_lines else b'"'
        return json_labels.keywords(self.state.path, self.hint) if self.state.is_generic else self.state.keywords

    @cython.ccall
    def after(self, has_lines: cython.bint) -> bytes:
        return _BARE_END if has_lines else _QUOTED_END


def lines_of(values: list[Value]) -> tuple[bytes, list[Value], list[int]]:
    """One text for the detectors, with each short value that they must see. Also returns those, and their offsets."""
    parts: list[bytes] = []
    scanned: list[Value] = []
    offsets: list[int] = []
    size: cython.Py_ssize_t = 0
    value: Value
    for value in values:
        if (value.state.hidden and not value.is_key) or (value.is_long and value.is_string):
            continue
        text: bytes = value.text
        has_lines: cython.bint = not value.is_key and (0x0A in text or (0x3A in text and b": " in text))
        parts.append(before := value.before(has_lines))
        parts.append(text)
        parts.append(after := value.after(has_lines))
        scanned.append(value)
        offsets.append(size + len(before))
        size += len(before) + len(text) + len(after)
    return b"".join(parts), scanned, offsets


@cython.cfunc
def _value(state: PathState, start: cython.Py_ssize_t, end: cython.Py_ssize_t, record: object, text: bytes) -> Value:
    value: Value = Value.__new__(Value)
    value.state, value.start, value.end, value.record, value.text = state, start, end, record, text
    value.is_string = value.is_key = value.is_long = value.is_ordinary = False
    value.hint, value.container, value.kind, value.spans = b"", None, None, None
    return value


@cython.cfunc
def _string_end(text: bytes, at: cython.Py_ssize_t, stop: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """The closing quote's index, if that is before `stop`. Otherwise where to go on from, which is in no escape."""
    while at < stop:
        near: cython.Py_ssize_t = min(at + 32, stop)
        while at < near:
            byte: cython.uchar = text[at]
            if byte == 0x22:
                return at
            at += 2 if byte == 0x5C else 1
        if at < stop:
            quote: cython.Py_ssize_t = text.find(b'"', at, stop)
            end: cython.Py_ssize_t = stop if quote < 0 else quote
            back: cython.Py_ssize_t = end
            while back > at and text[back - 1] == 0x5C:
                back -= 1
            at = end + (end - back) % 2
            if at == quote:
                return at
    return at


@cython.cfunc
def _digits_end(text: bytes, at: cython.Py_ssize_t, stop: cython.Py_ssize_t) -> cython.Py_ssize_t:
    while at < stop:
        byte: cython.uchar = text[at]
        if byte < 0x30 or byte > 0x39:
            break
        at += 1
    return at


@cython.final
@cython.cclass
class JsonReader:
    """A resumable tokenizer. Its indices are into a text that may grow at its end, and lose its start by `shift`."""

    # The values that have been read and not yet taken, and those of them that a label may say something of.
    values: list[Value] = cython.declare(list, visibility="public")
    labelled: list[Value] = cython.declare(list, visibility="public")
    # If this is a list, a short string whose state has a `redaction` is no value, but five items in it: how far it is
    # from the last such string, its size, that redaction, its record and its text. Python makes no small number anew.
    redactions: list[Any] | None = cython.declare(list, visibility="public")
    # The latest value, if it is a long string. It is not in `values`, and its text has yet to be read.
    long: Value | None = cython.declare(Value, visibility="readonly")
    has_long = cython.declare(cython.bint, visibility="public")
    # The end of the last token, the start of the next as far as is known, and how far an unfinished string is read.
    done = cython.declare(cython.Py_ssize_t, visibility="readonly")
    at = cython.declare(cython.Py_ssize_t, visibility="readonly")
    inside = cython.declare(cython.Py_ssize_t, visibility="readonly")
    # Where the text starts in the stream.
    offset = cython.declare(cython.Py_ssize_t, visibility="readonly")
    depth = cython.declare(cython.Py_ssize_t, visibility="readonly")
    work = cython.declare(cython.Py_ssize_t, visibility="readonly")
    # Whether nulls are values too, and whether all keys and numbers are.
    reads_nulls = cython.declare(cython.bint, visibility="public")
    reads_all = cython.declare(cython.bint, visibility="public")
    _states: Any
    _is_strict: cython.bint
    _is_embedded: cython.bint
    _top: PathState
    # The state of the next value. It is None where a key must come first.
    _next: PathState | None
    _open: Bracket | None
    _arrays: cython.Py_ssize_t
    _record: Any
    _redacted_end: cython.Py_ssize_t
    _has_colon: cython.bint
    _hint: bytes

    def __init__(self, states: Any, top: PathState, strict: bool, embedded: bool) -> None:
        """`states` makes the state of a key that is met for the first time."""
        self._states, self._top, self._is_strict, self._is_embedded = states, top, strict, embedded
        self.values, self.labelled, self._hint, self._record = [], [], b"", 0
        self.offset = self.work = self._arrays = self._redacted_end = 0
        self.reads_nulls = self.reads_all = self.has_long = False
        self.redactions = None
        self.restart(0)

    def restart(self, at: cython.Py_ssize_t) -> None:
        """Begins another document, whether or not the last was closed."""
        self.done = self.at = at
        self.inside = self.depth = 0
        self._next, self._open, self._has_colon = self._top, None, False
        self.long = None

    @property
    def reached(self) -> int:
        return max(self.at, self.inside)

    def take_long(self) -> None:
        assert self.long is not None
        self.values.append(self.long)
        self.long, self.has_long = None, True

    def abandon(self) -> int:
        """After an error, returns the index from which the text has not been read."""
        if self.long is None:
            return self.done
        if self.labelled and self.labelled[-1] is self.long:
            self.labelled.pop()
        self.done = self.at = self.long.start
        self.long = None
        return self.done

    def shift(self, count: cython.Py_ssize_t) -> None:
        """The text has lost its first bytes, which are in no value and in no unfinished token."""
        self.offset += count
        self._redacted_end -= count
        self.done, self.at, self.inside = max(self.done - count, 0), self.at - count, max(self.inside - count, 0)
        value: Value
        for value in self.values:
            value.start, value.end = value.start - count, value.end - count

    def skip(self, more: bytes, start: cython.Py_ssize_t) -> bool:
        """Whether all of `more`, which comes at `start` in the text, is inside the unfinished string."""
        end: cython.Py_ssize_t = _string_end(more, self.inside - start, len(more))
        self.inside = start + end
        return end >= len(more)

    def cut_off(self, text: bytes) -> bool:
        """Takes an unfinished string for a value, with its escapes as they are written, unless it is a key."""
        if self._next is None:
            return False
        value: Value = _value(self._next, self.at, len(text), 0, text[self.at + 1 :])
        value.is_string, value.is_long = True, len(value.text) > LONG
        self.has_long = self.has_long or value.is_long
        self.values.append(value)
        return True

    def read(self, text: bytes, last: cython.bint) -> int:
        """Adds to `values`, and returns why it stopped. With `last`, the end of the text ends a number."""
        size: cython.Py_ssize_t = len(text)
        at: cython.Py_ssize_t = self.at
        stop: cython.Py_ssize_t = min(max(at, self.inside) + _SLICE, size)
        step: cython.Py_ssize_t = STEP
        end: cython.Py_ssize_t
        self.work = 0
        while at < stop:
            byte: cython.uchar = text[at]
            if byte in (0x20, 0x2C, 0x3A, 0x0A, 0x09, 0x0D, 0x1E):
                self._has_colon = self._has_colon or byte == 0x3A
                at += 1
                continue
            self.at = at
            if byte == 0x22:
                end = self._key(text, at, stop) if self._next is None else self._string(text, at, stop)
                if not end:
                    return PAUSED if stop < size else NEEDS_MORE
            elif byte in (0x7B, 0x5B):
                self._push(byte == 0x7B)
                end = at + 1
            elif byte in (0x7D, 0x5D):
                self._pop(byte == 0x7D)
                end = at + 1
            elif not (end := self._word(text, at, stop, last)):
                rest = _WORD.match(text, at, at + _LONGEST_UNFINISHED)
                return NEEDS_MORE if rest and rest.end() == size else JUNK
            self.done = self.at = at = end
            self._has_colon = False
            if self._is_embedded and not self.depth:
                return END
            if self.work >= step or self.long is not None:
                return PAUSED
        self.at = at
        return PAUSED if at < size else NEEDS_MORE

    @cython.cfunc
    def _begin(self) -> PathState:
        """Checks that a value may come here, and returns its state."""
        state, bracket = self._next, self._open
        if state is None or (bracket is not None and bracket.is_object and not self._has_colon):
            raise Malformed(_NOT_JSON)
        if bracket is None or (not bracket.is_object and self._arrays == 1):
            self._record += 1
        if bracket is not None and bracket.is_object:
            self._next = None
        return state

    @cython.cfunc
    def _push(self, is_object: cython.bint) -> None:
        state: PathState = self._begin()
        if self.depth >= MAX_DEPTH:
            raise Malformed(f"the JSON is nested more than {MAX_DEPTH} deep")
        bracket: Bracket = Bracket.__new__(Bracket)
        bracket.is_object, bracket.is_closed, bracket.personal_key, bracket.personal_end = is_object, False, None, 0
        bracket._state, bracket._latest, bracket._outer = state, None, self._open
        self._open, self._next, self._hint = bracket, None if is_object else state, b""
        self.depth += 1
        self._arrays += not is_object

    @cython.cfunc
    def _pop(self, is_object: cython.bint) -> None:
        bracket = self._open
        if bracket is None or bracket.is_object != is_object or (is_object and self._next is not None):
            raise Malformed(_NOT_JSON)
        bracket.is_closed = True
        self._open = outer = bracket._outer
        self._next = self._top if outer is None else None if outer.is_object else outer._state
        self.depth -= 1
        self._arrays -= not is_object
        if not (is_object or self._arrays):
            self._record += 1

    @cython.cfunc
    def _closing(self, text: bytes, at: cython.Py_ssize_t, stop: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """The end of the string that starts at `at`, or zero if that is past `stop`."""
        quote: cython.Py_ssize_t = _string_end(text, max(self.inside, at + 1), stop)
        self.inside = quote if quote >= stop else 0
        return 0 if self.inside else quote + 1

    @cython.cfunc
    def _key(self, text: bytes, at: cython.Py_ssize_t, stop: cython.Py_ssize_t) -> cython.Py_ssize_t:
        bracket = self._open
        assert bracket is not None
        parent, latest = bracket._state, bracket._latest
        state = parent._first if latest is None else latest._following
        end: cython.Py_ssize_t
        if state is not None and not self.inside and text.startswith(state._written, at):
            end = at + len(state._written)
        elif end := self._closing(text, at, stop):
            state = self._look_up(parent, text, at, end)
            if state._written and latest is None:
                parent._first = state
            elif state._written and latest is not None:
                latest._following = state
        else:
            return 0
        if self._has_colon:
            raise Malformed(_NOT_JSON)
        self._next = bracket._latest = state
        if state._is_personal and bracket.personal_key is None:
            bracket.personal_key, bracket.personal_end = state.key, self.offset + end
        if (self.reads_all or not state._is_plain or (self._is_strict and parent.kinds)) and not parent.is_spared:
            # Bytes that are not UTF-8 grow as they are decoded, so even a short key may have been cut.
            is_cut: cython.bint = len(state.key) == LONGEST_KEY and end - at <= _LONG
            key: bytes = unescaped(text[at + 1 : end - 1]) if is_cut else state.key
            value: Value = _value(parent, at, end, self._record, key)
            value.is_string = value.is_key = True
            self._add(value)
        return end

    @cython.cfunc
    def _look_up(self, parent: PathState, text: bytes, at: cython.Py_ssize_t, end: cython.Py_ssize_t) -> PathState:
        # An escape takes at most six bytes for each that it stands for, so such a key is too long to be matched.
        if end - at > 6 * LONGEST_KEY + 2:
            written, key = b"", text[at + 1 : at + LONGEST_KEY + 2]
        elif (known := parent._children.get(written := text[at:end])) is not None:
            return known
        else:
            key = unescaped(written[1:-1])
        state: PathState = self._states.child(parent, key)
        self.work += 100 + 4 * len(key) + len(state.path.parts) * (1 + key.count(b".", 0, 256))
        if written and self._states.remembers(state):
            parent._children[written], state._written = state, written
        return state

    @cython.cfunc
    def _string(self, text: bytes, at: cython.Py_ssize_t, stop: cython.Py_ssize_t) -> cython.Py_ssize_t:
        end: cython.Py_ssize_t = self._closing(text, at, stop)
        if not end:
            return 0
        state: PathState = self._begin()
        is_long: cython.bint = end - at > _LONG
        if state.is_spared or (end - at == 2 and not (self._is_strict and state.kinds)):
            if is_long:
                # The pause lets it be copied in slices.
                self.work += STEP
            return end
        # This is the slice. Cython decodes one in place, in half the time that Python takes to cut it out.
        inside: bytes = b"" if is_long else text[at + 1 : end - 1].decode("latin-1").encode("latin-1")
        if 0x5C in inside:
            inside = unescaped(inside)
            self.work += 4
        if self.redactions is not None and state.redaction is not None and not is_long:
            self.redactions.extend([at - self._redacted_end, end - at, state.redaction, self._record, inside])
            self._redacted_end = end
            self.work += 1
        else:
            value: Value = _value(state, at, end, self._record, inside)
            value.is_string = True
            value.is_ordinary = not (is_long or state.kinds or state.subject is not None or 0x22 in inside)
            self._add(value)
        self._hint = inside if len(inside) <= _LONGEST_HINT else b""
        return end

    @cython.cfunc
    def _word(
        self, text: bytes, at: cython.Py_ssize_t, stop: cython.Py_ssize_t, last: cython.bint
    ) -> cython.Py_ssize_t:
        """Reads a number or a literal, and returns its end. Returns zero unless one is here, with a sign after it."""
        size: cython.Py_ssize_t = len(text)
        limit: cython.Py_ssize_t = min(at + _MAX_NUMBER, size)
        first: cython.Py_ssize_t = at + (text[at] == 0x2D)
        whole: cython.Py_ssize_t = _digits_end(text, first, limit)
        end: cython.Py_ssize_t = whole
        more: cython.Py_ssize_t
        is_number: cython.bint = whole > first
        is_null: cython.bint = not is_number and text.startswith(b"null", at)
        if is_number:
            if end < limit and text[end] == 0x2E and (more := _digits_end(text, end + 1, limit)) > end + 1:
                end = more
            if end + 1 < limit and text[end] in (0x45, 0x65):
                sign: cython.Py_ssize_t = end + 1 + (text[end + 1] in (0x2B, 0x2D))
                end = more if (more := _digits_end(text, sign, limit)) > sign else end
        elif is_null:
            end = at + 4
        else:
            for literal in _LITERALS:
                if text.startswith(literal, at):
                    end = at + len(literal)
                    break
            else:
                return 0
        if not (last if end == size else text[end] in (0x2C, 0x7D, 0x5D, 0x20, 0x0A, 0x0D, 0x09)):
            if end == limit < size:
                raise NumberTooLong(f"a JSON number is longer than {_MAX_NUMBER >> 10} KB")
            return 0
        state: PathState = self._begin()
        if state.is_spared or (is_null and not self.reads_nulls):
            return end
        # A number column drops the signs of a CPF or a card, and a data frame adds `.0`.
        may_identify = whole - first >= 7 and (end == whole or (end == whole + 2 and text[whole + 1] == 0x30))
        may_identify = may_identify and (end == whole or text[whole] == 0x2E)
        is_watched = state._has_label or state.subject is not None or len(state.kinds) > 0
        if is_watched or is_null or may_identify or (is_number and self.reads_all):
            self._add(_value(state, at, end, self._record, text[at:end]))
        elif end > whole and is_number and self.depth and self._next is not None:
            # A vector's numbers are skipped with one match.
            end = run.end() if (run := _FRACTIONS.match(text, end, stop)) else end
        return end

    @cython.cfunc
    def _add(self, value: Value) -> None:
        state = value.state
        value.is_long = value.end - value.start > _LONG
        if not value.is_key:
            value.hint = self._hint
            if not state.kinds and (state._has_label or (state.is_generic and len(self._hint) > 0)):
                value.container = self._open
                self.labelled.append(value)
                self.work += 20
        if value.is_long and value.is_string:
            self.long = value
        else:
            self.values.append(value)
        self.work += 1 if state.hidden and not value.is_key else 2 + len(value.text) // 2
