"""The credentials of HTTP: `Authorization` in any scheme, cookies, and the signatures of signed URLs."""

import re

from bastion.masking.detectors.contract import Span
from bastion.masking.detectors.secrets.names import looks_generated
from bastion.masking.detectors.secrets.places import Place, matching, placed, unless_placeholder

# What JSON, Go, Python and nginx put between a header's name and its value.
_OPENING = rb"[\s>\[]*+(?:b?\\?[\"'])?"
_SCHEME = re.compile(_OPENING + rb"(?:([A-Za-z][\w-]{1,24}) ++)?+")
_KNOWN_SCHEME = re.compile(rb"(?i)bearer|basic|token|negotiate|ntlm|api-?key|key|bot|oauth|jwt|ssws|splunk|dpop")
_TOKEN = re.compile(rb"(?:[\w.~+/=:|!*@%-]|\\/)++(?![(\[{$])")
_PARAMETER = re.compile(rb"(?i)\b(?:response|\w*signature|sig|\w*token|mac|key|secret)=\\?\"?([^\s\",&\\]++)")
_WORDS = re.compile(
    rb"(?i)(?:(?:your|my|the|an?|access|api|auth|bearer|jwt|token|key|here|credentials?|header)[_.-]?)+"
)
_COOKIE = re.compile(rb" *+([^\s=;\"'\\]++)=(?:\\?\"(?=\w))?([^\s;\"'\\]*+)(?:\\?\"(?=;))?(;?)")
_SESSION = re.compile(rb"(?i)sess|sid|token|auth|[cx]srf|jwt|remember|login|secret|key|pass")
_SETTING = re.compile(rb"[\w.-]{0,7}|[a-z_-]{1,15}|[A-Z][a-z]+(?:/[A-Z]\w+)?")


def _authorization(before: bytes, rest: bytes) -> list[Span]:
    scheme = _SCHEME.match(rest)
    if scheme is None:
        return []
    if scheme[1] and re.match(rb"[\w-]+=[^=\s\"']|[\w-]+=\\?\"\w", rest[scheme.end() :]):
        return [span for found in _PARAMETER.finditer(rest) for span in unless_placeholder(rest, found.span(1))]
    if scheme[1] and looks_generated(scheme[1]) and not scheme[1].isupper():
        return [scheme.span(1)]
    token = _TOKEN.match(rest, scheme.end())
    if token is None or _WORDS.fullmatch(token[0]):
        return []
    is_sure = scheme[1] and _KNOWN_SCHEME.fullmatch(scheme[1])
    return unless_placeholder(rest, token.span()) if is_sure or looks_generated(token[0]) else []


def cookies(before: bytes, rest: bytes) -> list[Span]:
    """The values of cookies, other than short settings such as `lang=pt`. `Set-Cookie` has one, and its attributes."""
    opening = re.match(_OPENING, rest)
    secrets, position = [], opening.end() if opening else 0
    while cookie := _COOKIE.match(rest, position):
        if _SESSION.search(cookie[1]) or not _SETTING.fullmatch(cookie[2]):
            secrets += unless_placeholder(rest, cookie.span(2))
        if not cookie[3] or re.search(rb"(?i)set[-_]cookie", before[-16:]):
            break
        position = cookie.end()
    return secrets


_AUTHORIZATION, _COOKIES = Place(_authorization), Place(cookies)
_BEARER = matching(rb"(?=[\w.~+/-]*\d)[\w.~+/-]{16,}+=*")
_SIGNATURE = matching(rb"[\w%+/=.~-]{16,}")
_IN_JAR = matching(rb"\S+")
_WEBHOOK = matching(rb"[\w.~+/=-]+")
_NAMED = rb"(?:\\?[\"']\]?(?: ?[:=]|,)| ?=|:)"


def _locate(before: bytes) -> Place | None:
    ending = before[-24:].lower()
    if ending.endswith(b"\t"):
        return _IN_JAR
    if ending.endswith(b"/"):
        return _WEBHOOK
    if ending.endswith(b"bearer "):
        return _BEARER
    if ending.endswith((b"sig=", b"signature=", b"token=")):
        return _SIGNATURE
    return _COOKIES if ending.rfind(b"cookie") > ending.rfind(b"authorization") else _AUTHORIZATION


HEADERS = placed(
    (
        rb"(?i:authorization|cookie)" + _NAMED,
        rb"(?:_header|Header set) Authorization ",
        rb"Bearer ",
        rb"(?:[?&;]|u0026)(?i:sig|(?:x-amz-|x-goog-|oauth_)?signature|x-amz-security-token)=",
        # The file that curl and wget keep cookies in.
        rb"\t(?:TRUE|FALSE)\t\d+\t\S+\t",
        rb"hooks\.slack\.com/services/|discord(?:app)?\.com/api/webhooks/",
    ),
    _locate,
)
