"""Hashes of passwords, wherever they stand: those of crypt(3), htpasswd, LDAP, databases and web frameworks."""

import re
from collections.abc import Sequence

from bastion.masking.detectors.contract import Span, bounded

_LONGEST = 400
_BODY = rb"[\w$./+=:,-]"
# Commas and colons set a hash's parameters apart, and after the last `$` they set the hash apart from other fields.
_SALTED = rb"(?:[\w./+=:,-]{0,96}\$){0,4}[A-Za-z0-9./+_-]{20,}+={0,2}"
_HASHES = (
    ("$1$ $2a$ $2b$ $2x$ $2y$ $5$ $6$ $7$ $y$ $gy$ $apr1$ $sha1$ $P$ $H$ $S$", _SALTED),
    ("$argon2i$ $argon2d$ $argon2id$ $scrypt$ $pbkdf2$ $pbkdf2-sha256$ $pbkdf2-sha512$ $bcrypt-sha256$", _SALTED),
    ("pbkdf2_sha256$ pbkdf2_sha1$ argon2$argon2 bcrypt_sha256$ bcrypt$ scrypt$ pbkdf2:sha scrypt:", _SALTED),
    ("SCRAM-SHA-256$ SCRAM-SHA-1$", rb"\d+:[\w+/=]+\$[\w+/=]+:[\w+/=]+"),
    ("{SHA} {SSHA} {SSHA256} {SSHA512} {MD5} {SMD5}", rb"[A-Za-z0-9+/]{20,}+={0,2}"),
    ("md5", rb"[0-9a-f]{32}(?!\w)"),  # PostgreSQL
    ("*", rb"[0-9A-F]{40}(?!\w)"),  # MySQL
)
_PREFIXES = [prefix.encode() for prefixes, _ in _HASHES for prefix in prefixes.split()]
# Django puts a prefix of its own before bcrypt's and Argon2's, and the hash begins with that.
_START = rb"(?:(?=[${*])(?<!\$)(?<!argon2)|(?<![A-Za-z0-9])(?=\w))"
_STARTS = re.compile(_START)
_HASH = re.compile(
    b"|".join(rb"(?:%b)%b" % (b"|".join(map(re.escape, names.encode().split())), rest) for names, rest in _HASHES)
)
_BEGUN = re.compile(rb"(?:%b)%b*+\Z" % (b"|".join(map(re.escape, _PREFIXES)).replace(rb"\*", rb"\*(?=\w)"), _BODY))
_BEGINNING = frozenset(prefix[:size] for prefix in _PREFIXES for size in range(1, len(prefix) + 1))
_LONGEST_PREFIX = max(map(len, _PREFIXES))
_BYTES = bytes(byte for byte in range(128) if re.match(_BODY + rb"|[{}*]", bytes([byte])))


def _confirm(text: bytes, hits: Sequence[Span]) -> list[Span]:
    starts = (start for start, _ in hits if _STARTS.match(text, start))
    return [found.span() for start in starts if (found := _HASH.match(text, start, start + _LONGEST))]


def _pending(text: bytes) -> int:
    if text[-1] not in _BYTES:
        return len(text)
    window = text[-_LONGEST:]
    run = len(text) - len(window) + len(window.rstrip(_BYTES))
    begun = _BEGUN.search(text, run)
    starts = range(max(run, len(text) - _LONGEST_PREFIX), len(text))
    beginning = next(
        (start for start in starts if text[start:] in _BEGINNING and _STARTS.match(text, start)), len(text)
    )
    return min(begun.start(), beginning) if begun else beginning


HASHES = bounded(
    "secret",
    tuple(rb"\*[0-9A-F]{8}" if prefix == b"*" else re.escape(prefix) for prefix in _PREFIXES),
    _confirm,
    _pending,
)


# DES has no prefix, so it is known by its place in a line of shadow(5).
_DES = re.compile(rb":([./0-9A-Za-z]{13}):\d{4,5}:\d*:")
_DES_SO_FAR = re.compile(rb"[a-z][\w-]{0,31}+:([./0-9A-Za-z]{1,13}+(?::[\d:]{0,12}+)?)")


def _confirm_des(text: bytes, hits: Sequence[Span]) -> list[Span]:
    found = (_DES.search(text, max(0, end - 32), end) for _, end in hits)
    return [each.span(1) for each in found if each]


def _pending_des(text: bytes) -> int:
    reach = max(0, len(text) - 64)
    line = max(text.rfind(b"\n", reach), text.rfind(b"\r", reach)) + 1
    return found.start(1) if line and (found := _DES_SO_FAR.fullmatch(text, line)) else len(text)


_SHADOW = rb"[\r\n][a-z][\w-]{0,31}:[./0-9A-Za-z]{13}:\d{4,5}:\d{0,4}:"
DES_HASHES = bounded("secret", (_SHADOW,), _confirm_des, _pending_des, needs_starts=False)
