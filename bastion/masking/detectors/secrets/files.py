"""Credential files whose passwords follow no `=` or `:` with a telling name before it."""

import re
from base64 import b64decode

from bastion.masking.detectors.contract import Span
from bastion.masking.detectors.secrets.names import STEM, looks_generated, strength_of
from bastion.masking.detectors.secrets.places import Place, last_line, matching, placed, unless_placeholder
from bastion.masking.detectors.secrets.shell import open_quote
from bastion.masking.labels import Strength

_DATABASE_AND_USER = rb":[A-Za-z_*][\w.*-]*:[A-Za-z_*][\w.@*-]*:"
# Redis's keys and the output of `grep -n` have colons and numbers too, so an unusual port needs a plain host.
_PGPASS = re.compile(
    rb"(?:^|[\s\"':])(?:[\w./*-]+:(?:\*|\d?[56]4\d\d)"
    rb"|(?:localhost|\*|[\d.]{7,}|[\w-]+(?:\.[\w-]+)+\.[a-z]{3,}|[\w.-]+\.(?:com|net|io|br|internal|local)"
    rb"|[\w-]*(?:db|pg|postgres|sql|bouncer|replica|primary|banco)[\w-]*):\d{4,5}"
    rb"|(?:^|(?<=[\r\n]))[\w-]+:(?:[1-6]?[56][45]\d\d|\d{4,5}(?=:[\w*-]+:postgres:|:postgres:|:\*:)))%b\Z"
    % _DATABASE_AND_USER
)
_IPV6 = re.compile(rb"(?:[0-9a-f]{1,4}:){4}\Z")


def _rest_of_pgpass(before: bytes, rest: bytes) -> list[Span]:
    quote = open_quote(before)
    password = (rest.rpartition(quote)[0] if quote and quote in rest else rest).rstrip()
    return [] if rest[:1].isspace() else unless_placeholder(rest, (0, len(password)))


def _docker_auth(before: bytes, rest: bytes) -> list[Span]:
    found = re.match(rb" ?(?:\\?\")?((?:[A-Za-z0-9+/]{4})++(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)", rest)
    return [found.span(1)] if found and re.match(rb"[ -~]+:[^\0-\x1f]", b64decode(found[1])) else []


_VALUE = re.compile(rb"[ \t]*+(?:\"((?:\\.|[^\"\\])++)\"|'([^']++)'|(\S+?));?(?:[ \t]++(?:#.*)?)?\Z")
_NETRC_VALUE = re.compile(rb"[ \t]*+(?:\"((?:\\.|[^\"\\])++)\"|(\S++))")
_NETRC = re.compile(
    rb"(?:\bmachine\s+\S+|\bdefault|(?:^|[\r\n])[ \t]*(?:login|user|username|from)[ \t]+\S+)"
    rb"(?:\s+(?:login|account|port)\s+\S+)*\s+password[ \t]\Z"
)
_PREFIX = rb"(?:ENV|SetEnv|set|env|fastcgi_param|uwsgi_param|option|Environment)[ \t]+\$?"
_KEY = re.compile(rb"[ \t]*+(?:# ?(?=[a-z]+(?:pass|pw|auth)\b))?(%b)?(?!-)([\w.\x80-\xff-]++)[ \t]\Z" % _PREFIX)
# Declarations have a type, and lists of files and functions have a name, where a setting has its value.
_CODE = re.compile(
    rb"(?i)[*&\[\]]*(?:string|str|text|bytea?|bool(?:ean)?|u?int\d*|integer|n?(?:var)?char2?|blob|error|any)\b.*"
    rb"|[\w.*\[\]]+,|[*&\[\]]+[a-z_.]+|[\w.]*\(.*|[-=:+|&<>!{(\[]{1,3}|(?:~|\.\.?|/[a-z]+)/[\w./-]*|[a-z_]+\.[a-z_.]+"
    rb"|=.*|\d{1,3}"
)
_PLAIN_WORD = re.compile(rb"[(\"']?[A-Za-z\x80-\xff_/-]+[.,:;!?)\"']*|[\d.,:/-]+")


def _spaced_value(before: bytes, rest: bytes) -> list[Span]:
    key, found = _KEY.match(last_line(before)), _VALUE.match(rest)
    if key is None or found is None:
        return []
    group, name = found.lastindex or 0, key[2]
    value, is_bare = found[group], found[3] is not None
    if is_bare and _CODE.fullmatch(value):
        return []
    if strength_of(name) != Strength.SURE:
        return [found.span(group)] if looks_generated(value) and name.islower() else []
    # A line of prose may begin with `password`, and none begins with `requirepass` or `auth_pass`.
    is_setting = key[1] or re.fullmatch(rb"[a-z]+(?:pass|pw|auth)|[a-z_-]+[_-][a-z]+|[A-Z]+_[A-Z_]+", name)
    if is_bare and not is_setting and _PLAIN_WORD.fullmatch(value):
        return []
    return unless_placeholder(rest, found.span(group))


_WORD = matching(_NETRC_VALUE.pattern)
_SPACED = Place(_spaced_value)
# Each pattern is a trigger, and is also matched in Python to tell which one has hit.
_FORMS = (
    # PgBouncer's list of users.
    (rb"[\r\n]\"[\w.@-]+\" +\"", matching(rb"((?:[^\"]|\"\")+)\"(?: +\"\")? *\Z")),
    (rb"(?:\"auth\\?\":|_auth ?=)", Place(_docker_auth)),
    (rb"client-key-data\"?:", matching(rb" \"?([A-Za-z0-9+/=]{16,})")),
    # WireGuard.
    (rb"(?i:pre-?shared ?key|private ?key) ?[=:]", matching(rb" ?([A-Za-z0-9+/]{43}=)")),
    # Redis's Sentinel and access lists, and HAProxy.
    (rb"sentinel auth-pass \S+ |insecure-password ", _WORD),
    (rb"(?:[\r\n]user|SETUSER|setuser) ", matching(rb"\S+ (?:[\w~&+@*:-]+ )*>(\S+)")),
    (rb"stats auth +[^\s:]+:", _WORD),
)
_ENDINGS = [(re.compile(rb"(?:%b)\Z" % pattern), place) for pattern, place in _FORMS]
_IN_PGPASS = Place(_rest_of_pgpass)


def _locate(before: bytes) -> Place | None:
    line = last_line(before)
    if before.endswith(b":") and _PGPASS.search(line):
        return None if _IPV6.search(line) else _IN_PGPASS
    if before[:-1].endswith(b"password") and (netrc := _NETRC.search(before[-200:])):
        # In prose, `default password` has no login between its words.
        return (
            _WORD
            if re.search(rb"login|user|from|[\r\n]|machine\s+\S+\.", netrc[0]) or line.startswith(b"machine")
            else None
        )
    if (key := _KEY.match(line)) and strength_of(key[2]):
        return _SPACED
    start = max(0, len(before) - len(line) - 1)
    return next((place for ending, place in _ENDINGS if ending.search(before, start)), None)


FILES = placed(
    (
        *(pattern for pattern, _ in _FORMS),
        rb":(?:\d{4,5}|\*)" + _DATABASE_AND_USER,
        rb"%b[\w\x80-\xff-]*[ \t]" % STEM,
    ),
    _locate,
)
