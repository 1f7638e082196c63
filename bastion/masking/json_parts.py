"""Parses a long JSON document a part at a time, since one call of the parser for all of it would stall the loop."""

import re
from collections.abc import Iterator

import orjson

from protocols.transport import large
from protocols.transport.pacing import stop_if_cancelled

# A document of no more bytes than this is one part.
LONG = 64 << 10
_INSIDE = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_TOKEN = re.compile(rb'"%b"|[\[\]{},"]' % _INSIDE.pattern, re.DOTALL)
# This is the parser's own limit.
_MOST_DEPTH = 1024
_FILLERS = {b"]": b"0", b"}": b'"":0'}
_CLOSERS = {b"[": b"]", b"{": b"}"}


def parts(document: bytes) -> Iterator[object]:
    """Each part has some of the values, under all their keys. Raises ValueError if the document is not JSON.

    A part has a zero wherever it was cut, and a string of more than a slice is empty in it.
    """
    if len(document) <= LONG:
        yield orjson.loads(document)
        return
    # For each open container, the text that opens it, with its key, and the bracket that closes it.
    opened: list[tuple[bytes, bytes]] = []
    held, key, least = bytearray(), b"", large.SLICE
    for window, tokens in _windows(document):
        done = 0
        for token in tokens:
            if (sign := token[0]) in _CLOSERS:
                if len(opened) >= _MOST_DEPTH:
                    raise ValueError("the JSON is nested too deeply")
                opened.append((b"%b:%b" % (key, sign) if opened and opened[-1][1] == b"}" else sign, _CLOSERS[sign]))
            elif sign in _FILLERS:
                del opened[-1:]
            elif sign != b",":
                key = sign
            elif opened and len(held) + token.start() - done >= least:
                filler = _FILLERS[opened[-1][1]]
                held += window[done : token.end()] + filler
                yield orjson.loads(held + b"".join(closer for _, closer in reversed(opened)))
                held, done = bytearray(b"".join(opener for opener, _ in opened) + filler), token.start()
                least = 2 * len(held) + large.SLICE
        held += b" " if window.isspace() else window[done:]
    yield orjson.loads(held)


def _windows(document: bytes) -> Iterator[tuple[bytes, list[re.Match[bytes]]]]:
    """Cuts outside strings, and gives each piece with its tokens."""
    at = 0
    while window := document[at : at + large.SLICE]:
        stop_if_cancelled()
        tokens = []
        for token in _TOKEN.finditer(window):
            if token[0] == b'"':
                window = window[: token.start()]
                break
            tokens.append(token)
        at += len(window)
        if not window:
            *_, (_, end) = large.runs(_INSIDE, document, at + 1)
            if not document.startswith(b'"', end):
                raise ValueError("a string does not end")
            window, tokens, at = b'""', list(_TOKEN.finditer(b'""')), end + 1
        yield window, tokens


def opens_a_document(cell: bytes) -> bool:
    return next(filter(None, map(bytes.lstrip, large.slices(cell, 1024))), b"")[:1] in (b"{", b"[")


def is_document(cell: bytes) -> bool:
    try:
        return opens_a_document(cell) and all(part is not None for part in parts(cell))
    except ValueError:
        return False
