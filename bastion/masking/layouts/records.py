"""Whether the record that a key stands in is about people, by the name of what contains it and by its other keys."""

import re
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from bastion.masking.labels import is_about_people, is_about_things
from bastion.masking.layouts.finder import Undecided
from bastion.masking.layouts.keys import LOOKBEHIND, Key

# How far after a key its record is read. psql may pad each line of a record to its longest value.
_LOOKAHEAD, _LONGEST_RECORD = 1024, 65536
_MOST_KEYS = 100

_NAME = rb"[\w\xc2-\xe1][\w\x80-\xe1 .-]{0,63}+"
_INDENT = rb"(?:[ \t|]++|\xe2\x94\x82)*+"
_QUOTE = rb"(?:\\?\"++|')?"
# A line's indentation, its list dash, and its key or tag.
_HEAD = re.compile(
    rb"(%b)(- ++)?(?:<(?:field name=\"(?=[^\"]*+\"))?(%b)|%b(%b)%b[ \t]*+(?:[:=|]|\xe2\x94\x82))?"
    % (_INDENT, _NAME, _QUOTE, _NAME, _QUOTE)
)
_UNFINISHED_HEAD = re.compile(rb"%b(?:- *+)?[<\\\"']*+(?:%b[\\\"']*+[ \t]*+)?" % (_INDENT, _NAME))
_SECTION = re.compile(rb"\[+([\w.]++)\]+\s*+")
_BETWEEN_RECORDS = re.compile(rb"[\s\[\]{},]*+(?:</?[\w:]++>)?")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_LINE = re.compile(rb"[^\r\n]*+")
_LINE_BREAK = re.compile(rb"\r*+\n|\r++")
# On one line: a bracket with the name before it, a tag, a key, or a string whose brackets do not count.
_TOKEN = re.compile(
    rb"(?P<open>[\[{(])|(?P<close>[\]})]|</[\w:.-]++>|/>)|<(?:\w++:)?(?P<tag>[\w.-]++)"
    rb"|(?P<key>[\w\x80-\xff.-]++)%b ?[:=]|(?P<word>[\w\x80-\xff.-]++)" % _QUOTE
)
_STATEMENT = re.compile(rb"(?i)\b(?:update|from|into) [`\"]?([\w.]++)")


class _Columns(NamedTuple):
    """Where a line's key starts, and where its sign ends. mysql's `\\G` aligns the signs instead of the keys."""

    start: int
    sign: int

    def aligns_with(self, other: "_Columns") -> bool:
        return self.start == other.start or self.sign == other.sign


def expanded_record(text: bytes, position: int) -> int | None:
    """Where the record of psql's `\\x` starts that a position is in."""
    start = text.rfind(b"[ RECORD ", max(0, position - _LONGEST_RECORD), position)
    return None if start < 0 or _BLANK_LINE.search(text, start, position) else start


def is_in_record_of_people(text: bytes, key: Key, end: int, final: bool) -> bool:
    """`end` is the end of the key's sign. Raises `Undecided` while the rest of the record could change the answer."""
    record = expanded_record(text, end) if key.sign == b"|" else None
    following = -1 if record is None else text.find(b"[ RECORD ", end, end + _LONGEST_RECORD)
    reach = _LOOKAHEAD if record is None else _LONGEST_RECORD if following < 0 else following - end
    earlier, later = text[max(0, end - LOOKBEHIND) if record is None else record : key.start], text[end : end + reach]
    complete = final or len(later) == reach
    line = _LINE.match(later)
    assert line
    if line.end() == len(later) and not complete:
        raise Undecided
    own_name = _text(key.name)
    columns = _Columns(len(key.before), _width(key.before + text[key.start : end]))
    if key.starts_line:
        owner, names = _earlier_lines(earlier, columns, own_name, first=key.before.rstrip().endswith(b"-"))
    else:
        owner, names = _earlier_in_line(key.before)
    if is_about_things(owner):
        return False
    if is_about_people(owner, [*names, *_in_record(own_name, _later_in_line(line[0], in_tag=key.sign == b">"))]):
        return True
    if not key.starts_line:
        return False
    later_names = _in_record(own_name, _later_lines(_LINE_BREAK.split(later)[1:], columns, complete))
    return any(is_about_people(owner, [name]) for name in later_names)


def _in_record(own_name: str, names: Iterator[str]) -> Iterator[str]:
    """A record has each key once."""
    return takewhile(own_name.__ne__, islice(names, _MOST_KEYS))


def _width(text: bytes) -> int:
    return len(text.decode(errors="replace"))


def _text(name: bytes) -> str:
    return name.strip().decode(errors="replace")


def _earlier_in_line(before: bytes) -> tuple[str, list[str]]:
    """The name of the innermost bracket or tag that is open, and the keys in it so far."""
    statement = _STATEMENT.findall(before)
    levels: list[tuple[bytes, list[bytes]]] = [(statement[-1] if statement else b"", [])]
    last = b""
    for opens, closes, tag, key, word in _TOKEN.findall(before):
        if key:
            levels[-1][1].append(key)
        elif opens or tag:
            if tag:
                levels[-1][1].append(tag)
            # The objects in a list go by the list's name.
            levels.append((tag or last or levels[-1][0], []))
        elif closes:
            levels = levels[:-1] or [(b"", [])]
        last = key or word
    owner, names = levels[-1]
    return _text(owner), list(map(_text, dict.fromkeys(names)))


def _later_in_line(line: bytes, *, in_tag: bool) -> Iterator[str]:
    depth = int(in_tag)
    for token in _TOKEN.finditer(line):
        if depth == 0 and (name := token["key"] or token["tag"]):
            yield _text(name)
        depth += bool(token["open"] or token["tag"]) - bool(token["close"])
        if depth < 0:
            return


def _read_head(line: bytes) -> tuple[_Columns, bool, str]:
    """A line's columns, whether it starts a list's item, and its key."""
    head = _HEAD.match(line)
    assert head
    columns = _Columns(head.end(2) if head[2] else head.end(1), _width(head[0]) if head[4] else -1)
    return columns, bool(head[2]), _text(head[3] or head[4] or b"")


def _earlier_lines(earlier: bytes, own: _Columns, own_name: str, *, first: bool) -> tuple[str, list[str]]:
    """The key or section that a line stands under, and the keys of its record so far."""
    names: list[str] = []
    # The first line may have been cut, and the last is the key's own.
    for line in reversed(_LINE_BREAK.split(earlier)[1:-1]):
        if section := line.startswith(b"[") and _SECTION.fullmatch(line):
            return _text(section[1]), names
        # Outside the record, only a line that is indented less can matter.
        if first and line[: own.start].isspace() == bool(own.start) and len(line) > own.start:
            continue
        columns, is_item, name = _read_head(line)
        opens = line.rstrip().endswith((b":", b"{", b"[")) or (b"<" in line and b"</" not in line)
        if columns.start < own.start and name and opens:
            return name, names
        if name and not first and columns.aligns_with(own):
            names.append(name)
            first = is_item or name == own_name
        elif _ends_record(line, columns, own):
            first = True
            if columns.start < own.start and not (columns.aligns_with(own) or _BETWEEN_RECORDS.fullmatch(line)):
                break
    return "", names


def _ends_record(line: bytes, columns: _Columns, own: _Columns) -> bool:
    """At the keys' own column, only the end of one of their values is still inside the record."""
    return columns.start < own.start or (
        columns.start == own.start and not line.startswith((b"}", b"]", b"<"), own.start)
    )


def _later_lines(lines: list[bytes], own: _Columns, complete: bool) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if number == len(lines) and _UNFINISHED_HEAD.fullmatch(line):
            break
        columns, is_item, name = _read_head(line)
        if name and not is_item and columns.aligns_with(own):
            yield name
        elif _ends_record(line, columns, own):
            return
    if not complete:
        raise Undecided
