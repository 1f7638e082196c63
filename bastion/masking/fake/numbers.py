"""Stand-ins for amounts, and for numbers that have check digits.

A number stays in its *band*: it keeps its sign and its count of digits, and does not cross the limit of any integer
type. So it fits every column that the real one fits.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from itertools import cycle
from string import ascii_uppercase, digits

from bastion.masking.detectors.numbers import NUMBER_SHAPES
from bastion.masking.fake.permutation import Permutations, Place

MOST_DIGITS = 400
DECIMAL = re.compile(rf"(-?)(0|[1-9][0-9]{{0,{MOST_DIGITS}}})(?:\.([0-9]{{1,{MOST_DIGITS}}}))?")
_SIGNED = [1 << bits for bits in (7, 15, 23, 31, 63)]
_POWERS = [0, *(10**power for power in range(MOST_DIGITS + 2))]
# Where each band starts, for positive numbers and for the magnitudes of negative ones. A double is exact below 2**53.
_STARTS = {
    False: sorted({*_POWERS, *_SIGNED, *(2 * limit for limit in _SIGNED), 1 << 53}),
    True: sorted({*_POWERS, *(limit + 1 for limit in _SIGNED), 1 << 53}),
}
_ALPHANUMERIC = re.compile(r"[0-9A-Za-z]")


def _modulo_11(body: str, most: int) -> str:
    """The two check digits of a CPF or a CNPJ, whose weights run from 2 to `most`, starting at the right."""
    for _ in range(2):
        weighted = zip(reversed(body), cycle(range(2, most + 1)))
        body += str(-sum((ord(each) - 48) * weight for each, weight in weighted) % 11 % 10)
    return body


@dataclass(frozen=True)
class _Check:
    """How a kind's check digits are made."""

    # The characters that stay at the start, and where the check digits are.
    kept: int
    place: slice
    # It takes the number without its check digits, and returns it with them.
    completed: Callable[[str], str]


_CHECKS: Mapping[str, _Check] = {
    "cpf": _Check(0, slice(-2, None), lambda body: _modulo_11(body, 11)),
    "cnpj": _Check(0, slice(-2, None), lambda body: _modulo_11(body, 9)),
    "card": _Check(1, slice(-1, None), lambda body: body + import_module("stdnum.luhn").calc_check_digit(body)),
    "iban": _Check(
        2,
        slice(2, 4),
        lambda body: (
            body[:2] + import_module("stdnum.iso7064.mod_97_10").calc_check_digits(body[2:] + body[:2]) + body[2:]
        ),
    ),
}
# These are valid often enough to be found by trying.
_TRIED = frozenset({"cns", "pis", "ssn", "cep"})


def _band(magnitude: int, *, negative: bool = False) -> range:
    starts = _STARTS[negative]
    at = bisect_right(starts, magnitude)
    return range(starts[at - 1], starts[at])


def _compact(text: str) -> str:
    return "".join(_ALPHANUMERIC.findall(text)).upper()


def _laid_out(like: str, compact: str) -> str:
    characters = iter(compact.lower() if like.islower() else compact)
    return _ALPHANUMERIC.sub(lambda _: next(characters), like)


def is_valid(kind: str, text: str) -> bool:
    """Whether the kind has a check, and the text passes it, whatever its punctuation."""
    has_check = kind in _CHECKS or kind in _TRIED
    return has_check and text.isascii() and NUMBER_SHAPES[kind](_compact(text).encode())


def has_check_digits(kind: str, text: str) -> bool:
    return kind in _CHECKS and is_valid(kind, text)


def checked(permutations: Permutations, kind: str, text: str, fits: Callable[[str], bool]) -> str:
    """For a text that `has_check_digits`. Its leading zeros stay, since a number column would have dropped them."""
    check, compact = _CHECKS[kind], _compact(text)
    zeros = len(compact) - len(compact.lstrip("0"))
    body = list(compact[zeros:])
    del body[check.place]
    places: list[Place] = []
    for at, character in enumerate(body):
        choices = character if at < check.kept else digits if character in digits else ascii_uppercase
        places.append((choices, choices.index(character)))

    def whole(made: str) -> str:
        return "0" * zeros + check.completed(made)

    def is_alike(made: str) -> bool:
        number = whole(made)
        # The bands of short numbers have too few valid ones, and no small integer type holds such a kind.
        same_band = not compact.isdigit() or len(body) < 4 or int(number) in _band(int(compact))
        return made[:1] != "0" and same_band and is_valid(kind, number) and fits(_laid_out(text, number))

    return _laid_out(text, whole(permutations.string(f"checked {kind}", places, is_alike)))


def punctuated(permutations: Permutations, kind: str, text: str, fits: Callable[[str], bool]) -> str:
    """For ASCII with digits and no letters. Its leading zeros stay, and so does the start of a country's code."""
    compact, was_valid = _compact(text), is_valid(kind, text)
    country = 2 if text.startswith("+") and len(compact) > 7 else 0
    significant = compact[country:].lstrip("0")
    if not significant:
        return text
    band = _band(int(significant))

    def spelt(index: int) -> str:
        return _laid_out(text, f"{compact[: -len(significant)]}{band.start + index}")

    def is_alike(index: int) -> bool:
        return is_valid(kind, made := spelt(index)) == was_valid and fits(made)

    tweak = f"{kind} {band.start}"
    return spelt(permutations.index(tweak, int(significant) - band.start, band.stop - band.start, is_alike))


def decimal(permutations: Permutations, kind: str, number: re.Match[str]) -> str:
    """For a match of `DECIMAL`. It keeps its count of decimal places, with and without trailing zeros. Zero stays."""
    sign, whole, written = number.groups("")
    fraction = written.rstrip("0")
    if not (sign or fraction):
        made = (checked if has_check_digits(kind, whole) else punctuated)(permutations, kind, whole, bool)
        return made + number[0][len(whole) :]
    band, count = _band(int(whole), negative=bool(sign)), _fractions(len(fraction))
    index = (int(whole) - band.start) * count + _fraction_index(fraction)
    tweak = f"{kind} {sign}{band.start} {count}"
    offset, index = divmod(permutations.index(tweak, index, (band.stop - band.start) * count), count)
    return f"{sign}{band.start + offset}{'.' * bool(written)}{_fraction(index, len(fraction)).ljust(len(written), '0')}"


def decimal_places(permutations: Permutations, tweak: str, written: str) -> str:
    """The digits after a point."""
    fraction = written.rstrip("0")
    index = permutations.index(tweak, _fraction_index(fraction), _fractions(len(fraction)))
    return _fraction(index, len(fraction)).ljust(len(written), "0")


def _fractions(length: int) -> int:
    """How many fractions have this many digits, of which the last is not zero."""
    return 9 * _POWERS[length] if length else 1


def _fraction_index(fraction: str) -> int:
    return int(fraction[:-1] or 0) * 9 + int(fraction[-1]) - 1 if fraction else 0


def _fraction(index: int, length: int) -> str:
    return f"{index // 9 * 10 + index % 9 + 1:0{length}}" if length else ""
