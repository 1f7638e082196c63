"""A key and its one value: JSON, YAML, TOML, INI, logfmt, XML, headers, queries, psql's `\\x` and mysql's `\\G`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from bastion.masking.detectors.contract import Span, Values
from bastion.masking.labels import Label, Strength
from bastion.masking.layouts import unquoted
from bastion.masking.layouts.continuation import CellLines, IndentedLines, TripleQuotedLines, cell_end
from bastion.masking.layouts.finder import Findings, LayoutFinder, Reader, slice_at
from bastion.masking.layouts.keys import LOOKBEHIND, Key, key_before
from bastion.masking.layouts.labelling import Labelling, Labels, accepted
from bastion.masking.layouts.records import expanded_record, is_in_record_of_people
from bastion.masking.layouts.shapes import LISTED, Evidence, may_start
from bastion.masking.layouts.source_code import is_in_block
from bastion.masking.layouts.strings import BODIES, Rest, body_end, opening_at

# `=>` and `:=` assign, while `==` compares, and `::` and `://` are no signs at all.
_AFTER_SIGN = {
    b"=": re.compile(rb"(?![=~])>?([ \t]*+)"),
    b":": re.compile(rb"(?!:|//)=?([ \t]*+)(?:!![a-z]++ )?"),
    b",": re.compile(rb"( *+)(?=[\"'])"),
}
_NO_GAP = re.compile(rb"([ \t]*+)")
_BLOCK = re.compile(rb"[|>][-+\d]{0,2} *+\Z")
# A list, an object, or YAML's anchor. A password may start like one.
_STRUCTURE = re.compile(rb"[\[{](?:[\s\"'\\\[{}\]]|\Z|[\w -]++[:,=\]])|[&*][a-z_-]++\Z")
_AFTER_CLOSING_QUOTE = re.compile(rb" *+(?:[),;\]}]|\Z|[+.|%<]++ )")
# A word's positions in PostgreSQL's `tsvector`, with the next word or the one before it.
_POSITIONS = rb"\d{1,5}+[A-C]?(?:,\d{1,5}+[A-C]?)*+"
_BEFORE_LEXEME = re.compile(rb"%b '[^' ]++':\d" % _POSITIONS)
_LAST_POSITIONS = re.compile(rb"%b(?![^\s\"])" % _POSITIONS)
_LEXEME = re.compile(rb"':%b \Z" % _POSITIONS)
_ELEMENT = re.compile(rb" *+(<!\[CDATA\[)?")
# What a variable stands for if it is not set: `${NAME:-value}` to a shell, and `${name:value}` to Spring.
_OWN_DEFAULT = re.compile(rb"[-=]?+(?![?+])([^${}\"]++)\}")
_DEFAULT = re.compile(rb"[\"']?\$\{[\w.-]++:" + _OWN_DEFAULT.pattern)
# The strings after SQL's `IN` are taken as one.
_LISTED_STRINGS = re.compile(rb"(?:[^']++|''|', ?')*+")
_TEXT = re.compile(rb"[^<]*+")
_CDATA = re.compile(rb"(?:[^\]]++|\](?!\]>))*+")
_WORD = re.compile(rb"[^\x00-\x20\"]*+")
_LINE = re.compile(rb".*+", re.DOTALL)
_BAR = re.compile(rb" (?:\||\xe2\x94\x82)")
_SECOND_COLUMN = re.compile(rb" *+(?!\xe2)([\w\x80-\xff][^ ]*+(?: [^ ]++)*+) *+")
_IN_RESULT = re.compile(rb"\[ RECORD \d|\d\. row \*")
_KEYS_AND_VALUES = re.compile(rb"(?i)[\r\n]key ++value *+[\r\n]")
_HEADING = re.compile(rb"[a-z_?][a-z\d_?]*+|[A-Z_]++")


@dataclass(slots=True)
class _Value:
    """A value, by its place in the slice after its key."""

    labels: Labels
    start: int
    end: int
    # What follows it, if it may go on past the slice.
    reader: Reader | None = None


class _Pair:
    """A labelled key, with the slice of its line that follows the sign."""

    def __init__(self, key: Key, text: bytes, end: int, final: bool) -> None:
        self._key = key
        self._line, self._cut = slice_at(text, end)
        self._earlier: Callable[[], bytes] = lambda: text[max(0, end - LOOKBEHIND) : end]
        self._read_record = partial(is_in_record_of_people, text, key, end, final)
        self._is_among_people: bool | None = None

    def _among_people(self) -> bool:
        if self._is_among_people is None:
            self._is_among_people = self._read_record()
        return self._is_among_people

    def may_be_value(self) -> bool:
        return any(may_start(label, self._line) for label in self._key.labels)

    def _judged(self, start: int, end: int, trusted: Evidence) -> Labels:
        return self._accepted(self._key.labels, self._line[start:end], trusted) if start < end else ()

    def _accepted(self, labels: Sequence[Label], value: bytes, trusted: Evidence) -> Labels:
        """In a database's record of a person, a name in small letters is no login or resource."""
        found = accepted(labels, value, trusted, self._among_people)
        if found or labels[0].strength != Strength.AMONG_PEOPLE or not (self._key.starts_line and value.islower()):
            return found
        if _IN_RESULT.search(self._earlier().rpartition(b"$ ")[2]) and self._among_people():
            return accepted([replace(labels[0], strength=Strength.SURE)], value, trusted, self._among_people)
        return ()

    def _enclosed(self, start: int, body: re.Pattern[bytes], trusted: Evidence = Evidence.POSSIBLE) -> _Value:
        end, goes_on = body_end(body, self._line, start, self._cut)
        labels = self._judged(start, end, trusted)
        return _Value(labels, start, end, Rest(labels, body) if goes_on else None)

    def element(self) -> _Value | None:
        opening = _ELEMENT.match(self._line)
        assert opening
        value = self._enclosed(opening.end(), _CDATA if opening[1] else _TEXT)
        # Without its closing tag it is a word in angle brackets, as in a program's usage.
        return value if value.reader or self._line.startswith((b"</", b"]]>"), value.end) else None

    def cell(self, *, in_record: bool, is_label: bool) -> _Value | None:
        """The second and last cell of a line. Only `\\x` has its keys at the very start; others may be headings."""
        line, key = self._line, self._key
        start, end = len(line) - len(line.lstrip(b" ")), cell_end(line)
        if not key.starts_line or _BAR.search(line, start, end) or (not start and b"|" in line):
            return None
        is_sure = in_record or (key.spaced and not key.before)
        if not is_sure and (is_label or _HEADING.fullmatch(line, start, end)):
            return None
        labels = self._judged(start, end, Evidence.POSSIBLE if is_sure else Evidence.LIKELY)
        if self._cut:
            return _Value(labels, start, end, None if line.endswith(b"  ") else Rest(labels, _LINE))
        return _Value(labels, start, end, CellLines(labels, begun=True))

    def second_column(self, labelling: Labelling) -> _Value | None:
        """The rest of a line of a report, unless the line is a table's header."""
        found = _SECOND_COLUMN.fullmatch(self._line)
        if found and _KEYS_AND_VALUES.search(self._earlier()):
            return _Value(self._judged(*found.span(1), Evidence.POSSIBLE), *found.span(1))
        if not found or _HEADING.fullmatch(found[1]) or labelling.labels(found[1]):
            return None
        return _Value(self._judged(*found.span(1), Evidence.LIKELY), *found.span(1))

    def assignment(self) -> _Value | None:
        line, key = self._line, self._key
        if not (gap := (_NO_GAP if key.is_setting else _AFTER_SIGN[key.sign]).match(line)) or gap.end() == len(line):
            return None
        start, padded = gap.end(), bool(gap[1])
        if self._is_lexeme():
            return None
        if default := (_OWN_DEFAULT if key.before.endswith(b"${") else _DEFAULT).match(line, start):
            return _Value(self._judged(*default.span(1), Evidence.POSSIBLE), *default.span(1))
        if key.before.endswith(b"${") or (key.spaced and key.quote and key.before.endswith(b" ? ")):
            return None
        if gap[0].isspace() and key.sign == b"=" and not key.spaced and not (key.starts_line and b"=" not in line):
            return None
        sure = tuple(label for label in key.labels if label.strength == Strength.SURE)
        if key.sign == b":" and key.starts_line and _BLOCK.match(line, start):
            return _Value(sure, len(line), len(line), IndentedLines(sure, len(key.before), begun=False, plain=False))
        if (quotes := line[start : start + 3]) in (b'"""', b"'''") and key.quote != b'""':
            return _Value(sure, start + 3, start + 3, TripleQuotedLines(sure, quotes))
        if opening := opening_at(line, start, doubled=key.quote == b'""'):
            return self._string(*opening)
        is_braced = line[start] == ord("{") and key.before.endswith(b";")
        return None if _STRUCTURE.match(line, start) and not is_braced else self._unquoted(start, padded)

    def _is_lexeme(self) -> bool:
        line, key = self._line, self._key
        if (key.quote, key.sign, key.spaced) != (b"'", b":", False):
            return False
        return bool(_BEFORE_LEXEME.match(line) or (_LAST_POSITIONS.match(line) and _LEXEME.search(key.before)))

    def _string(self, quote: bytes, start: int) -> _Value | None:
        line, key = self._line, self._key
        # In `input("Password: ")` the quote ends the string that the key is in.
        if not key.quote and key.before.count(quote) % 2 and _AFTER_CLOSING_QUOTE.match(line, start):
            return None
        value = self._enclosed(start, _LISTED_STRINGS if key.sign == b"," and quote == b"'" else BODIES[quote])
        if value.end == len(line) and key.sign == b":" and key.starts_line and not key.quote:
            value.reader = IndentedLines(value.labels, len(key.before), begun=True, plain=False)
        return value

    def _unquoted(self, start: int, padded: bool) -> _Value | None:
        line, key = self._line, self._key
        labels: Labels = ()
        end = start
        for label in key.labels:
            for length, trusted in unquoted.candidates(key, label.shape, line[start:], padded=padded):
                if length and self._accepted([label], line[start : start + length], trusted):
                    labels, end = (*labels, label), max(end, start + length)
                    break
            if labels and labels[-1].shape != LISTED:
                break
        is_word = labels and labels[0].shape != LISTED and padded and not line[start : start + 1].isdigit()
        if is_word and key.starts_line and key.before[-1:].isspace() and is_in_block(self._earlier()):
            return None
        value = _Value(labels, start, end)
        if self._cut and line[end:] in (b"", b" ", b",", b", ", b";"):
            value.end = len(line)
            value.reader = Rest(labels, _LINE if key.starts_line and padded else _WORD)
        elif end == len(line) and key.sign == b":" and key.starts_line and not key.quote:
            value.reader = IndentedLines(labels, len(key.before), begun=True, plain=True)
        return value


class PairFinder(LayoutFinder):
    """Masks the string, number or bare text that follows a labelled key."""

    _HIT_EFFORT, _BYTE_EFFORT = 170, 0.05

    def __init__(self, labelling: Labelling) -> None:
        super().__init__(labelling)
        self._kept = 0

    @property
    def keep_from(self) -> int:
        return super().keep_from - self._kept

    def advance(self, text: bytes, closed: bytes, hits: Sequence[Span], final: bool) -> Sequence[Values]:
        values = super().advance(text, closed, hits, final)
        record = expanded_record(text, self._position)
        self._kept = 0 if record is None else self._position - record
        return values

    def _open(self, text: bytes, end: int, final: bool, found: Findings) -> int:
        key = key_before(text, end, self._labelling)
        if key is None:
            return end
        pair = _Pair(key, text, end, final)
        if not pair.may_be_value():
            return end
        if key.sign == b">":
            value = pair.element()
        elif key.sign == b" ":
            value = pair.second_column(self._labelling)
        elif key.sign == b"|":
            in_record = expanded_record(text, end) is not None
            labels = self._labelling.labels(slice_at(text, end)[0].strip(b" |"))
            value = pair.cell(in_record=in_record, is_label=any(label.strength == Strength.SURE for label in labels))
        else:
            value = pair.assignment()
        if value is None or not value.labels:
            return end
        self._reader = value.reader
        found.start(value.labels, end + value.start, end + value.end, goes_on=isinstance(value.reader, Rest))
        return end + (len(slice_at(text, end)[0]) if isinstance(value.reader, CellLines) else value.end)
