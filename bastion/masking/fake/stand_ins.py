import re
from collections.abc import Collection

from bastion.masking.fake import numbers, text, times
from bastion.masking.fake.permutation import Permutations

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE | re.ASCII)
_NO_LETTERS = re.compile(r"[\x00-@\[-`{-\x7f]*")
_AS_NAMES = ("name", "address", "city", "street", "district")
# Where a value is of several kinds, the stand-in is of the one that asks most of it.
_STRICTEST = ("cpf", "cnpj", "iban", "card", "email")


def strictest(kinds: Collection[str]) -> str:
    return next((kind for kind in _STRICTEST if kind in kinds), min(kinds))


class StandIns:
    """The stand-ins under one key, for values whose form is all that is known of them. Threads may share it."""

    def __init__(self, key: bytes) -> None:
        self.permutations = Permutations(key)

    def text(self, kind: str, value: str) -> str:
        """It has as many characters as the value. Trailing spaces are padding, as in `char(n)`, and stay."""
        bare = value.rstrip(" ")
        return self._text(kind, bare) + value[len(bare) :]

    def _text(self, kind: str, value: str) -> str:
        permutations, form = self.permutations, _form(kind, value)

        def fits(made: str) -> bool:
            return _form(kind, made) == form

        match form:
            case "number":
                number = numbers.DECIMAL.fullmatch(value)
                assert number
                return numbers.decimal(permutations, kind, number)
            case "prose":
                return text.prose(permutations, kind, value)
            case "date":
                return times.dated(permutations, kind, value)
            case "uuid":
                return text.uuid(permutations, kind, value)
            case "checked":
                return numbers.checked(permutations, kind, value, fits)
            case "digits":
                return numbers.punctuated(permutations, kind, value, fits)
        if kind == "secret":
            return text.secret(permutations, kind, value)
        if "@" in value:
            return text.email(permutations, kind, value)
        is_name = kind.endswith(_AS_NAMES)
        return (text.name if is_name else text.letters)(permutations, kind, value, fits)


def _form(kind: str, value: str) -> str:
    """A stand-in has its value's form, or it could also be the stand-in of a value that has another."""
    if numbers.DECIMAL.fullmatch(value):
        return "number"
    if len(value) > text.LONGEST:
        return "prose"
    if times.is_date(value):
        return "date"
    if _UUID.fullmatch(value):
        return "uuid"
    if numbers.has_check_digits(kind, value):
        return "checked"
    return "digits" if _NO_LETTERS.fullmatch(value) else "letters"
