"""The Hyperscan patterns that hit wherever a label may be a key or a heading. They come from the table of labels."""

import re
from collections.abc import Iterator

from bastion.masking.detectors.contract import any_case
from bastion.masking.labels import table
from bastion.masking.labels.words import unaccented
from bastion.masking.layouts.labelling import FOUND_ANYWHERE
from bastion.masking.plan import MaskPlan

# These end many terms, and many more keys that are no label.
_COMMON = frozenset({"id", "number", "code", "type", "group", "date", "day", "year", "note", "record", "history"})
_ENOUGH = 5
_REST = rb"[\w\x80-\xff .-]*"
_QUOTE = rb"(?:\\\"|\"\"|[\"'`])?"

OF_STATEMENTS = (rb"(?i:(?:insert|ignore|replace)\s+into|create (?:temporary |unlogged )?table)[\s`\"]",)


def _stems_of(term: str) -> Iterator[str]:
    """A piece of text that each spelling of the term contains."""
    words = term.split("_")
    word = max([word for word in words if word not in _COMMON] or words, key=len)
    plain = unaccented(word)
    same = next((place for place, letter in enumerate(word) if not letter.isascii()), len(word))
    # A plural may change the last letter.
    yield from [plain[: min(same, max(_ENOUGH, len(plain) - 1))]] if same >= _ENOUGH else [word, plain]


def stems(plan: MaskPlan) -> list[str]:
    meanings = [each for each in table.MEANINGS if each.kind in plan.detect - FOUND_ANYWHERE]
    terms = (term for each in meanings for term in f"{each.sure} {each.among_people} {each.by_value}".split())
    found = {stem for term in terms for stem in _stems_of(term)}
    # Of a glob, the longest piece that is fixed. A heading may have a space where the key has an underscore.
    found.update(max(re.split(r"\[.*?\]|[*?_]", key), key=len) or "_" for _, key in plan.keys)
    return sorted(stem for stem in found if not any(other != stem and stem.startswith(other) for other in found))


def _label(found: list[str]) -> bytes:
    plain = b"|".join(re.escape(stem.encode()) for stem in found if stem.isascii())
    accented = (any_case(stem) for stem in found if not stem.isascii())
    return b"(?:%b)" % b"|".join([*[b"(?i:%b)" % plain] * bool(plain), *accented]) + _REST


def of_keys(found: list[str]) -> tuple[bytes, ...]:
    """Each hit ends with the sign that comes before a value."""
    signs = (
        _QUOTE + rb"\]?[ \t]*(?:[:=|>]|\xe2\x94\x82)",
        # A tag with attributes, and a label that is itself a value: `name: DB_PASSWORD`, then `value:`.
        rb"=\"[^<>\n]*>",
        _QUOTE + rb",?\s*" + _QUOTE + rb"\w*(?i:value|valor)" + _QUOTE + rb" ?[:=]",
        rb"</\w+>\s*<(?:value|string)>",
    )
    return _label(found) + b"(?:%b)" % b"|".join(signs), rb"(?:define|setProperty)\( ?['\"][\w.]+['\"] ?,"


def of_headers(found: list[str]) -> tuple[bytes, ...]:
    """Each hit ends within a line that may be a header, or with that line's end."""
    return (_label(found) + rb"[\"'`]?(?:[,;|()/\t\r\n]|  )",)
