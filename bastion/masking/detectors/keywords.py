"""Numbers that count only where a keyword before them says what they are."""

import re
from collections.abc import Callable, Iterator, Sequence

from bastion.masking.detectors.contract import CONTEXT, Span, ValueSource, any_case, bounded
from bastion.masking.detectors.digits import SEPARATORS, is_whole, number_tail
from bastion.masking.labels.table import MEANINGS
from bastion.masking.labels.words import unaccented

# Where the number that starts at an index ends, if it is a value. It may look no further than `number_tail` does.
NumberReader = Callable[[bytes, int], int | None]

_BETWEEN_WORDS = rb"(?i:'?s|[ _](?:d[aeiou]l?|of))?[ _.-]?"
_NEXT_LINE = rb"(?::[ \t]{0,8}|\": \[)\r?\n[ \t]{0,16}\"?"
_GAP = re.compile(rb"(?:\d(?=[\"' ]{0,2}[:=]))?(%b|(?:[^\d\r\n+(]|[+(](?![\d+])){0,40}+)" % _NEXT_LINE)
_NEXT_ITEM = re.compile(rb"[\"']?,\s{0,18}+[\"']?(?=[\d+(])")
_SHORTENED = re.compile(rb"(\d(?:[./-]?\d){6,12}?)(?:\.0)?(?![./-]?\d)")
_ASSIGNMENT = re.compile(rb"[:=]+")
_REACH = CONTEXT - 32


def spelt(term: str) -> bytes:
    """A pattern for a term of the table: in any letter case, with or without its accents and linking words."""

    def letter(character: str) -> bytes:
        plain = any_case(unaccented(character))
        return plain if character.isascii() else b"(?:%b|%b)" % (plain, any_case(character))

    return _BETWEEN_WORDS.join(b"".join(map(letter, word)) for word in term.split("_"))


def labelled(kind: str, read: NumberReader, cues: str = "") -> tuple[ValueSource, ...]:
    """The keywords are the kind's terms in the table of labels, and `cues`, which only prose has.

    They count as whole words, and as parts of a name like `home_phone` or `homePhone`.
    """
    listed = (f"{each.sure} {each.among_people}" for each in MEANINGS if each.shape == kind)
    terms = " ".join([cues, *listed]).split()
    # A term such as `mobile_number` adds nothing to `mobile`.
    terms = [term for term in terms if "_" not in term or set(terms).isdisjoint(term.split("_"))]
    loose = b"|".join(map(spelt, terms))
    humped = b"|".join(term.title().replace("_", "").encode() for term in terms)
    named = rb"(?:[^A-Za-z](?:%b)|[a-z](?:%b))s?" % (loose, humped)

    def confirm(text: bytes, hits: Sequence[Span]) -> list[Span]:
        values: dict[int, int] = {}
        for _, end in hits:
            after = end - 1
            if text[after - 1 : end].isupper() and text[after - 1 : end].isalpha():
                continue
            if text.endswith(b".zip", 0, after) and text[after] not in b'"=':
                continue
            if (start := after_keyword(text, after)) and not text[after:start][-1:].isalpha():
                values.update(_listed(text, after, start, read))
        return list(values.items())

    return (bounded(kind, (named + rb"[^a-z]",), confirm, number_tail, needs_starts=False),)


def shortened(kind: str, length: int, check: Callable[[bytes], bool]) -> tuple[ValueSource, ...]:
    """A number that has lost its leading zeros. It needs a keyword, since one in a hundred passes two check digits."""

    def read(text: bytes, start: int) -> int | None:
        found = _SHORTENED.match(text, start)
        digits = found[1].translate(None, SEPARATORS) if found else b""
        if found and 7 <= len(digits) < length and check(digits.zfill(length)):
            return found.end(1) if is_whole(text, start, found.end(1), kind.encode()) else None
        return None

    return labelled(kind, read)


def after_keyword(text: bytes, position: int) -> int | None:
    """Where the first number after a keyword would start."""
    gap = _GAP.match(text, position)
    # A second assignment on the way means that the number is another key's.
    return None if gap is None or len(_ASSIGNMENT.findall(gap[1])) > 1 else gap.end()


def _listed(text: bytes, keyword: int, start: int, read: NumberReader) -> Iterator[Span]:
    """The value at `start`, and those after it if it opens a list, as in `"phones": [` or `cep IN (`."""
    opens = b"[" in (gap := text[keyword:start]) or b"(" in gap
    while start < min(len(text), keyword + _REACH) and (stop := read(text, start)):
        yield start, stop
        if not (opens and (comma := _NEXT_ITEM.match(text, stop))):
            return
        start = comma.end()
