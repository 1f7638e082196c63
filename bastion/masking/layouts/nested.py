"""The values in a list or an object under a key: in brackets, in YAML's indented lines, or in XML's child elements."""

import re
from dataclasses import replace

from bastion.masking.labels import Label, Strength, words
from bastion.masking.layouts.finder import (
    Findings,
    LayoutFinder,
    Reader,
    Undecided,
    indent_at,
    is_only_indent,
    slice_at,
)
from bastion.masking.layouts.keys import key_before
from bastion.masking.layouts.labelling import Labels, accepted
from bastion.masking.layouts.shapes import LISTED, SECRETS, Evidence
from bastion.masking.layouts.strings import BODIES, body_end, opening_at

_OPENING = re.compile(rb">?[ \t]{0,64}+(?:(?P<bracket>[\[{])|(?P<tag><(?![/!]))|(?P<line>[\r\n])|\Z)")
# A key under these labels holds a part of the value: `"name": {"first": …}`.
_PARTS = {
    "name": "first last given family middle full primeiro ultimo primer segundo paterno materno",
    "street": """line city town number district neighborhood neighbourhood complement unit suite apartment apt formatted
        full zip lat lng latitude longitude cidade bairro numero complemento ciudad colonia piso localidad""",
    "date": "day month year date dia mes ano data fecha",
    "text": "code description name display title note summary codigo descricao descripcion nome nombre substance",
}
_PART_WORDS = {shape: frozenset(f"{parts} value text valor".split()) for shape, parts in _PARTS.items()}
_STATEMENT = re.compile(rb"(?:if|elif|while|for|with|except|class|case|default) ")
# What Python unpacks, or formats in a string.
_PYTHON = re.compile(rb"\*\*?[A-Za-z_]++|[a-z_.]++![rs]")
_RESOURCE = re.compile(rb"[a-z\d]++(?:[-_.][a-z\d]++)++")


def _never() -> bool:
    return False


def part_labels(labels: Labels, part: bytes, value: bytes) -> Labels:
    """The labels of a container that a value in it bears out. `part` is the value's key, or empty in a plain list."""
    found: list[Label] = []
    for label in labels:
        if label.shape in SECRETS and _PYTHON.fullmatch(value):
            continue
        trusted = Evidence.LIKELY if label.shape in SECRETS else Evidence.POSSIBLE
        if part and label.shape in _PART_WORDS:
            named = words.words_of(part.decode(errors="replace"))
            if not named or not _PART_WORDS[label.shape].issuperset(named):
                continue
            if label.strength == Strength.SURE or (label.shape == "name" and named[0] not in ("value", "text")):
                label = Label(label.kind, "name" if label.shape == "name" else "text", Strength.SURE)
        elif label.shape in SECRETS and (part.lower() not in (b"", b"value", b"valor") or _RESOURCE.fullmatch(value)):
            label = replace(label, shape="password")
            trusted = Evidence.UNMISTAKABLE
        found += accepted([label], value, trusted, _never)
    return tuple(found)


class _Container(Reader):
    """Masks the values in one container. Under a listed field its keys are masked too, since they may be data."""

    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self._listed = tuple(label for label in labels if label.shape == LISTED)
        self._part = b""
        self._begun = False
        # For a value that is longer than a slice: its labels, and what it may contain.
        self._long: tuple[Labels, re.Pattern[bytes]] | None = None

    def _mask(self, labels: Labels, start: int, end: int, found: Findings) -> None:
        """A listed container counts as one value."""
        if start < end:
            found.value(tuple(label for label in labels if label.shape != LISTED), start, end)
            listed = tuple(label for label in labels if label.shape == LISTED)
            found.piece(listed, start, end, begins=not self._begun)
            self._begun = self._begun or bool(listed)

    def _enclosed(self, line: bytes, cut: bool, start: int, body: re.Pattern[bytes], at: int, found: Findings) -> int:
        """Judges the value from `start` in a slice that is `at` in the text, and returns its end in the slice."""
        end, goes_on = body_end(body, line, start, cut)
        labels = part_labels(self._labels, self._part, line[start:end].rstrip())
        self._mask(labels, at + start, at + start + len(line[start:end].rstrip()), found)
        self._long = (labels, body) if goes_on else None
        return end

    def _rest(self, text: bytes, position: int, found: Findings) -> int:
        assert self._long
        line, cut = slice_at(text, position)
        end, goes_on = body_end(self._long[1], line, 0, cut)
        found.piece(self._long[0], position, position + end)
        self._long = self._long if goes_on else None
        return position + end


_DEEPEST = 200
_BARE = re.compile(rb"(?:[^,:\[\]{}\"\\]++|:(?! |\Z))*+")
_SIGN = re.compile(rb" *+(?::|=>)")
_STILL_INSIDE = b" \t\"']}\r\n"


class _Brackets(_Container):
    """JSON and its kin. Quotes and brackets stay, to keep the shape."""

    def __init__(self, labels: Labels, *, doubled: bool) -> None:
        super().__init__(labels)
        self._doubled = doubled
        # The key that each open bracket stands under.
        self._open: tuple[bytes, ...] = ()
        self._closing = b""

    def step(self, text: bytes, position: int, found: Findings) -> int:
        if self._long:
            return self._rest(text, position, found)
        byte = text[position]
        # Output that was cut short must not leave the prompt, and all after it, masked.
        if text[position - 1] in b"\r\n" and byte not in _STILL_INSIDE:
            self.done = True
            return position
        if byte in b"[{":
            self._open = (*self._open, self._part)
            self.done = len(self._open) > _DEEPEST
        elif byte in b"]}":
            *outer, self._part = self._open or (b"",)
            self._open, self.done = tuple(outer), not outer
        elif byte > 0x20 and byte not in b",:=>":
            return self._item(text, position, found)
        return position + 1

    def _item(self, text: bytes, position: int, found: Findings) -> int:
        line, cut = slice_at(text, position)
        closing, self._closing = self._closing, b""
        if closing and line.startswith(closing):
            return position + len(closing)
        quote, start = opening_at(line, 0, doubled=self._doubled) or (b"", 0)
        body = BODIES[quote] if quote else _BARE
        end, _ = body_end(body, line, start, cut)
        if _SIGN.match(line, end + len(quote)):
            self._part = line[start:end]
            self._mask(self._listed, position + start, position + end, found)
            return position + end + len(quote)
        end = self._enclosed(line, cut, start, body, position, found)
        self._closing = quote if self._long else b""
        return position + max(1, end + len(quote) * (line.startswith(quote, end) and not self._long))


_YAML = re.compile(rb"(?:- ++)*+(?:[\"']?([\w\x80-\xff .-]++)[\"']?:(?: ++|\Z))?(?:[|>][-+]?\Z|[\[{][\]}]?\Z)?")
_TO_LINE_END = re.compile(rb".*+", re.DOTALL)


class _IndentedBlock(_Container):
    """The lines under a YAML key that has no value on its own line."""

    def __init__(self, labels: Labels, column: int) -> None:
        super().__init__(labels)
        self._column = column
        self._in_line = True

    def step(self, text: bytes, position: int, found: Findings) -> int:
        if self._long:
            return self._rest(text, position, found)
        if text[position] in b"\r\n":
            self._in_line = False
            return position + 1
        if self._in_line:
            return position + len(slice_at(text, position)[0])
        start = indent_at(text, position)
        if text[start] in b"\r\n":
            return start
        if start - position < self._column or (start - position == self._column and text[start] != ord("-")):
            self.done = True
            return position
        line, cut = slice_at(text, start)
        if start - position == self._column and not line.startswith(b"- "):
            self.done = True
            return position
        head = _YAML.match(line)
        assert head
        self._part, self._in_line = head[1] or self._part, True
        quote, first = opening_at(line, head.end(), doubled=False) or (b"", head.end())
        return start + self._enclosed(line, cut, first, BODIES[quote] if quote else _TO_LINE_END, start, found)

    def may_mask(self, text: bytes, position: int) -> bool:
        return not is_only_indent(text, position)


_TAG = re.compile(rb"<(/?)(?:\w++:)?([\w\x80-\xff.-]*+)[^<>]*?(/?)>")
_XML_TEXT = re.compile(rb"[^<]*+")
_MOST_STEPS = 4096


class _Elements(_Container):
    """What is between an XML element's tags, where that is more than text on one line."""

    def __init__(self, labels: Labels) -> None:
        super().__init__(labels)
        self._depth = 1
        self._steps = 0

    def step(self, text: bytes, position: int, found: Findings) -> int:
        if self._long:
            return self._rest(text, position, found)
        if text[position] <= 0x20:
            return position + 1
        line, cut = slice_at(text, position)
        self._steps += 1
        if tag := _TAG.match(line):
            self._depth += -1 if tag[1] else not tag[3]
            self._part, self.done = b"" if tag[1] else tag[2], not self._depth
            return position + tag.end()
        # A word in angle brackets at the end of a line has no closing tag, and what follows it is not indented.
        if self._steps > _MOST_STEPS or text[position - 1] in b"\r\n":
            self.done = True
            return position
        return position + max(1, self._enclosed(line, cut, 0, _XML_TEXT, position, found))


class NestedFinder(LayoutFinder):
    """Masks the values in the list, object or element that a labelled key opens."""

    _HIT_EFFORT = 2

    def _may_open(self, text: bytes, end: int) -> bool:
        return _OPENING.match(text, end) is not None

    def _open(self, text: bytes, end: int, final: bool, found: Findings) -> int:
        opening = _OPENING.match(text, end)
        key = opening and key_before(text, end, self._labelling)
        if opening is None or key is None:
            return end
        labels = tuple(label for label in key.labels if label.strength != Strength.BY_VALUE)
        if not labels:
            return end
        # What follows a `<` tells a child's tag from the closing one.
        if opening.lastgroup is None or (opening["tag"] and opening.end() == len(text)):
            raise Undecided
        if key.sign == b">":
            self._reader = None if opening["bracket"] else _Elements(labels)
        elif opening["bracket"] and not key.before.endswith(b";"):
            self._reader = _Brackets(labels, doubled=key.quote == b'""')
        elif opening["line"] and key.sign == b":" and key.starts_line and not _STATEMENT.match(key.name):
            self._reader = _IndentedBlock(labels, len(key.before))
        return opening.end() - 1 if self._reader else end

    def _first_value(self, text: bytes, end: int) -> int:
        return len(text)
