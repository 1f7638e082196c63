"""Reads the values that name a person, as people type and paste them. Only labels and punctuation are ever dropped."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from bastion.audit.subjects import normalised, plain
from bastion.masking.decoding import decoded
from bastion.masking.detectors.checks import is_cpf
from bastion.operations.errors import BadField

MOST_VALUES = 20
LONGEST = 2000

_BETWEEN = re.compile(r"[,;|\r\n\t]")
_ADDRESS = re.compile(r"""(?:"[^"@]+"|(?<![\w.%+'-])[\w.%+'-]++)@[\w-]++(?:\.[\w-]++)+""")
_OFFICIAL = r"\d{3} ?[.,] ?\d{3} ?[.,] ?\d{3} ?[-./] ?\d\d"
_CPF = re.compile(
    rf"(?<![\d.]){_OFFICIAL}(?!\.?\d)|(?<=\D\.){_OFFICIAL}(?!\.?\d)|(?<![\w.-])\d{{11}}(?:\.0+)?(?![\w-]|\.\d)"
)
_IDENTIFIER = re.compile(r"@|(?:\d[-./ ]?){11}")
_LIKE_A_CPF = re.compile(r"[\w*]{2,4}\.[\w*]{2,4}\.[\w*]{2,4}-[\w*]*")
_NAMES = r"cpf(?:/mf)?|e-?mail|mailto|(?:\w+[._])?id"
# A label is a word of its own, except that digits may touch `CPF`.
_LABEL = re.compile(rf"(?<![\w.@-])(?:({_NAMES})(?:[\"']?\s*[:=#]|(?=\s|$))|(cpf)[-.]?(?=\d))", re.IGNORECASE)
_FILLERS = frozenset({"and", "or", "e", "ou", "no", "n", "nr"})
_AROUND = "\"'`<>()[]{}.:!?#/\\=&+-_ "
# It stands where a value has been taken out, so that the words on its two sides are not joined.
_GAP = "\0"


@dataclass(frozen=True)
class SubjectValue:
    """One value that may identify a person, as it was read from the auditor's input."""

    kind: Literal["cpf", "email", "id", "words"]
    text: str
    # Why it cannot be what it seems to be. A field may contain it anyway, so it is refused only if not found.
    fault: str | None = None
    # It is another way to read the same input, and is mentioned only if something is found.
    spare: bool = False

    @property
    def key(self) -> bytes:
        """Values with the same key have the same hash."""
        return normalised(self.text.encode(errors="replace"))

    def __str__(self) -> str:
        label = {"cpf": "CPF", "email": "e-mail address"}.get(self.kind, "id")
        return f"{label} {self.text}"


def read_values(typed: str) -> list[SubjectValue]:
    if len(typed) > LONGEST:
        raise BadField("value", f"the value is longer than {LONGEST} characters")
    text = plain(typed).replace(_GAP, " ")
    # An id may contain what only looks like an escape, as `CORP\nina` does.
    if _IDENTIFIER.search(unescaped := decoded(text.encode(errors="replace")).decode()):
        text = unescaped
    text = re.sub(r"(?i)(mailto:[^\s?]*)\?[^\s>),;|]*", r"\1", re.sub(r" ?@ ?", "@", text))
    text = re.sub(rf"(?<!\d){_OFFICIAL}(?!\d)", lambda found: found[0].replace(",", "."), text)
    values = [value for part in _BETWEEN.split(text) for value in _in_part(part)]
    # A field may contain just what was typed, and earlier hashes are of a value with its odd characters still in it.
    values += [SubjectValue("id", part.strip(" "), spare=True) for each in (text, typed) for part in each.split(",")]
    distinct: dict[bytes, SubjectValue] = {}
    for value in sorted(values, key=lambda value: value.spare):
        if value.key:
            distinct.setdefault(value.key, value)
    count = sum(not value.spare for value in distinct.values())
    if not 0 < count <= MOST_VALUES:
        raise BadField("value", f"give a CPF, an e-mail address or an id, or up to {MOST_VALUES} with commas between")
    return list(distinct.values())


def _in_part(part: str) -> Iterator[SubjectValue]:
    named = [(found[1] or found[2]).lower() for found in _LABEL.finditer(part)]
    labels = {"cpf" for name in named if name.startswith("cpf")} | {"id" for name in named if name.endswith("id")}
    rest = _LABEL.sub(" ", part)
    for address in _ADDRESS.findall(rest):
        yield SubjectValue("email", address.lstrip("'.-").lower())
    rest = _ADDRESS.sub(_GAP, rest)
    for number in _CPF.findall(rest):
        yield _number(re.sub(r"(?<=\d{11})\.0+", "", number), labels)
    for stretch in _CPF.sub(_GAP, rest).split(_GAP):
        words = [word for each in stretch.split() if (word := each.strip(_AROUND))]
        if len(words) > 1:
            yield SubjectValue("id", " ".join(words), spare=True)
        for shape, run in groupby(words, _shape):
            alike = list(run)
            yield from _numbers(alike, labels) if shape == "number" else _words(alike, shape, labels)


def _shape(word: str) -> str:
    if re.fullmatch(r"[0-9./-]+", word):
        return "number"
    return "letters" if re.fullmatch(r"(?:[^\W\d_]|['.-])+", word) else "other"


def _numbers(words: list[str], labels: set[str]) -> Iterator[SubjectValue]:
    """Spaces separate numbers, unless the pieces make a CPF or are grouped like one."""
    while words:
        count = next((count for count in range(min(len(words), 11), 1, -1) if _is_one(words[:count])), 1)
        yield _number(" ".join(words[:count]), labels)
        words = words[count:]


def _is_one(words: list[str]) -> bool:
    groups = re.findall(r"\d+", " ".join(words))
    digits, lengths = "".join(groups), list(map(len, groups))
    if len(digits) == 11:
        return _is_valid(digits) or lengths in ([3, 3, 3, 2], [9, 2])
    return lengths in ([2, 3, 3, 2], [1, 3, 3, 2]) and _is_valid(digits)


def _is_valid(digits: str) -> bool:
    return len(digits) <= 11 and is_cpf(digits.zfill(11).encode())


def _number(text: str, labels: set[str]) -> SubjectValue:
    digits = re.sub(r"\D", "", text)
    # A spreadsheet drops the leading zeros, and a wide column adds more.
    short = digits.lstrip("0")
    if len(digits) >= (7 if "cpf" in labels else 9) and _is_valid(short):
        whole = short.zfill(11)
        return SubjectValue("cpf", f"{whole[:3]}.{whole[3:6]}.{whole[6:9]}-{whole[9:]}")
    if "id" in labels:
        return SubjectValue("id", text)
    if len(digits) == 11:
        return SubjectValue("id", text, f"{text} is not a CPF: its check digits are wrong. Look for a mistyped digit")
    if _LIKE_A_CPF.fullmatch(text) or ("cpf" in labels and len(digits) > 6):
        return SubjectValue("id", text, f"{text} is not a CPF: it has {len(digits)} digits, and a CPF has 11")
    return SubjectValue("id", text)


def _words(words: list[str], shape: str, labels: set[str]) -> Iterator[SubjectValue]:
    if shape == "other":
        yield from (_other(word) for word in words)
    elif kept := [word for word in words if word.lower() not in _FILLERS]:
        name = SubjectValue("words", " ".join(words if len(kept) > 1 else kept))
        fault = f"{name.text} looks like a name, and names are not kept. Give the person's CPF, e-mail address or id"
        yield replace(name, fault=fault) if len(kept) > 1 and "id" not in labels else name
        yield from (SubjectValue("id", word, spare=True) for word in kept)


def _other(word: str) -> SubjectValue:
    fault = None
    if "*" in word:
        fault = f"{word} is masked. Give the whole value"
    elif "@" in word:
        fault = f"{word} is not a whole e-mail address, such as name@example.com"
    elif _LIKE_A_CPF.fullmatch(word):
        fault = f"{word} is not a CPF: it has a letter in place of a digit"
    elif re.fullmatch(r"(?i)\d+(\.\d+)?e\+\d+", word):
        fault = f"{word} is a number as a spreadsheet shortens it. Give all of its digits"
    return SubjectValue("id", word, fault)
