"""Keeps a recording from taking over the terminal that it is played on.

Only whole sequences from an allow-list pass: those that draw. So the terminal is never left inside a
sequence, and what remains after something was dropped cannot join up into a new one.
"""

import re
import unicodedata

# The unsafe characters beyond C0, as a character class: DEL, C1, line separators, and what reorders text.
UNSAFE = "\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"

# Cursor movement, erasing, inserting, scrolling, repeating, scroll regions, saving the cursor.
_DRAWING = "@ABCDEFGHIJKLMPSTXZ`abdefrsu"
# Reverse video, origin, wrapping, cursor blink and visibility, the alternate screen.
_MODES = frozenset({"5", "6", "7", "12", "25", "47", "1047", "1048", "1049"})
# Saving the cursor, index, next line, reverse index, and choosing ASCII or line drawing.
_ESCAPES = frozenset({"7", "8", "D", "E", "M", "(B", "(0", ")B", ")0"})
_MAX_SEQUENCE = 256
_MAX_COUNT = 1000

_TOKEN = re.compile(
    rf"(?P<text>[^\x00-\x07\x10-\x1f\ud800-\udfff{UNSAFE}]+)"
    r"|(?:\x1b\[|\x9b)(?P<arguments>[ -?]*+)(?P<final>[@-~])?"
    r"|(?P<string>\x1b[\]PX^_k]|[\x90\x98\x9d-\x9f])"
    r"|\x1b(?P<escape>[ -/]*+[0-~]?)"
    r"|(?s:.)"
)
# A newline ends a string too, so that an unfinished one cannot hide the rest of a session.
_STRING_END = re.compile("[\x07\n\x18\x1a\x1b\x9c]")
_NUMBERS = re.compile("[0-9;]*")
_COLOURS = re.compile("[0-9;:]*")
_CURSOR_SHAPE = re.compile("[0-6]? ")
_NOT_PLAIN = re.compile("[^ -~]")


class Sanitiser:
    """A filter for terminal output, which may be cut anywhere. It buffers at most one short sequence."""

    def __init__(self, *, also_modes: frozenset[str] = frozenset()) -> None:
        """`also_modes` are private modes to let through, for a reader that is no real terminal."""
        self._modes = _MODES | also_modes
        self._partial = ""
        self._in_string = False

    def feed(self, data: str) -> str:
        return "".join(self.pieces(data))

    def pieces(self, data: str) -> list[str]:
        """Each piece is one whole escape sequence, or a run of text with no ESC in it."""
        data, self._partial = self._partial + data, ""
        pieces: list[str] = []
        at = 0
        while at < len(data):
            if self._in_string:
                if not (end := _STRING_END.search(data, at)):
                    break
                self._in_string, at = False, end.start()
            token = _TOKEN.match(data, at)
            assert token
            at = token.end()
            kind = token.lastgroup
            if kind == "text":
                pieces.append(token[0])
            elif kind == "final":
                if allowed := _control(token["arguments"], token["final"], self._modes):
                    pieces.append(allowed)
            elif kind == "string":
                self._in_string = True
            elif kind == "escape" and token["escape"] in _ESCAPES:
                pieces.append(token[0])
            elif kind == "escape" and token["escape"] == "c":
                # A full reset would wipe the viewer's own settings.
                pieces += ["\x1b[0m", "\x1b[r", "\x1b(B", "\x1b[H", "\x1b[2J"]
            elif at == len(data) and (kind == "arguments" or (kind == "escape" and data[-1] < "0")):
                # A sequence that is truncated here is still too long to be allowed.
                self._partial = token[0][: _MAX_SEQUENCE + 3]
        return pieces


def printable(text: str) -> str:
    """Returns one line that is safe to print: controls and invisible formatting become visible escapes."""
    return _NOT_PLAIN.sub(_visible, text)


def _visible(found: re.Match[str]) -> str:
    if unicodedata.category(found[0]) in ("Cc", "Cf", "Cs", "Zl", "Zp"):
        return found[0].encode("unicode_escape").decode()
    return found[0]


def _control(arguments: str, final: str, modes: frozenset[str]) -> str:
    """The control sequence as it may be shown, or nothing."""
    if len(arguments) > _MAX_SEQUENCE:
        return ""
    if final == "m":
        allowed = bool(_COLOURS.fullmatch(arguments))
    elif final in "hl" and arguments.startswith("?"):
        arguments = "?" + ";".join(mode for mode in arguments[1:].split(";") if mode in modes)
        allowed = arguments != "?"
    elif final in "hl":
        allowed = arguments == "4"
    elif final == "q":
        allowed = bool(_CURSOR_SHAPE.fullmatch(arguments))
    elif final in _DRAWING and _NUMBERS.fullmatch(arguments):
        # Some terminals hang on a huge count.
        numbers = [number and str(min(int(number), _MAX_COUNT)) for number in arguments.split(";")]
        arguments = ";".join(numbers)
        # With more arguments T tracks the mouse, and 3J erases the viewer's own scrollback.
        allowed = len(numbers) <= (2 if final in "Hfr" else 1) and (
            final not in "JK" or arguments in ("", "0", "1", "2")
        )
    else:
        allowed = False
    return f"\x1b[{arguments}{final}" if allowed else ""
