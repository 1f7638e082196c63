"""Tells a password from what else stands under its label: a path, a sentence, a count or a name."""

import re

from bastion.masking.labels.placeholders import is_placeholder
from bastion.masking.layouts.source_code import is_type

_PATH = rb"(?:(?:~|\.\.?|[A-Z]:|file:/*)?(?:/|\\\\?)\.?[A-Z]?[a-z][a-z\d_.-]*+(?:[/\\][\w./\\ -]*+)?|/|\w+://[^@]*+)"
_FILE = rb"[\w./-]+\.(?:pem|key|crt|json|ya?ml|txt|p12|pfx|jks|env|conf|py|js)"
_NO_PASSWORD = re.compile(
    rb"%b|%b|-?\d{1,3}(?:\.\d+)?|..?|read|write|always|on_create|[-=]+>?|\[\]|\{\}|\(\)" % (_PATH, _FILE)
)
# Words that a sentence about a password has, and a passphrase seldom does.
_SENTENCE = re.compile(
    rb"(?i)(?:\A| )(?:too|enter|invalid|incorr\w+|required|failed|updated|unchanged|expired|files|not|digite"
    rb"|inv\xc3\xa1lida)(?: |[.:]?\Z)|: ?\Z"
)
_SMALL_WORDS = re.compile(
    rb"(?i)\A(?=\S+ \S+ )(?:.* )?(?:the|to|of|for|is|an?|or|if|be|must|your|para|n\xc3\xa3o|sua|su|tu) "
)
# Words and short numbers, as the names of files, settings and resources are made.
_WORDS = re.compile(rb"(?:(?:[A-Z]?[a-z]++|[A-Z]++(?![a-z]))\d{0,4}+(?![a-z])|\d{1,6}+(?![A-Za-z\d])|[-_./:= ]++)++")
_PLAIN = re.compile(rb"(?:[A-Z]?[a-z\x80-\xff]++|[A-Z]++|[-_./:,;()' ]++)++")
_CHANGE = re.compile(rb"\d[A-Za-z]|[A-Za-z]\d|[a-z][A-Z]")
_TOKEN_LENGTH, _RANDOM_LENGTH = 6, 12


def _could_be_passphrase(value: bytes) -> bool:
    if is_placeholder(value) or is_type(value) or _NO_PASSWORD.fullmatch(value):
        return False
    return b" " not in value or _SENTENCE.search(value) is None


def could_be_password(value: bytes) -> bool:
    return _could_be_passphrase(value) and (b" " not in value or _SMALL_WORDS.search(value) is None)


def could_be_variable(value: bytes) -> bool:
    """A passphrase may be a sentence, but a message starts with a capital."""
    could_be = could_be_password if value[:1].isupper() else _could_be_passphrase
    return could_be(value) or (value.isdigit() and len(value) == 3)


def is_like_password(value: bytes) -> bool:
    """It has something that an ordinary word lacks."""
    return b" " not in value and _PLAIN.fullmatch(value) is None and could_be_password(value)


def is_like_token(value: bytes) -> bool:
    return len(value) >= _TOKEN_LENGTH and is_like_password(value)


def is_random(value: bytes) -> bool:
    """Whether a program made it, as it does keys and tokens."""
    return (
        len(value) >= _RANDOM_LENGTH
        and len(_CHANGE.findall(value)) > 1
        and not value.endswith((b"PublicKey", b"PrivateKey"))
        and _WORDS.fullmatch(value) is None
        and is_like_password(value)
    )
