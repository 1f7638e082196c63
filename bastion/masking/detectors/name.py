"""People's names in prose.

A *run* is a series of capitalised words. Commas, and words that are no part of any name, divide it into *groups*. A
group is judged by its words (`name_words`), by what stands just before and after it (`name_cues`), and by the group
across a comma.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise

from bastion.masking.detectors import name_words
from bastion.masking.detectors.contract import CONTEXT, Span, bounded
from bastion.masking.detectors.cues import after_cue
from bastion.masking.detectors.letters import (
    CAPITAL,
    ESCAPE_SO_FAR,
    LETTER,
    WORD_END,
    WORD_START,
    by_ending,
    decoded,
    line_start,
)
from bastion.masking.detectors.lexicon import folded, marks
from bastion.masking.detectors.name_cues import (
    BEFORE_THINGS,
    INTRODUCTIONS,
    LONGEST_CUE,
    ONE_WORD_CUE,
    ONE_WORD_CUES,
    Cue,
    cue_before,
    ends_thing,
    is_role,
)
from bastion.masking.detectors.name_words import CUE, ENOUGH, SURE, UNKNOWN, Word, weight, word_of

# A longer group is a list of names or no name, and each of its words is judged alone. Two groups and what is read
# around them must fit in `CONTEXT`.
_LONGEST_GROUP = 140
_LONGEST_VALUE = 200

_PARTICLES = frozenset(name_words.PARTICLES.split())
_PARTICLE = b"(?:%b)" % "|".join(sorted(_PARTICLES)).encode()
_APOSTROPHE = rb"(?:''?|\\'|\xe2\x80\x99|\\u2019|\\u0027)"
_SPACE = rb"(?: |\xc2\xa0)"
_PART = rb"(?:[OD]%b(?=%b))?+(?:%b%b{0,24}+)(?:'(?=[A-Za-z]{3})%b{3,12}+)?+" % (
    _APOSTROPHE,
    CAPITAL,
    CAPITAL,
    LETTER,
    rb"[a-z]",
)
_WORD = re.compile(rb"(?=[A-Z\xc0-\xdd\\])%b%b(?:-%b){0,2}+%b" % (WORD_START, _PART, _PART, WORD_END))
_WITHIN = rb"\.|\.?%b(?:%b ){0,2}(?:d%b|[ae]l-)?" % (_SPACE, _PARTICLE, _APOSTROPHE)
_BETWEEN_FIELDS = rb"""["']?[,;|\t] ?["']?| \| """
_RUN = re.compile(rb"%b(?:(?:%b|%b)%b)*+" % (_WORD.pattern, _WITHIN, _BETWEEN_FIELDS, _WORD.pattern))
_IS_WITHIN = re.compile(_WITHIN)
# What may follow a run at the end of the text, if its last word may go on, and if another word may come.
_WORD_GOES_ON = re.compile(rb"(?:-|'[a-z]{0,2}|%b)?%b" % (_APOSTROPHE, ESCAPE_SO_FAR))
_RUN_GOES_ON = re.compile(
    rb"""(?:\.?(?:%b(?:%b ){0,2}(?:[a-z]{1,5}|d%b|[ae]l-)?)?|["']?(?:[,;|\t] ?["']?)?| \| ?)%b"""
    % (_SPACE, _PARTICLE, _APOSTROPHE, ESCAPE_SO_FAR)
)
_SOME_CAPITAL = re.compile(rb"[A-Z\xc0-\xdd\\]")
_CAPITAL_SO_FAR = re.compile(ESCAPE_SO_FAR + rb"\Z")

_IS_WORD = re.compile("[a-z]+(?:-[a-z]+)*")
_UNFINISHED = Word("", first=UNKNOWN)


@dataclass
class _Group:
    """Words that may be one name, and where each is in the text."""

    # What stands between the group before and this one, if nothing but a separator does.
    separator: bytes
    words: list[Word] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)

    @property
    def is_long(self) -> bool:
        finished = self.spans[:-1] if self.words[-1] is _UNFINISHED else self.spans
        return bool(finished) and finished[-1][1] - finished[0][0] > _LONGEST_GROUP


def _continues(group: _Group, separator: bytes, word: Word) -> bool:
    if not _IS_WITHIN.fullmatch(separator) or (separator.startswith(b".") and not group.words[-1].is_initial):
        return False
    last = group.words[-1]
    if word is not _UNFINISHED and word.in_capitals != last.in_capitals and not (word.is_initial or last.is_initial):
        # Only a family name is set in capitals beside a given name: `Jean DUPONT`, `SILVA Ana`.
        given, family = (group.words[0], word) if word.in_capitals else (word, last)
        if given.given < SURE or family.later < UNKNOWN or (last.in_capitals and len(group.words) > 1):
            return False
    if separator[:3] not in (b" e ", b" y "):
        return True
    # `Ana Costa e Silva` is one person, and `Ana Costa e Rui` are two.
    return (
        len(separator) == 3 and len(group.words) > 1 and (word is _UNFINISHED or word.family >= max(word.given, SURE))
    )


def _groups(text: bytes, start: int, end: int, *, unfinished: bool = False) -> list[_Group]:
    groups: list[_Group] = []
    previous = None
    for found in _WORD.finditer(text, start, end):
        is_open = unfinished and found.end() == end and len(found[0]) <= name_words.LONGEST_WORD
        word = _UNFINISHED if is_open else word_of(found[0])
        if word is None or is_role(word):
            previous = None
            continue
        separator = b"" if previous is None else text[previous : found.start()]
        if not separator or not _continues(groups[-1], separator, word):
            groups.append(_Group(separator))
        groups[-1].words.append(word)
        groups[-1].spans.append(found.span())
        previous = found.end()
    return groups


def _is_place(text: bytes) -> bool:
    return "p" in marks(folded(decoded(text)))


def _name_in(text: bytes, group: _Group) -> Span | None:
    """From the first word at which a name starts, to the end of the group."""
    words, spans = list(group.words), list(group.spans)
    # A rare word at the end is kept, since it may be a family name that the lists lack.
    while len(words) > 1 and not words[-1].later and _follows_name(text, words[-1], spans[-1]):
        del words[-1], spans[-1]
    end = spans[-1][1]
    if ends_thing(text, words[-1], end):
        return None
    skipped = 0
    for index, (word, (start, _)) in enumerate(zip(words, spans, strict=True)):
        if index < skipped:
            continue
        if word.plain in BEFORE_THINGS:
            return None
        if name_words.is_before_place(word):
            skipped = index + 2
        elif word.may_start and (not word.is_initial or _is_initial(text, word, spans[index])):
            cue = cue_before(text, start)
            if cue is Cue.THING:
                return None
            if _is_name(text, words[index:], spans[index:], cue):
                return start, end
            if _is_place(text[start:end]):
                return None
    return None


def _follows_name(text: bytes, word: Word, span: Span) -> bool:
    return word.is_place or (word.plain in ("a", "e", "o", "y") and not _is_initial(text, word, span))


def _is_name(text: bytes, words: Sequence[Word], spans: Sequence[Span], cue: Cue) -> bool:
    first, total = words[0], weight(words)
    if cue is Cue.TITLE and max(first.first, first.later) >= UNKNOWN:
        return True
    if cue is Cue.GREETING and first.given >= SURE:
        return True
    if not first.first:
        return False
    if cue is not Cue.NONE:
        return total + CUE >= ENOUGH
    if len(words) == 1:
        return False
    if first.given > SURE and _is_initial(text, words[1], spans[1]):
        return True
    gap = text[spans[0][1] : spans[1][0]]
    # `Castilla de la Sierra` and `X.Org` have the form of a name.
    if (gap.strip(b". ").startswith(b"d") and first.given < SURE and total < 5) or (
        gap == b"." and spans[1][0] == spans[-1][0]
    ):
        return False
    return total >= ENOUGH and not _is_place(text[spans[0][0] : spans[-1][1]])


def _is_initial(text: bytes, word: Word, span: Span) -> bool:
    """A letter alone is an initial only with its stop, and not at the end of an abbreviation such as `U.S.`."""
    return word.is_initial and text.startswith(b".", span[1]) and text[span[0] - 1] != ord(".")


def _names(text: bytes, start: int, end: int) -> Iterator[Span]:
    groups = _groups(text, start, end)
    names = [None if group.is_long else _name_in(text, group) for group in groups]
    joined = set()
    for index, (left, right) in enumerate(pairwise(groups)):
        if left.is_long or right.is_long or not left.words[0].may_start or (names[index] and names[index + 1]):
            continue
        if right.separator == b", " and name_words.is_family_then_given(left.words, right.words):
            if any(
                len(each.words) > 1 and _is_place(text[each.spans[0][0] : each.spans[-1][1]]) for each in (left, right)
            ):
                continue
            if not right.words[0].is_initial or _is_initial(text, right.words[0], right.spans[0]):
                joined |= {index, index + 1}
                yield left.spans[0][0], right.spans[-1][1]
        elif right.separator.strip(b" .") and not _IS_WITHIN.fullmatch(right.separator) and right.separator != b", ":
            # A row has the given name in one field and the family name in the next.
            given, family = min(word.given for word in left.words), right.words[0].family
            if min(given, family) >= 2 and given + family >= 5 and not names[index] and index not in joined:
                yield left.spans[0][0], left.spans[-1][1]
                if not names[index + 1]:
                    yield right.spans[0][0], right.spans[-1][1]
    for index, (group, name) in enumerate(zip(groups, names, strict=True)):
        if name and index not in joined:
            yield name
        elif group.is_long:
            yield from (span for word, span in zip(group.words, group.spans, strict=True) if word.later >= 2)


@lru_cache(1 << 12)
def _needs_cue(run: bytes) -> bool:
    """Whether a run, with the byte after it, has no name unless a cue stands before it. Most runs are headings."""
    return not any(_names(b"\n%b\n" % run, 1, len(run)))


@lru_cache(1 << 12)
def _starts_nothing(hit: bytes) -> bool:
    """Whether the first word of a hit is neither a part of a name nor a title. A name after it has its own hit."""
    return not ONE_WORD_CUE.search(hit) and not any(map(word_of, _WORD.findall(hit[:-1])))


def _confirm(text: bytes, hits: Sequence[Span]) -> list[Span]:
    values: list[Span] = []
    done = 0
    for start, end in hits:
        if end <= done or (end - start < LONGEST_CUE and _starts_nothing(text[start:end])):
            continue
        while done < end:
            run = _RUN.search(text, start if start > done else done)
            if run is None:
                return values
            if run.start() >= end:
                done = run.start()
                break
            done = run.end()
            if (
                len(run[0]) > _LONGEST_GROUP
                or not _needs_cue(text[run.start() : done + 1])
                or cue_before(text, run.start()) is not Cue.NONE
            ):
                values += _names(text, run.start(), done)
    return values


def _pending(text: bytes) -> int:
    low = line_start(text, CONTEXT)
    # A run can go on only if one of the last few words has a capital.
    if not _SOME_CAPITAL.search(b"".join(text[low:].rsplit(b" ", 4)[-4:])):
        return len(text)
    escape = _CAPITAL_SO_FAR.search(text, max(low, len(text) - 7))
    tail = escape.start() if escape else len(text)
    runs = list(_RUN.finditer(text, low))
    if not runs:
        return tail
    start, end = runs[-1].span()
    unfinished = _WORD_GOES_ON.fullmatch(text, end) is not None
    if not unfinished and not _RUN_GOES_ON.fullmatch(text, end):
        return tail
    groups = _groups(text, start, end, unfinished=unfinished)
    if not groups or groups[-1].spans[-1][1] != end:
        return tail
    if groups[-1].is_long:
        return groups[-1].spans[-1][0] if unfinished else tail
    held = groups[-2:] if groups[-1].separator and not groups[-2].is_long else groups[-1:]
    starts = (span[0] for group in held for word, span in zip(group.words, group.spans, strict=True) if word.may_start)
    return next(starts, tail)


def _words_of(value: bytes) -> list[Word | None]:
    """The words of a value in any letter case, without particles."""
    written = decoded(value).lower().replace(".", " ").split()
    return [
        word_of(word.encode(errors="replace")) if _IS_WORD.fullmatch(folded(word)) else None
        for word in written
        if word not in _PARTICLES
    ]


def is_given_name(word: bytes) -> bool:
    """Whether a word, in any letter case, is a given name, and not more often an ordinary word."""
    words = _words_of(word) if len(word) <= _LONGEST_VALUE else []
    return len(words) == 1 and words[0] is not None and words[0].given >= 2


def is_full_name(value: bytes) -> bool:
    """Whether a whole value, in any letter case, is a person's name of two or more words."""
    if len(value) > _LONGEST_VALUE:
        return False
    sides = [_words_of(side) for side in value.split(b",")]
    known = [list(filter(None, side)) for side in sides]
    if known != sides or not all(known):
        return False
    if len(known) == 2:
        return name_words.is_family_then_given(*known)
    words = known[0]
    if len(known) > 2 or name_words.is_before_place(words[0]):
        return False
    return len(words) > 1 and weight(words) >= ENOUGH and not _is_place(value.strip())


_INTRODUCED = re.compile(rb"(?: ?%b{1,24}+(?:['-]%b{1,24}+)?+){1,6}" % (LETTER, LETTER))


def _introduced(text: bytes, start: int) -> Span | None:
    """After `my name is`, a name may be one word, and in lower case."""
    start += text.startswith(b" ", start)
    phrase = _INTRODUCED.match(text, start, start + _LONGEST_GROUP)
    end = position = start
    for written in phrase[0].split(b" ") if phrase else ():
        position += len(written) + 1
        if written.decode("latin-1") not in _PARTICLES:
            word, is_capital = word_of(written), decoded(written)[:1].isupper()
            if not word or max(word.first, word.later) < (UNKNOWN if is_capital else 2) or word.is_initial:
                break
            end = position - 1
    return (start, end) if end > start else None


# These are looser than the patterns above, since Hyperscan then compiles and runs them faster.
_ANY_CAPITAL = rb"(?:[A-Z\xc0-\xdd]|\\\\?u0[01])"
_TWO_WORDS = rb"""%b[\w\x80-\xff\\'-]*(?:\.|\.?(?: |\xc2\xa0)(?:%b )*(?:d['\\\xe2][\w'\x80-\x99]*|[ae]l-)?|%b)%b""" % (
    _ANY_CAPITAL,
    _PARTICLE,
    _BETWEEN_FIELDS,
    _ANY_CAPITAL,
)
_AFTER_CUE = rb"\.?(?:\xc2\xaa)?[:,]? " + _ANY_CAPITAL
_TRIGGERS = (_TWO_WORDS, ONE_WORD_CUE.pattern + _AFTER_CUE)
_SPELT_OUT = (_TWO_WORDS, *(cue + _AFTER_CUE for cue in by_ending(ONE_WORD_CUES)))

NAME = (
    bounded("name", _TRIGGERS, _confirm, _pending, spelt_out=_SPELT_OUT),
    after_cue("name", INTRODUCTIONS, _introduced),
)
