"""Quoted strings, also inside a JSON string or a CSV cell, and values that go on past one slice of a line."""

import re

from bastion.masking.layouts.finder import Findings, Reader, slice_at
from bastion.masking.layouts.labelling import Labels

# What a string contains, by how it is quoted. SQL and YAML write an apostrophe as two.
BODIES = {
    b'"': re.compile(rb'(?:[^"\\]++|\\.?)*+', re.DOTALL),
    b"'": re.compile(rb"(?:[^'\\]++|''|\\(?!'(?:[,;)\s]|\Z)).?|\\)*+", re.DOTALL),
    b'\\"': re.compile(rb'(?:[^"\\]++|\\\\(?:\\.|[^\\"])?|\\(?!").?)*+', re.DOTALL),
    b"&quot;": re.compile(rb'(?:[^&"]++|&(?!quot;))*+'),
    b'""': re.compile(rb'(?:[^"\\]++|\\""|\\[^"]?)*+', re.DOTALL),
}
_OPENING = re.compile(rb"""[bruNE]?(\\"|"|'|&quot;)""")
# An escape may lie across the end of a slice, so this much of it is left for the next.
_LONGEST_ESCAPE = 8
_ESCAPES = b"\\\"'"


def opening_at(line: bytes, position: int, *, doubled: bool) -> tuple[bytes, int] | None:
    """The quote that opens a string there, and where its text starts. In a CSV cell, quotes are `doubled`."""
    if doubled and line.startswith(b'""', position):
        return b'""', position + 2
    found = _OPENING.match(line, position)
    return (found[1], found.end()) if found else None


def body_end(body: re.Pattern[bytes], line: bytes, start: int, cut: bool) -> tuple[int, bool]:
    """How far a value goes in a slice, and whether it may go on in the next."""
    found = body.match(line, start)
    assert found
    if not cut or found.end() < len(line) - _LONGEST_ESCAPE:
        return found.end(), False
    edge = len(line[: len(line) - _LONGEST_ESCAPE].rstrip(_ESCAPES))
    # A slice of nothing but escapes is taken in pairs.
    return edge if edge > start else start + (len(line) - start) // 4 * 2, True


class Rest(Reader):
    """Masks the rest of a value that is longer than a slice."""

    def __init__(self, labels: Labels, body: re.Pattern[bytes]) -> None:
        self._labels = labels
        self._body = body

    def step(self, text: bytes, position: int, found: Findings) -> int:
        line, cut = slice_at(text, position)
        end, goes_on = body_end(self._body, line, 0, cut)
        found.piece(self._labels, position, position + end)
        self.done = not goes_on
        return position + end
