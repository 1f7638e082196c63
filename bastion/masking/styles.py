"""What becomes of a value that was found: left alone, starred, partly starred, or replaced by a token."""

import base64
import hmac
import re
from collections import defaultdict
from fnmatch import translate

from bastion.masking.decoding import decoded, layers
from bastion.masking.plan import MaskPlan, Style

_NUMBERS = frozenset({"cpf", "cnpj", "cns", "pis", "rg", "cep", "phone", "card", "ssn", "iban", "national_id"})
# A number column drops the leading zeros of these, and a data frame adds `.0`.
_DIGITS = {"cpf": 11, "cnpj": 14}
_PLUS = re.compile(r"(?<=[\w.,])\+(?=\w)")
_MOST_SHOWN = 4
# A redacted field, whatever its length.
HIDDEN = "***"


def normalised(kind: str, value: str) -> str:
    """A form that is the same for each way of writing one value."""
    value = _text(decoded(_bytes(value)))
    if kind in _DIGITS and value.removesuffix(".0").isdigit():
        value = value.removesuffix(".0")
    if kind in _NUMBERS:
        return "".join(filter(str.isalnum, value)).casefold().zfill(_DIGITS.get(kind, 0))
    if kind == "secret":
        return value
    # In a query, `+` is a space.
    return " ".join((value if kind == "email" else _PLUS.sub(" ", value)).casefold().split())


def _bytes(value: str) -> bytes:
    try:
        return value.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return value.encode(errors="replace")


def _text(value: bytes) -> str:
    return value.decode(errors="surrogateescape")


def hidden_length(kind: str, value: str) -> int:
    """How much `partial` hides, from the start: an address's name, or all but the last quarter, and at most four."""
    if not (decodings := layers(written := _bytes(value))):
        return _hidden_length(kind, value)
    plain = _text(decodings[-1].text)
    if (hidden := _hidden_length(kind, plain)) == len(plain):
        return len(value)
    index = len(_bytes(plain[:hidden]))
    for decoding in reversed(decodings):
        index = decoding.start(index)
    return len(_text(written[:index]))


def _hidden_length(kind: str, value: str) -> int:
    if kind == "email" and "@" in value:
        return value.rindex("@")
    places = [index for index, character in enumerate(value) if character.isalnum()]
    shown = 0 if kind == "secret" else min(len(places) // 4, _MOST_SHOWN)
    return places[-shown] if shown else len(value)


class Styles:
    """The style and the allowed values of each kind in one plan. Tokens are made with `key`.

    The style `fake` redacts here. A value gets a stand-in only from a `FakingMasker`.
    """

    def __init__(self, plan: MaskPlan, key: bytes) -> None:
        self._styles = dict(plan.without_fakes().styles)
        self._key = key
        self.partial = frozenset(kind for kind, style in plan.styles if style == "partial") - plan.reveal
        listed = defaultdict(list)
        for kind, value in plan.allow:
            # An address may be a glob, such as *@example.com.
            plain = normalised(kind, value)
            listed[kind].append(translate(plain) if kind == "email" else re.escape(plain) + r"\Z")
        self.allowed = {kind: re.compile("|".join(values)) for kind, values in listed.items()}

    def is_allowed(self, kind: str, value: str) -> bool:
        return kind in self.allowed and self.allowed[kind].match(normalised(kind, value)) is not None

    def style(self, kind: str) -> Style:
        return self._styles.get(kind, "redact")

    def apply(self, kind: str, value: str) -> str:
        style = self.style(kind)
        if style == "token":
            digest = hmac.digest(self._key, f"{kind}\0{normalised(kind, value)}".encode(errors="replace"), "sha256")
            return f"{kind}_{base64.b32encode(digest[:10]).decode().lower()}"
        hidden = hidden_length(kind, value) if style == "partial" else len(value)
        return "*" * hidden + value[hidden:]
