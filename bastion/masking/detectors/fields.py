"""The value of a named key, in JSON (also inside a string or a CSV cell, or as Python prints it) and `key=value`."""

import re
from collections.abc import Callable, Collection
from fnmatch import translate

from bastion.masking.detectors.contract import Span, ValueSource, any_case
from bastion.masking.detectors.open_ended import ValueReader, open_ended

_SEPARATOR = rb"(?:(?:\\\"|\"\"|[\"']) {0,16}[:=]| {0,16}=)"
# Matched on the text read backwards from the separator.
_KEY_BACKWARDS = re.compile(
    rb"(?P<sign>[:=])(?P<space> *+)(?:(?P<quote>\"\\|\"\"|[\"'])(?P<quoted>[^\"'\r\n]++)"
    rb"|(?P<bare>[\w\x80-\xff-]++)(?P<before>[?&;]?))"
)
_LONGEST_KEY = 256

# What a string contains, by how it is quoted.
_BODIES = {
    b'"': re.compile(rb'(?:[^"\\\r\n]++|\\[^\r\n])*+'),
    b"'": re.compile(rb"(?:[^'\\\r\n]++|\\[^\r\n])*+"),
    b'\\"': re.compile(rb'(?:[^"\\\r\n]++|\\\\(?:\\[^\r\n]|[^\\\r\n])|\\[^\\"\r\n])*+'),
    b'""': re.compile(rb'(?:[^"\\\r\n]++|\\""|\\[^"\r\n])*+'),
}
_NOTHING = re.compile(rb"(?:null|None|NULL)\b")
_BARE_IN_JSON = re.compile(rb'[^\x00-\x20,\]}"]*+')
_BARE = {
    b"": re.compile(rb'[^\x00-\x20"]*+'),
    b";": re.compile(rb'[^\x00-\x20";]*+'),
    **dict.fromkeys((b"?", b"&"), re.compile(rb'[^\x00-\x20"&]*+')),
}
_BETWEEN = re.compile(rb"[\x00-\x09\x0b-\x20,:]*+")


def keyed(kind: str, keys: Collection[str], *, after: bytes = b"") -> ValueSource:
    """`keys` are globs, in any letter case. `after` is a pattern for what must stand before a key."""
    wanted = re.compile("|".join(translate(key.lower()) for key in keys))

    def open_value(text: bytes, end: int) -> ValueReader | None:
        found = _KEY_BACKWARDS.match(text[max(0, end - _LONGEST_KEY) : end][::-1])
        if found is None:
            return None
        name = (found["quoted"] or found["bare"])[::-1].decode(errors="replace").lower()
        # `\nname=` in a string starts a line, and a flattened path ends in its key.
        unescaped = name[1:] if found["bare"] and text[end - found.end() - 1] == ord("\\") else name
        if not any(map(wanted.match, (name, unescaped, name.rpartition(".")[2]))):
            return None
        return _FieldValue(
            found["sign"] == b":", bool(found["space"]), (found["quote"] or b"")[::-1], found["before"] or b""
        )

    return open_ended(kind, tuple(after + _trigger(key) for key in sorted(keys)), open_value)


def _trigger(key: str) -> bytes:
    """The glob's last fixed piece, and whatever may follow it."""
    pieces = re.split(r"\[.*?\]|[*?]", key)
    fixed = next((piece for piece in reversed(pieces) if piece), "")
    return any_case(fixed) + (b"" if pieces[-1] else rb"[\w\x80-\xff -]{0,64}") + _SEPARATOR


class _FieldValue(ValueReader):
    """Masks a string, a bare word, or all in a list or an object. Quotes and brackets stay, to keep the shape."""

    masks_on_flush = False

    def __init__(self, json: bool, spaced: bool, key_quote: bytes, before: bytes) -> None:
        self._json = json
        self._spaced = spaced or json
        self._doubled = key_quote == b'""'
        self._bare = _BARE_IN_JSON if json else _BARE[before]
        self._quote = b""
        self._depth = 0
        self._state: Callable[[bytes, int, bool, list[Span]], int | None] = self._before

    def step(self, text: bytes, position: int, final: bool, masked: list[Span]) -> int | None:
        return self._state(text, position, final, masked)

    def _before(self, text: bytes, position: int, final: bool, masked: list[Span]) -> int | None:
        byte = text[position]
        if byte == ord(">") and not self._json:
            self._spaced = True
            return position + 1
        if self._spaced and byte in (b" \t\r\n" if self._json else b" \t"):
            return position + 1
        self.done = byte <= 0x20 or byte in b"=,"
        self._state = self._item
        return position

    def _item(self, text: bytes, position: int, final: bool, masked: list[Span]) -> int | None:
        ahead = text[position : position + 5]
        openings = (b'\\"', b'""') if self._doubled else (b'\\"',)
        unsure = ahead in (b"\\", openings[-1][:1]) or any(
            word.startswith(ahead) for word in (b"null", b"None", b"NULL")
        )
        if unsure and not final:
            return None
        if ahead[0] in b"[{":
            self._depth += 1
            self._state = self._between
            return position + 1
        if nothing := _NOTHING.match(ahead):
            self._end_item()
            return position + nothing.end()
        self._quote = next((quote for quote in (*openings, b'"', b"'") if ahead.startswith(quote)), b"")
        self._state = self._string if self._quote else self._word
        return position + len(self._quote)

    def _end_item(self) -> None:
        self.done = not self._depth
        self._state = self._between

    def _word(self, text: bytes, position: int, final: bool, masked: list[Span]) -> int | None:
        end = _run(_BARE_IN_JSON if self._depth else self._bare, text, position, masked)
        if end < len(text):
            self._end_item()
        return end

    def _string(self, text: bytes, position: int, final: bool, masked: list[Span]) -> int | None:
        if (end := _run(_BODIES[self._quote], text, position, masked)) > position:
            return end
        if text.startswith(self._quote, position):
            self._state = self._after_string
            return position + len(self._quote)
        if text[position] in b"\r\n":
            self.done = True
            return position
        rest = text[position : position + 4]
        if rest in (b"\\", b"\\\\", b"\\\\\\", b'\\"', self._quote[:1]) and not final:
            return None
        # A lone quote ends the string that this one is inside. A stray backslash ends nothing.
        self.done = rest[0] == ord('"')
        if not self.done:
            masked.append((position, position + 1))
        return position + 1

    def _after_string(self, text: bytes, position: int, final: bool, masked: list[Span]) -> int | None:
        # SQL writes an apostrophe as two.
        if self._quote == b"'" == text[position : position + 1]:
            self._state = self._string
            return position + 1
        self._end_item()
        return position

    def _between(self, text: bytes, position: int, final: bool, masked: list[Span]) -> int | None:
        if (end := _run(_BETWEEN, text, position, [])) > position:
            return end
        if text[position] == ord("\n"):
            self._state = self._new_line
        elif text[position] in b"]}":
            self._depth -= 1
            self.done = not self._depth
        else:
            self._state = self._item
            return position
        return position + 1

    def _new_line(self, text: bytes, position: int, final: bool, masked: list[Span]) -> int | None:
        # Output that was cut short must not leave the prompt, and all after it, masked.
        self.done = not self._json or text[position] not in b' \t"]}'
        self._state = self._between
        return position


def _run(pattern: re.Pattern[bytes], text: bytes, position: int, masked: list[Span]) -> int:
    found = pattern.match(text, position)
    if found is None or found.end() == position:
        return position
    masked.append(found.span())
    return found.end()
