"""What becomes of a value that was found: left alone, starred, partly starred, or replaced by a token."""

import base64
import hmac
import re
from collections import defaultdict
from fnmatch import translate

from bastion.masking.plan import MaskPlan, Style

_NUMBERS = frozenset({"cpf", "cnpj", "cns", "pis", "rg", "cep", "phone", "card", "ssn", "iban"})
_MOST_SHOWN = 4
# A redacted field, whatever its length.
HIDDEN = "***"


def normalised(kind: str, value: str) -> str:
    """A form that is the same for each way of writing one value."""
    if kind in _NUMBERS:
        return "".join(filter(str.isalnum, value)).casefold()
    return value if kind == "secret" else " ".join(value.casefold().split())


def hidden_length(kind: str, value: str) -> int:
    """How much `partial` hides, from the start: an address's name, or all but the last quarter, and at most four."""
    if kind == "email" and "@" in value:
        return value.rindex("@")
    places = [index for index, character in enumerate(value) if character.isalnum()]
    shown = 0 if kind == "secret" else min(len(places) // 4, _MOST_SHOWN)
    return places[-shown] if shown else len(value)


class Styles:
    """The style and the allowed values of each kind in one plan. Tokens are made with `key`."""

    def __init__(self, plan: MaskPlan, key: bytes) -> None:
        self._styles = dict(plan.styles)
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
