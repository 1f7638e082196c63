"""Passwords in connection strings: URLs, and the forms of Go's MySQL driver and of Oracle's JDBC driver."""

import re
from collections.abc import Sequence

from bastion.masking.detectors.contract import Span, bounded
from bastion.masking.detectors.secrets.names import looks_generated
from bastion.masking.detectors.secrets.places import REACH, matching, placed, unless_placeholder

# PHP's JSON writes slashes with backslashes.
_SLASHES = re.compile(rb":(?://|\\/\\/)")
_URL = re.compile(rb"(?:(?!:\\?/\\?/)[^\s\"])*+")
_USER = re.compile(rb"(?!:pserver)[^/:'<>\[?#]{0,128}+:")
_TOKEN_AS_USER = re.compile(rb"([\w.~-]{20,}+)(?::(?:x-oauth-basic)?)?@")
_PORT = re.compile(rb"(?:\d{1,5}|port|PORT|\$\{?\w+\}?|\{\w*\}|%[sd]|<\w+>)(?=[/?#,;'<>)\]\\|])")
_HOST = re.compile(rb"@(?:(?:[\w-]+\.)+(?:[a-z]{2,}|\d+)|localhost|[\w.-]+:\d+)(?:[/?,;'\\]|:\d|\Z)")
_QUERY = re.compile(rb"[?&;][A-Za-z_]{3,}=")
_DATABASE = re.compile(rb"\d+[/#][^?;,'/]*@[\w.-]+(?:/|:\d)")


def _url_start(text: bytes, end: int) -> int | None:
    """The index after the last `://` within reach."""
    reach = max(0, end - REACH)
    slashes = _SLASHES.match(text, max(text.rfind(b"://", reach, end), text.rfind(rb":\/\/", reach, end), reach))
    return slashes.end() if slashes and slashes.end() <= end else None


def _url_secret(text: bytes, at: int) -> Span | None:
    """The password or token of the URL that has an `@` at this index. It may hold an unescaped `@` or `/`."""
    start = _url_start(text, at)
    whole = None if start is None else _URL.match(text, start, start + REACH - 8)
    if start is None or whole is None or whole.end() <= at:
        return None
    url = whole[0]
    if (token := _TOKEN_AS_USER.match(url)) and looks_generated(token[1]) and b"." not in token[1][-8:]:
        return start, start + token.end(1)
    if not (user := _USER.match(url)):
        return None
    first = url.find(b"@", user.end())
    is_web = text.endswith((b"http://", b"https://"), 0, start)
    if first < 0 or (_PORT.match(url, user.end()) and (is_web or not _DATABASE.match(url, user.end()))):
        return None
    query = _QUERY.search(url, first)
    host = _HOST.search(url, first, query.start() if query else len(url))
    return start + user.end(), start + (host.start() if host else url.rfind(b"@", 0, query.start() if query else None))


def ends_credentials(text: bytes, at: int) -> bool:
    """Whether the `@` at this index follows a URL's password or token. Nothing after the `@` is read."""
    head = text[max(0, at - REACH // 2) : at + 1]
    secret = _url_secret(head, len(head) - 1)
    return secret is not None and head[secret[1] :] in (b"@", b":@", b":x-oauth-basic@")


def _confirm_urls(text: bytes, hits: Sequence[Span]) -> list[Span]:
    last = {_url_start(text, end - 1): end - 1 for _, end in reversed(hits)}
    spans = filter(None, (_url_secret(text, at) for at in last.values()))
    return [span for found in spans for span in unless_placeholder(text, found)]


def _pending_url(text: bytes) -> int:
    start = _url_start(text, len(text))
    return start if start is not None and _URL.fullmatch(text, start) else len(text)


_LONGEST_DSN = 200
_DSN = re.compile(rb"\w:(?!//)(.+)")
_DSN_BYTES = bytes(byte for byte in range(0x21, 256) if byte != ord('"'))


def _run_start(text: bytes, end: int, longest: int) -> int:
    start = max(0, end - longest)
    return start + len(text[start:end].rstrip(_DSN_BYTES))


def _confirm_dsn(text: bytes, hits: Sequence[Span]) -> list[Span]:
    ats = [text.rfind(b"@", 0, end) for _, end in hits]
    found = filter(None, (_DSN.search(text, _run_start(text, at, _LONGEST_DSN), at) for at in ats))
    return [span for each in found for span in unless_placeholder(text, each.span(1))]


def _pending_dsn(text: bytes) -> int:
    colon = text.find(b":", _run_start(text, len(text), _LONGEST_DSN + 8))
    return len(text) if colon < 0 else colon + 1


_URL_TRIGGERS = (rb":\\?/\\?/[^\s\"]*@",)
# `X@db.example.com` in a URL is no address. A plan that has `email` without `secret` hides the password all the same.
URL_PASSWORD_AS_EMAIL = bounded("email", _URL_TRIGGERS, _confirm_urls, _pending_url, needs_starts=False)
_ORACLE = matching(rb"\\?\"([^\"\\]+)\\?\"@|([^\s\"]+)@")

CONNECTIONS = (
    bounded("secret", _URL_TRIGGERS, _confirm_urls, _pending_url, needs_starts=False),
    bounded("secret", (rb"@(?:tcp[46]?|unix|cloudsql)\(",), _confirm_dsn, _pending_dsn, needs_starts=False),
    placed((rb"jdbc:oracle:\w+:[\w$#]+/",), lambda before: _ORACLE),
)
