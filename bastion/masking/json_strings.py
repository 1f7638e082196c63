"""The escapes of JSON's strings, for a short one at once and for a long one in slices."""

import io
import json
import re
from collections.abc import Generator, Iterator
from typing import TypeVar

from protocols.contract import Malformed

T = TypeVar("T")
# Work that pauses. It yields about how many half microseconds it has spent since it last did.
Steps = Generator[int, None, T]

# A value that is written longer than this is masked in slices.
LONG = 4096
_SLICE = 64 << 10
_DECODER = json.JSONDecoder(strict=False)
# The two halves of a surrogate pair stay together, and so do the bytes of a character.
_WHOLE_CHARACTERS = re.compile(
    rb"(?:[^\\]++|\\u[dD][89abAB]..(?:\\u[dD][c-fC-F]..|(?=.{6}))|\\u(?![dD][89abAB])....|\\[^u])*+", re.DOTALL
)
_TO_ESCAPE = re.compile(rb'["\\\x00-\x1f]|\xed[\xa0-\xbf]')
_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]")


def finished(steps: Steps[T]) -> T:
    """Does the work without pauses. In a thread, the others still get their turns between its steps."""
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        result: T = stop.value
        return result


def unescaped(inside: bytes) -> bytes:
    """The text of a string, from what is between its quotes."""
    return _decoded(inside) if 0x5C in inside else inside


def _decoded(inside: bytes) -> bytes:
    try:
        text: str = _DECODER.raw_decode(f'"{inside.decode(errors="replace")}"')[0]
    except ValueError:
        raise Malformed("a JSON string has an escape that does not exist") from None
    return text.encode(errors="surrogatepass")


def unescaping(text: bytes, start: int, end: int) -> Steps[bytes]:
    """As `unescaped`, for the part of a text between two indices."""
    whole, has_escapes = io.BytesIO(), text.find(b"\\", start, end) >= 0
    while start < end:
        stop = min(start + _SLICE, end)
        if has_escapes and stop < end:
            found = _WHOLE_CHARACTERS.match(text, start, boundary(text, stop))
            assert found
            stop = found.end()
        whole.write(_decoded(text[start:stop]) if has_escapes else text[start:stop])
        yield (stop - start) // (8 if has_escapes else 256)
        start = stop
    return whole.getvalue()


def escaped(text: bytes) -> bytes:
    """What goes between the quotes. Bytes that are not UTF-8 stay as they are."""
    if not _TO_ESCAPE.search(text):
        return text
    inside = json.encoder.encode_basestring(text.decode("latin-1"))[1:-1].encode("latin-1")
    return _SURROGATE.sub(lambda found: b"\\u%x" % ord(found[0].decode(errors="surrogatepass")), inside)


def quoted(text: bytes) -> bytes:
    return b'"%b"' % escaped(text)


def boundary(text: bytes, at: int) -> int:
    """The nearest index up to `at` that is inside no character."""
    for index in range(at, max(at - 4, 0), -1):
        if index >= len(text) or text[index] & 0xC0 != 0x80:
            return index
    return at


def slices(text: bytes, size: int, start: int = 0, end: int | None = None) -> Iterator[bytes]:
    """Cuts a text, or a part of it, between characters."""
    end = len(text) if end is None else end
    while start < end:
        stop = boundary(text, start + size) if start + size < end else end
        yield text[start:stop]
        start = stop
