"""The grammar of what a terminal acts on and does not print.

Every token has a bounded length; what does not fit one is text, and is scanned. That includes the inside
of OSC and DCS strings (titles, hyperlinks), of which only the delimiters are tokens.
"""

import re

# Five digits are more than any parameter needs, and too few to hide a value.
_PARAMETERS = rb"\[[<=>?]?\d{0,5}(?:[;:]\d{0,5}){0,31}[ !\"$']?"

TOKEN = re.compile(rb"(\x1b(?:%b[@-~]|[()][0-2AB]|[78=>DEHMPXck\[\\\]^_])|\x08 \x08|\x08|\x0e|\x0f)" % _PARAMETERS)
# The commonest tokens, which change only how text looks.
STYLE = re.compile(rb"\x1b(?:\[[\d;]{0,5}(?:;\d{0,5}){0,16}[mK]|\(B)")
ERASERS = (b"\x08", b"\x08 \x08")

_UNFINISHED_ESCAPE = re.compile(rb"\x1b(?:%b|[()])?" % _PARAMETERS)
_LONGEST_ESCAPE = 200
_UNFINISHED_CHARACTER = re.compile(rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")


def has_tokens(data: bytes) -> bool:
    return 0x1B in data or 0x08 in data or 0x0E in data or 0x0F in data


def split(data: bytes, *, final: bool) -> tuple[list[bytes], bytes]:
    """Returns alternating text and tokens, with text first and last, and the unfinished end of `data`."""
    rest = b"" if final else _unfinished(data)
    if rest:
        data = data[: -len(rest)]
    parts = TOKEN.split(data) if has_tokens(data) else [data]
    if not final and not rest and len(parts) > 1 and parts[-2] == b"\x08" and parts[-1] in (b"", b" "):
        return parts[:-2], parts[-2] + parts[-1]
    return parts, rest


def finished(data: bytes) -> bytes:
    """The same bytes without an end that more could make a token or a character, or a longer token."""
    if rest := _unfinished(data):
        return data[: -len(rest)]
    return b"".join(split(data, final=False)[0]) if 0x08 in data[-2:] else data


def _unfinished(data: bytes) -> bytes:
    if data[-1:] >= b"\x80":
        character = _UNFINISHED_CHARACTER.search(data[-3:])
        return character[0] if character else b""
    escape = data.rfind(b"\x1b", -_LONGEST_ESCAPE)
    return data[escape:] if escape >= 0 and _UNFINISHED_ESCAPE.fullmatch(data, escape) else b""


def reading(token: bytes) -> bytes:
    """What a token amounts to for someone who reads the line: nothing, a space or a break."""
    if token in (b"\x1b[C", b"\x1b[1C"):
        return b" "
    # Colours, erasing to the end of the line, modes and character sets leave the cursor where it is.
    if token[-1] in b"mKhl\x0e\x0f" or token[1:2] in (b"(", b")"):
        return b""
    return b"\r"
