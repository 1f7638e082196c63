"""The Hyperscan patterns that hit wherever a label may be a key or a heading. They come from the table of labels."""

import re
from collections.abc import Iterable

from bastion.masking.detectors.contract import any_case
from bastion.masking.labels import table
from bastion.masking.labels.words import unaccented
from bastion.masking.layouts.labelling import FOUND_ANYWHERE
from bastion.masking.plan import MaskPlan

# These are in many terms, and in many more keys that are no label.
_COMMON = frozenset(
    [
        "id",
        "number",
        "número",
        "code",
        "código",
        "type",
        "tipo",
        "group",
        "date",
        "data",
        "day",
        "year",
        "note",
        "record",
        "history",
    ]
)
# A plural may change a word's last letter, and an accent may be left out, so so much of a word stands for it.
_ENOUGH = 5
_HEX = re.compile("[a-f]+")
# A form's questions end in a colon, but any other is a log's or a key's.
_IN_HEADER = rb"(?:[^\r\n={}<>@\[:]|:[\",;])*"

OF_STATEMENTS = (rb"(?i:(?:insert|ignore|replace)\s+into|create (?:temporary |unlogged )?table)[\s`\"]",)


def _spellings(word: str) -> list[str]:
    plain = unaccented(word).rstrip("0123456789")
    same = next((place for place, letter in enumerate(word) if not letter.isascii()), len(word))
    return [plain[: min(same, max(_ENOUGH, len(plain) - 1))]] if same >= _ENOUGH else [word, plain]


def stems(plan: MaskPlan) -> list[str]:
    """Pieces of text, of which each spelling of each of a plan's labels contains one."""
    meanings = [each for each in table.MEANINGS if each.kind in plan.detect - FOUND_ANYWHERE]
    terms = {term for each in meanings for term in f"{each.sure} {each.among_people} {each.by_value}".split()}
    found = set()
    for words in (term.split("_") for term in terms):
        if len(words) == 1 or terms.isdisjoint(word for word in words if len(word) > 2):
            found.update(_spellings(max([word for word in words if word not in _COMMON] or words, key=len)))
    return sorted(stem for stem in found if not any(len(other) > 3 and other in stem for other in found - {stem}))


def _any_of(words: Iterable[str]) -> bytes:
    caseless = (b"(?i:%b)" % re.escape(word.encode()) if word.isascii() else any_case(word) for word in words)
    return b"(?:%b)" % b"|".join(caseless)


def of_labels(plan: MaskPlan) -> tuple[tuple[bytes, ...], tuple[bytes, ...]]:
    """The triggers of keys, and those of headers.

    A key's hit ends inside its name, or one byte after it: Hyperscan finds literals far faster than it follows a
    pattern to a name's end. A header's hit ends with its line.
    """
    found = stems(plan)
    # Of a glob, the longest piece that is fixed. A heading may have a space where the key has an underscore.
    listed = sorted({max(re.split(r"\[.*?\]|[*?_]", key), key=len) or "_" for _, key in plan.keys})
    long, three, two = (
        [each for each in found if len(each) > 3] + listed,
        *([each for each in found if len(each) == n] for n in (3, 2)),
    )
    # A short stem is inside many words and hashes, so it must start a word or end one.
    keys = [_any_of([stem]) for stem in long]
    # Hyperscan takes a trigger with one stem for a literal, and would follow one with many a byte at a time.
    keys += [form % _any_of([stem]) for form in (rb"[^A-Za-z\d]%b", rb"[A-Za-z]%bs?[^a-z]") for stem in three]
    keys += [rb"[^A-Za-z\d]%b%b" % (_any_of([stem]), rb"[^\da-f]" if _HEX.fullmatch(stem) else rb"\D") for stem in two]
    start, rest = rb"(?:[\r\n](?:[\w./-]+:)?|\": ?\\?\")%b" % _IN_HEADER, rb"%b[\r\n]" % _IN_HEADER
    headers = [start + _any_of(long) + rest] * bool(long)
    if three or two:
        headers.append(rb"(?:[\r\n]|%b[^\r\n={}<>@\[:A-Za-z\d])%b%b" % (start, _any_of(three + two), rest))
    if three:
        headers.append(rb"%b%bs?(?:[^\r\n={}<>@\[:a-z]%b|[\r\n])" % (start, _any_of(three), rest))
    return tuple(keys), tuple(headers)
