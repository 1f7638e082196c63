"""Where the JSON string ends that a key stands in. No value may go past that, or the masked JSON would be invalid.

An escaped line break ends a value too, since the decoded reading follows the lines. JSON may be inside a JSON string,
so a string's depth is the number of backslashes before its own quotes: 0, 1, 3 or 7.
"""

import re

from bastion.masking.detectors.contract import CONTEXT

_REACH = CONTEXT - 64
# Read backwards from a quote: its backslashes, and what shows that it opens a value.
_BEFORE_QUOTE = re.compile(rb"(\\*+)(?:( ?[:,] ?[\"\]}\d]|\[(?: ?:\"|[\[\r\n])| ++[\r\n])|)")
_MARK = re.compile(rb"(\\*+)(\"(?![^\s,:\]}\\])|(?<=\\)[nr]|[\r\n])|\\++(?!\Z)|(\\++)")
_DEPTHS = (0, 1, 3, 7)


def depth_at(text: bytes, position: int) -> int | None:
    """None outside a string."""
    reach = max(0, position - _REACH)
    quote = text.rfind(b'"', reach, position)
    if quote <= 0 or text.find(b"\n", quote, position) >= 0 or text.find(b"\r", quote, position) >= 0:
        return None
    before = _BEFORE_QUOTE.match(text[max(0, quote - 48) : quote][::-1])
    assert before
    if (depth := len(before[1])) not in _DEPTHS:
        return None
    return depth if before[2] else depth // 2 if depth else None


def is_inside(slashes: int, depth: int) -> bool:
    """Whether a quote after so many backslashes belongs to the text of a string of that depth."""
    return slashes % (2 * depth + 2) == 2 * depth + 1


def end_from(text: bytes, position: int, limit: int, depth: int) -> tuple[int, bool | None]:
    """How far the string's line goes, up to about `limit`, and whether it ends there. None if it was no string."""
    for mark in _MARK.finditer(text, position):
        if mark.start() >= limit or mark[3]:
            return mark.start(), False
        if mark[2] in (b"\r", b"\n"):
            return mark.start(), None
        slashes = len(mark[1] or b"")
        if mark[2] and (not is_inside(slashes, depth) if mark[2] == b'"' else slashes % (2 * depth + 2)):
            return mark.start(), True
    return len(text), False


def before_escape(text: bytes, end: int) -> int:
    """A value's end, moved back over the backslashes of a quote that follows it."""
    slashes = text[max(0, end - 7) : end] if text.startswith(b'"', end) else b""
    return end - len(slashes) + len(slashes.rstrip(b"\\"))
