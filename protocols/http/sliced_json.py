"""Parses a large JSON text a window at a time. One call of the library's parser keeps every other thread waiting."""

import json
import re
from typing import Any

from protocols.transport.scanning import run_end

WINDOW = 16 << 10
# After a value has overrun a window, the brackets that open this near to its start are not tried whole.
_NEAR = 1024
# The two halves of a surrogate pair stay together.
_INSIDE_STRING = re.compile(
    r'(?:[^"\\]++|\\u[dD][89abAB]..(?:\\u[dD][c-fC-F]..|(?=.{6}))|\\u(?![dD][89abAB])....|\\[^u])*+', re.DOTALL
)
_SPACE = re.compile(r"[ \t\r\n]*+")


class SlicedParser:
    """A parser of one text, which gives the values and the errors that its decoder would.

    Unless it `keeps` them, the members of large arrays and objects are dropped, so that a text is only checked.
    """

    def __init__(self, decoder: json.JSONDecoder, text: str, *, keeps: bool = True) -> None:
        self._decoder: Any = decoder
        self._text = text
        self._keeps = keeps
        self._window, self._base = text[:WINDOW], 0
        # Before these indices, a bracket is not tried whole, and an array's elements are not tried together.
        self._careful = self._singly = 0

    def _seen(self, part: Any, end: int) -> None:
        """A hook for each part that was parsed at once. It gets None for each bracket around such parts."""

    def _members(self, pairs: list[tuple[str, Any]]) -> Any:
        return (self._decoder.object_pairs_hook or as_dict)(pairs)

    def whole(self) -> Any:
        value, end = self.value(self._skip(0))
        if (end := self._skip(end)) < len(self._text):
            raise json.JSONDecodeError("Extra data", self._text, end)
        return value

    def value(self, at: int) -> tuple[Any, int]:
        """The value that starts at an index, and its end."""
        text = self._text
        first = text[at : at + 1]
        parsed = None if first in ("[", "{") and at < self._careful else self._in_window(at)
        if parsed is None and first in ("[", "{"):
            self._seen(None, at)
            return self._array(at) if first == "[" else self._object(at)
        if parsed is None:
            parsed = self._string(at + 1) if first == '"' else self._decoder.raw_decode(text, at)
        self._seen(*parsed)
        return parsed

    def _in_window(self, at: int) -> tuple[Any, int] | None:
        while True:
            window, base = self._window, self._base
            try:
                value, end = self._decoder.scan_once(window, at - base)
                # A number that ends near the window's end may go on.
                if end < len(window) - 3 or base + len(window) == len(self._text):
                    return value, base + end
            except (StopIteration, json.JSONDecodeError):
                pass
            if base == at:
                self._careful = at + _NEAR
                return None
            self._window, self._base = self._text[at : at + WINDOW], at

    def _skip(self, at: int) -> int:
        return run_end(_SPACE, self._text, at) if self._text[at : at + 1] <= " " else at

    def _string(self, at: int) -> tuple[str, int]:
        text, parts, scan = self._text, [], self._decoder.parse_string
        while (run := _INSIDE_STRING.match(text, at, at + WINDOW)) and run.end() > at + WINDOW - 12:
            try:
                parts.append(scan(f'{run[0]}"', 0, self._decoder.strict)[0])
            except json.JSONDecodeError as error:
                raise json.JSONDecodeError(error.msg, text, at + error.pos) from None
            at = run.end()
        rest, end = scan(text, at, self._decoder.strict)
        return "".join([*parts, rest]), end

    def _array(self, at: int) -> tuple[Any, int]:
        values, at = list[Any](), self._skip(at + 1)
        more = not self._text.startswith("]", at)
        while more:
            if not (some := self._scalars(at)):
                value, at = self.value(at)
                some = [value], at
            if self._keeps:
                values += some[0]
            more, at = self._next(some[1], "]")
        return values, at + 1

    def _scalars(self, at: int) -> tuple[list[Any], int] | None:
        """An array's elements up to the window's last comma, which parse as an array only if that is between two."""
        text = self._text
        if at < self._singly or text[at : at + 1] in "[]{," or (comma := text.rfind(",", at, at + WINDOW)) < 0:
            return None
        try:
            values, end = self._decoder.scan_once(f"[{text[at:comma]}]", 0)
        except (StopIteration, json.JSONDecodeError):
            self._singly = comma
            return None
        self._seen(values, at + end - 2)
        return values, at + end - 2

    def _object(self, at: int) -> tuple[Any, int]:
        text, pairs, at = self._text, [], self._skip(at + 1)
        more = not text.startswith("}", at)
        while more:
            if not text.startswith('"', at):
                raise json.JSONDecodeError("Expecting property name enclosed in double quotes", text, at)
            key, at = self._string(at + 1)
            if not text.startswith(":", at := self._skip(at)):
                raise json.JSONDecodeError("Expecting ':' delimiter", text, at)
            value, at = self.value(self._skip(at + 1))
            if self._keeps:
                pairs.append((key, value))
            more, at = self._next(at, "}")
        return self._members(pairs), at + 1

    def _next(self, at: int, closing: str) -> tuple[bool, int]:
        """After a member, whether another follows, and where that or the closing bracket is."""
        sign = self._text[(at := self._skip(at)) : at + 1]
        if sign not in (",", closing):
            raise json.JSONDecodeError("Expecting ',' delimiter", self._text, at)
        return (True, self._skip(at + 1)) if sign == "," else (False, at)


def as_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """As `dict`, with pauses."""
    members = dict(pairs[:1000])
    for at in range(1000, len(pairs), 1000):
        members.update(pairs[at : at + 1000])
    return members


def loads(data: bytes) -> Any:
    """As `json.loads`, for a thread."""
    if len(data) <= WINDOW:
        return json.loads(data)
    return SlicedParser(json.JSONDecoder(), data.decode(json.detect_encoding(data), "surrogatepass")).whole()
