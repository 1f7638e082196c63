"""Numbers that count only where a keyword before them says what they are."""

import re
from collections.abc import Callable, Iterator, Sequence

from bastion.masking.detectors.contract import CONTEXT, Span, ValueSource, any_case, bounded
from bastion.masking.detectors.digits import number_tail

# Where the number that starts at an index ends, if it is a value. It may look no further than `number_tail` does.
NumberReader = Callable[[bytes, int], int | None]

_NEXT_LINE = rb"(?::[ \t]{0,8}|\": \[)\r?\n[ \t]{0,16}\"?"
_GAP = re.compile(rb"(?:\d(?=[\"' ]{0,2}[:=]))?(%b|(?:[^\d\r\n+(]|[+(](?![\d+])){0,40}+)" % _NEXT_LINE)
_NEXT_ITEM = re.compile(rb"[\"']?,\s{0,18}+[\"']?(?=[\d+(])")
_ASSIGNMENT = re.compile(rb"[:=]+")
_REACH = CONTEXT - 32


def labelled(kind: str, keywords: str, read: NumberReader) -> tuple[ValueSource, ...]:
    """`keywords` are whole words, or parts of a name like `home_phone` or `homePhone`."""
    words = keywords.split()
    loose = b"|".join(map(any_case, words))
    humped = b"|".join(word.capitalize().encode() for word in words)
    named = rb"(?:[^A-Za-z](?:%b)|[a-z](?:%b))s?" % (loose, humped)

    def confirm(text: bytes, hits: Sequence[Span]) -> list[Span]:
        values: dict[int, int] = {}
        for _, end in hits:
            after = end - 1
            if text[after - 1 : end].isupper() and text[after - 1 : end].isalpha():
                continue
            if text.endswith(b".zip", 0, after) and text[after] not in b'"=':
                continue
            if start := _after_keyword(text, after):
                values.update(_listed(text, after, start, read))
        return list(values.items())

    return (bounded(kind, (named + rb"[^a-z]",), confirm, number_tail, needs_starts=False),)


def _after_keyword(text: bytes, position: int) -> int | None:
    gap = _GAP.match(text, position)
    # A second assignment on the way means that the number is another key's.
    if gap is None or gap[1][-1:].isalpha() or len(_ASSIGNMENT.findall(gap[1])) > 1:
        return None
    return gap.end()


def _listed(text: bytes, keyword: int, start: int, read: NumberReader) -> Iterator[Span]:
    """The value at `start`, and those after it if it opens a list, as in `"phones": [` or `cep IN (`."""
    opens = b"[" in (gap := text[keyword:start]) or b"(" in gap
    while start < min(len(text), keyword + _REACH) and (stop := read(text, start)):
        yield start, stop
        if not (opens and (comma := _NEXT_ITEM.match(text, stop))):
            return
        start = comma.end()
