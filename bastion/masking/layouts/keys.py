"""Reads a key backwards from the sign that follows it."""

import re
from dataclasses import dataclass

from bastion.masking.detectors.checks import possible_keys
from bastion.masking.detectors.contract import CONTEXT, Span
from bastion.masking.labels import Strength
from bastion.masking.layouts.labelling import Labelling, Labels
from bastion.masking.layouts.shapes import LISTED

# How far back from a sign anything is read.
LOOKBEHIND = CONTEXT - 64
_LONGEST_KEY = 192

_LETTER_BACKWARDS = rb"(?:[\w.-]++|[\x80-\xbf][\xc2-\xdf]|[\x80-\xbf]{2}[\xe0\xe1\xe3-\xee])++"
_BACKWARDS = re.compile(
    rb"(?:(?P<sign>[:=|,])|\x82\x94\xe2)(?P<gap>[ \t]*+)"
    rb"(?:\]?(?P<quote>\"\\|\"\"|[\"'`])(?P<quoted>[^\"'`\r\n]++)(?P=quote)"
    rb"|\]?(?P<word>%b)(?P<more>(?: %b){0,4}+))" % (_LETTER_BACKWARDS, _LETTER_BACKWARDS)
)
# What tools and formats put before a line's first key: grep's file name, a line number, a diff's sign, a list's dash.
_MARGIN = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:[\w./-]+(?::|-\d+-)(?:\d+:)?|[\w.-]+ +\| | *\d+[ \t:]|[-+<>|] ?)?[ \t]*+"
    rb"(?:(?:[-*#;]|//|\xe2\x94\x82|export|ENV|ARG|set|SET|declare -x) *+)*+"
)
_TAG = re.compile(rb"<(?:\w+:)?([\w\x80-\xff.-]++)((?:\s++[\w:.-]++=\"[^\"<>]*+\")*+)\s*+>")
_NAMING_ATTRIBUTE = re.compile(rb"\s(?:name|key)=\"([^\"]++)")
_GENERIC = re.compile(rb"(?i)(?:\w*value|valor|string|default)")
_NAMED_BEFORE = re.compile(
    rb"(?i:name|key|type|field|label|nome|nombre|chave|campo|tipo)\\?[\"']? ?[:=>] ?\\?[\"']?([\w\x80-\xff. -]++)"
    rb"(?:\\?[\"']|</\w+>)?,?\s*+\Z|variable \"([\w-]++)\" \{[^{}]*+\Z"
)
_FILE_NAME = re.compile(rb".*\.(?:py|js|ts|go|rb|java|php|[ch]|rs|sh|txt|md|log|ya?ml|json|csv|conf|html|sql|gz|so)")


_QUOTE = rb"(?:\\\"|\"\"|[\"'`])?"
_DUMPED = rb">\r*+\n {0,64}+string\(\d{1,9}+\) "
# Other ways to link a name to a string: what is before the name, and what is between it and the string's quote.
_IDIOMS = (
    # SQL's conditions.
    (rb"(?<![\w.-])", rb"[\"`]? (?i:(?:not )?(?:i?like |in ?\()|<> |!= )"),
    # Redis's hashes, PHP's `var_dump`, and a form's field.
    (rb"[13579]\) \"", rb"\"\r*+\n {0,8}+\d{1,6}+\) "),
    (rb"\[\"", rb"\"\]=" + _DUMPED),
    (rb"<input [^<>]*?name=\"", rb"\"(?: (?!value)[\w-]{1,24}+(?:=\"[^\"<>]{0,48}+\")?){1,4}+ value="),
)
# From inside a name to the sign before its value. The name may itself be a value, as in `name: DB_PASSWORD` with
# `value:` after it, and in `define('DB_PASSWORD',`.
_TO_SIGN = re.compile(
    rb"%(n)b{0,64}+(?:%(i)b|(?: (?!\.)%(n)b{1,24}+){0,3}+(?:(?: \.{3,64}+|(?<=\.\.)) "
    rb"|%(q)b\]?[ \t]{0,64}+(?:[:=|>]|\xe2\x94\x82)"
    rb"|%(q)b,?\s{0,48}+%(q)b(?i:(?:parameter)?value|valor)%(q)b ?[:=]|</\w++>\s{0,48}+<(?:value|string)>|['\"] ?,"
    rb"|\" \{[^{}]{0,128}?default *+=|  ))"
    % {b"n": rb"[\w\x80-\xbf\xc2-\xe1\xe3-\xee.-]", b"q": _QUOTE, b"i": b"|".join(link for _, link in _IDIOMS)}
)
_IDIOM = re.compile(b"|".join(rb"%b([\w\x80-\xff.-]++)%b\Z" % idiom for idiom in _IDIOMS))
_AFTER_EQUALS = re.compile(rb"\"[^<>\r\n]{0,96}+>|%b" % _DUMPED)
_AT_MARGIN = re.compile(rb"[\r\n]([\w\x80-\xff]++(?: [\w\x80-\xff]++){0,3}+)(?: | ?\.{3,}+) \Z")
_SETS_PROPERTY = (b"define(", b"define( ", b"setProperty(", b"environ.get(", b"env(", b"ENV.fetch(")


def signs_after(text: bytes, hits: list[Span]) -> list[Span]:
    """In place of the hits inside names, hits that end with the signs after those names."""
    ends = set()
    for _, inside in possible_keys(text, hits):
        if sign := _TO_SIGN.match(text, inside - 1):
            ends.add(end := sign.end())
            if text[end - 1] == ord("=") and (later := _AFTER_EQUALS.match(text, end)):
                ends.add(later.end())
    return [(0, end) for end in sorted(ends)]


@dataclass(slots=True)
class Key:
    """A key that has labels, and the way that it is written."""

    name: bytes
    labels: Labels
    # Where it starts, with its opening quote or bracket.
    start: int
    # One of `:`, `=`, `|`, `>`, `,` and a space.
    sign: bytes
    quote: bytes = b""
    # A space stands before the sign.
    spaced: bool = False
    # What is before it on its line, as far back as is read.
    before: bytes = b""
    # Nothing but a margin is before it.
    starts_line: bool = False
    # It is the end of a sentence rather than a name.
    in_prose: bool = False

    @property
    def is_setting(self) -> bool:
        """Whether it is an environment variable or a program's option, whose value is never an expression."""
        is_variable = self.name.isupper() and self.before.strip() in (b"", b"export")
        return self.sign == b"=" and not (self.spaced or self.quote) and (is_variable or self.name.startswith(b"-"))


def key_before(text: bytes, end: int, labelling: Labelling) -> Key | None:
    """The key whose sign ends at `end`, if it has labels."""
    if text[end - 1] in b" (" or (text.endswith(b" value=", 0, end) and b"<input " in text[max(0, end - 192) : end]):
        if idiom := _IDIOM.search(text, max(0, end - _LONGEST_KEY), end):
            name = idiom[idiom.lastindex or 0]
            labels = labelling.labels(name)
            return Key(name, labels, idiom.start(idiom.lastindex or 0), b",", b"'") if labels else None
        if text[end - 1] != ord("="):
            return _margin_key(text, end, labelling)
    key = _tag(text, end, labelling) if text[end - 1] == ord(">") else _key(text, end, labelling)
    if key is None:
        return None
    if not key.labels and _GENERIC.fullmatch(key.name):
        named = _NAMED_BEFORE.search(text, max(0, key.start - _LONGEST_KEY), key.start)
        if named is not None:
            key.name = named[1] or named[2]
            key.labels = tuple(each for each in labelling.labels(key.name) if each.strength != Strength.AMONG_PEOPLE)
    return key if key.labels else None


def _margin_key(text: bytes, end: int, labelling: Labelling) -> Key | None:
    """A key at the very start of its line, with only spaces or a row of dots after it."""
    if not (found := _AT_MARGIN.search(text, max(0, end - _LONGEST_KEY), end)):
        return None
    labels = tuple(label for label in labelling.labels(found[1]) if label.strength == Strength.SURE)
    return Key(found[1], labels, found.start(1), b" ", starts_line=True) if labels else None


def _line_before(text: bytes, start: int, end: int) -> tuple[bytes, bool]:
    """The text from the line's start up to `start`, and whether that is only a margin."""
    reach = max(0, end - LOOKBEHIND)
    line = max(text.rfind(b"\n", reach, start), text.rfind(b"\r", reach, start)) + 1
    before = text[max(line, reach) : start]
    return before, line > 0 and _MARGIN.fullmatch(before) is not None


def _tag(text: bytes, end: int, labelling: Labelling) -> Key | None:
    start = text.rfind(b"<", max(0, end - _LONGEST_KEY), end)
    if start < 0 or not (tag := _TAG.fullmatch(text, start, end)):
        return None
    named = _NAMING_ATTRIBUTE.search(tag[2])
    name = named[1] if named and not labelling.labels(tag[1]) else tag[1]
    before, starts_line = _line_before(text, start, end)
    return Key(name, labelling.labels(name), start, b">", before=before, starts_line=starts_line)


def _key(text: bytes, end: int, labelling: Labelling) -> Key | None:
    found = _BACKWARDS.match(text[end - 1 : end - 1 - _LONGEST_KEY if end > _LONGEST_KEY else 0 : -1])
    if found is None:
        return None
    sign, spaced = found["sign"] or b"|", bool(found["gap"])
    if found["quote"]:
        name, start = found["quoted"][::-1], end - found.end()
        if sign == b"," and not text.endswith(_SETS_PROPERTY, 0, start):
            return None
        if not (labels := labelling.labels(name)) and not _GENERIC.fullmatch(name):
            return None
        return Key(name, labels, start, sign, found["quote"][::-1], spaced, *_line_before(text, start, end))
    name, start = found["word"][::-1], end - found.end("word")
    # `\nname=` in a string starts a line.
    if text[start - 1] == ord("\\") and name[0] in b"nrt":
        name = name[1:]
    labels = labelling.labels(name)
    phrase = text[end - found.end() : end - found.start("word")] if found["more"] else b""
    if not labels and not (phrase and labelling.labels(phrase)) and not _GENERIC.fullmatch(name):
        return None
    if sign == b":" and (text[start - 1] == ord("/") or _FILE_NAME.fullmatch(name)):
        return None
    key = Key(name, labels, start, sign, b"", spaced, *_line_before(text, start, end))
    return _with_phrase(key, phrase, text, end, labelling) if phrase and not key.starts_line else key


def _rank(labels: Labels) -> int:
    return labels[0].strength if labels else 0


def _with_phrase(key: Key, phrase: bytes, text: bytes, end: int, labelling: Labelling) -> Key:
    """The words before a key may be part of it, as in `Date of birth:`, or the end of a sentence."""
    start = key.start + len(key.name) - len(phrase)
    before, starts_line = _line_before(text, start, end)
    labels = labelling.labels(phrase)
    # The words may also be an earlier key's value, or a declaration's type.
    if key.labels and (before.endswith((b":", b"=")) or (key.sign == b"=" and _rank(key.labels) >= _rank(labels))):
        return key
    labels = tuple(dict.fromkeys([*(label for label in key.labels if label.shape == LISTED), *labels]))
    is_name = starts_line or before.endswith((b";", b", ", b"; ", b"| ", b"  "))
    return Key(phrase, labels, start, key.sign, b"", key.spaced, before, starts_line, in_prose=not is_name)
