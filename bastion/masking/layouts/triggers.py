"""The Hyperscan patterns that hit wherever a label may be a key or a heading. They come from the table of labels."""

import re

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


def _caseless(stem: str) -> bytes:
    return b"(?i:%b)" % re.escape(stem.encode()) if stem.isascii() else any_case(stem)


def of_labels(plan: MaskPlan) -> tuple[bytes, ...]:
    """Each hit ends inside a name that may have labels, or one byte after it.

    They are little more than literals, which Hyperscan finds far faster than it follows a pattern to a name's end.
    """
    found = stems(plan)
    # Of a glob, the longest piece that is fixed. A heading may have a space where the key has an underscore.
    listed = {max(re.split(r"\[.*?\]|[*?_]", key), key=len) or "_" for _, key in plan.keys}
    patterns = [_caseless(stem) for stem in (*(stem for stem in found if len(stem) > 3), *sorted(listed))]
    # A short stem is inside many words and hashes, so it must start a word or end one.
    for stem in (stem for stem in found if len(stem) <= 3):
        patterns.append(rb"[^A-Za-z\d]%b%b" % (_caseless(stem), b"" if len(stem) == 3 else rb"[^\d]"))
        patterns += [rb"[A-Za-z]%bs?[^a-z]" % _caseless(stem)] * (len(stem) == 3)
    return tuple(patterns)
