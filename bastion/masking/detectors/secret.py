"""Secrets that announce themselves: tokens with a known prefix, and JWTs. `secrets` finds others by their place."""

import re
from collections.abc import Sequence

from bastion.masking.detectors.contract import Span, bounded
from bastion.masking.detectors.private_key import PRIVATE_KEY
from bastion.masking.detectors.secrets.arguments import ARGUMENTS
from bastion.masking.detectors.secrets.connections import CONNECTIONS
from bastion.masking.detectors.secrets.files import FILES
from bastion.masking.detectors.secrets.hashes import DES_HASHES, HASHES
from bastion.masking.detectors.secrets.headers import HEADERS
from bastion.masking.detectors.secrets.kubernetes import KUBERNETES
from bastion.masking.detectors.secrets.options import OPTIONS

_LONGEST_TOKEN = 16384
_LONGEST_PREFIXED = 2100
_TOKENS = (
    ("AKIA ASIA", rb"[A-Z0-9]{16}(?![A-Za-z0-9])"),  # AWS
    ("AIza", rb"[\w-]{35}"),  # Google
    ("ya29. GOCSPX-", rb"[\w.-]{20,2048}"),
    ("ghp_ gho_ ghu_ ghs_ ghr_", rb"\w{30,255}"),  # GitHub
    ("github_pat_", rb"\w{30,255}"),
    ("glpat- gldt- glrt- glptt- glcbt- gloas- glagent-", rb"[\w-]{20,255}(?:\.[\w-]{2,64}){0,2}"),  # GitLab
    ("ATBB ATATT3", rb"[\w-]{24,512}"),  # Bitbucket and Atlassian
    ("xoxb- xoxp- xoxa- xoxr- xoxs- xoxe- xapp-", rb"\d[\w-]{9,255}"),  # Slack
    ("sk_live_ sk_test_ rk_live_ rk_test_ whsec_", rb"[A-Za-z0-9]{16,255}"),  # Stripe
    ("sk-proj- sk-svcacct- sk-admin- sk-ant-", rb"[\w-]{20,512}"),  # OpenAI and Anthropic
    ("sk- hf_ npm_", rb"[A-Za-z0-9]{32,255}"),
    ("pypi-AgE", rb"[\w-]{40,1024}"),
    ("dop_v1_ doo_v1_ dor_v1_", rb"[a-f0-9]{64}"),  # DigitalOcean
    ("hvs. hvb. dckr_pat_", rb"[\w-]{20,512}"),  # Vault, Docker Hub
    ("SG.", rb"[\w-]{22}\.[\w-]{43}"),  # SendGrid
    ("AGE-SECRET-KEY-", rb"1[A-Z0-9]{58}"),
)
_PREFIXES = [prefix.encode() for prefixes, _ in _TOKENS for prefix in prefixes.split()] + [b"eyJ"]
# `\n` in a JSON string and `%3D` in a URL end in a letter, and yet separate words.
_ESCAPE = rb"(?<=\\[nrt])|(?<=\\u00[0-7][0-9A-Fa-f])|(?<=%[0-9][0-9A-Fa-f])"
_ALONE = rb"(?:(?<![A-Za-z0-9])|%b)" % _ESCAPE
# Three parts when signed, five when encrypted. It starts a run, so that a flood of `-eyJ` is read once.
_JWT = rb"(?:(?<![\w-])|%b)eyJ[\w-]{7,}+\.(?:[\w-]*+(?:\.[\w-]*+){2}\.[\w-]++|[\w-]{3,}+\.[\w-]*+)" % _ESCAPE
_TOKEN = re.compile(
    b"|".join(
        rb"%b(?:%b)%b" % (_ALONE, b"|".join(map(re.escape, names.encode().split())), rest) for names, rest in _TOKENS
    )
    + b"|"
    + _JWT
)
_BEGUN = re.compile(_ALONE + b"(?:%b)" % b"|".join(map(re.escape, _PREFIXES)))
_JWT_BEGUN = re.compile(rb"(?:(?<![\w-])|%b)eyJ" % _ESCAPE)
_BEGINNING = frozenset(prefix[:size] for prefix in _PREFIXES for size in range(1, len(prefix)))
_LONGEST_PREFIX = max(map(len, _PREFIXES))
_TOKEN_BYTES = bytes(byte for byte in range(128) if re.match(rb"[\w.-]", bytes([byte])))


def _confirm_tokens(text: bytes, hits: Sequence[Span]) -> list[Span]:
    return [found.span() for start, _ in hits if (found := _TOKEN.match(text, start, start + _LONGEST_TOKEN))]


def _pending_token(text: bytes) -> int:
    if text[-1] not in _TOKEN_BYTES:
        return len(text)
    window = text[-_LONGEST_TOKEN - 1 :]
    run = len(text) - len(window) + len(window.rstrip(_TOKEN_BYTES))
    nearer = len(text) - _LONGEST_PREFIXED
    if begun := list(filter(None, (_JWT_BEGUN.search(text, run), _BEGUN.search(text, max(run, nearer))))):
        return min(found.start() for found in begun)
    starts = range(max(run, len(text) - _LONGEST_PREFIX), len(text))
    return next((start for start in starts if text[start:] in _BEGINNING), len(text))


SECRET = (
    bounded("secret", tuple(re.escape(prefix) + rb"[\w-]{7}" for prefix in _PREFIXES), _confirm_tokens, _pending_token),
    *CONNECTIONS,
    ARGUMENTS,
    FILES,
    HASHES,
    DES_HASHES,
    HEADERS,
    KUBERNETES,
    OPTIONS,
    *PRIVATE_KEY,
)
