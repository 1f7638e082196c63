"""Where a value without quotes ends, and how far its place can be trusted."""

import re
from collections.abc import Iterator

from bastion.masking.layouts.finder import PROMPT
from bastion.masking.layouts.keys import Key
from bastion.masking.layouts.shapes import LISTED, SECRETS, SHAPES, Evidence
from bastion.masking.layouts.source_code import is_expression

_NEXT_KEY = rb"[\"'\\]*+[\w\x80-\xff.-]++[\"'\\]*+"
_APART = rb"\t|   | \| |\xe2\x94\x82| #| //| --\w"
# On a line of its own, a value runs to the line's end.
_END_OF_LINE = re.compile(rb"%b|[,;] (?:[\w\x80-\xff]++ ){0,3}%b: |  %b: |[,;]? *+\Z" % (_APART, _NEXT_KEY, _NEXT_KEY))
_END_OF_PAIR = re.compile(
    rb"%b|[,;]? ++%b(?: ?=|:(?!\d|//))|[,;&](?:[\w .-]++=|\\?\"|%b:)|\\{1,4}[nr\"]|[\"<)\]}]|[,;]? *+\Z"
    % (_APART, _NEXT_KEY, _NEXT_KEY)
)
_BRACKETS = re.compile(rb"\([^()]*+\)")
_IN_JSON = re.compile(rb"(?:[^,\]}\"(\\]++|\([^()]*+\))*+")
_IN_ITEM = re.compile(rb'(?:[^"\\]++|\\"(?![,\]])|\\[^"])*+')
_IN_QUERY = re.compile(rb"[^\x00-\x20&\"\\]*+")
_IN_CONNECTION_STRING = re.compile(
    rb"\{(?:[^}]|\}\})*+\}|(?:[^;\"\\\x00-\x20]++| (?=[^;=\"]*+;)|\\(?!\\{0,3}[\"nr]))*+"
)
_IN_LINE = re.compile(rb"(?:[^\x00-\x20\"\\,;&]++|\\(?!\\{0,3}[\"nr])|[,;&](?![A-Za-z][\w.-]*+=|\"))*+")
_ASSIGNED = re.compile(rb"(?:[^\x00-\x20;]++|;(?![A-Za-z][\w .-]*+=))*+")
# After a prompt, whatever follows the word would be run, and so must stay in the recording.
_IN_COMMAND = re.compile(rb"(?:\\.|[^ \t;&|<>`$]|\$(?!\())*+")
_STARTS_CONNECTION_STRING = re.compile(rb"[^;]*+;[A-Za-z][\w ]*+=")
_DECLARED = re.compile(rb"\b(?:const|let|var|val|final|String|string|auto) \Z")
_CALL_WITH_TEXT = re.compile(rb"[\w.]++[(\[][\"']")
# A variable in quotes of its own, as in a Compose file or after `docker run -e`.
_OPENS_ITEM = re.compile(rb"(?:\A\s*+|- |-e |--env |[\[,] ?)([\"'])\Z")
# Google shows an application's password in four groups, and people paste it so.
_IN_GROUPS = re.compile(rb"[a-z]{4}(?: [a-z]{4}){3}\Z")
# Go prints a struct as `{ID:1 Password:x}`.
_IN_STRUCT = re.compile(rb"\{(?:[A-Z]\w*+:[^ {}][^{}]* )?\Z")
_CLOSERS = dict(zip(b")]}>", b"([{<", strict=True))
_HOST_OR_PATH = re.compile(rb"[^\s]*[@:/]")


def candidates(key: Key, shape: str, rest: bytes, *, padded: bool) -> Iterator[tuple[int, Evidence]]:
    """Each length that the value may have, with what it must then show.

    `rest` is the line from the value's start. `padded` says that a space follows the sign.
    """
    if not padded and PROMPT.match(key.before) and not (key.before.count(b"'") % 2 or key.before.count(b'"') % 2):
        rest = _matched(_IN_COMMAND, rest)
    alone = key.starts_line and padded and not (key.quote and key.sign == b":" and rest.rstrip().endswith(b","))
    tight_colon = key.sign == b":" and not padded and not key.quote
    if tight_colon and shape != LISTED and (_HOST_OR_PATH.match(rest) or key.before[-1:] not in b" \t{[,"):
        return
    whole = _password(key, rest) if shape in SECRETS and not alone else _to_end(key, rest, alone=alone)
    if shape == LISTED or (key.is_setting and not _CALL_WITH_TEXT.match(whole)):
        trusted = Evidence.POSSIBLE
    else:
        in_code = _is_in_code(key, rest[len(whole) :], padded)
        if is_expression(key.name, whole, in_code=in_code) or (padded and _is_statement(key, rest)):
            # A program prints a date as a call.
            if shape == "date" and (date := SHAPES[shape].extent.match(rest)):
                yield date.end(), Evidence.LIKELY
            return
        is_doubtful = (
            key.in_prose
            or (in_code and shape not in SECRETS and not (alone and whole == rest))
            or (key.sign == b":" and not alone and not (tight_colon and _IN_STRUCT.search(key.before)))
        )
        trusted = Evidence.LIKELY if is_doubtful and not key.quote else Evidence.POSSIBLE
    if alone or shape in SECRETS:
        yield len(whole), trusted
    if shape not in SECRETS and (extent := SHAPES[shape].extent.match(whole)):
        yield _without_full_stop(key, extent[0]), Evidence.LIKELY if alone else trusted


def _without_full_stop(key: Key, value: bytes) -> int:
    return len(value.removesuffix(b".")) if key.in_prose else len(value)


def _to_end(key: Key, rest: bytes, *, alone: bool) -> bytes:
    if key.quote and key.sign == b":" and not alone:
        return _matched(_IN_JSON, rest).rstrip()
    if key.before.endswith((b"?", b"&")):
        return _matched(_IN_QUERY, rest)
    # Brackets that the value opens itself do not end it.
    level = rest if alone else _BRACKETS.sub(lambda found: b"_" * len(found[0]), rest)
    end = (_END_OF_LINE if alone else _END_OF_PAIR).search(level)
    assert end
    value = rest[: end.start()]
    return value.partition(b"'")[0] if not alone and key.before.count(b"'") % 2 else value


def _password(key: Key, rest: bytes) -> bytes:
    """A password may contain anything, so only what its surroundings need is left out."""
    before = key.before
    if key.quote and key.sign == b":":
        return _matched(_IN_JSON, rest).rstrip()
    if before.endswith((b"?", b"&", b"&amp;")):
        return _matched(_IN_QUERY, rest)
    if _IN_GROUPS.match(rest):
        return rest
    if key.name.isupper() and (quote := _OPENS_ITEM.search(before[-8:])) and not _STARTS_CONNECTION_STRING.match(rest):
        return _matched(_IN_ITEM, rest) if quote[1] == b'"' else rest.partition(quote[1])[0]
    if before.rstrip().endswith(b";") or _STARTS_CONNECTION_STRING.match(rest):
        value = _matched(_IN_CONNECTION_STRING, rest)
    elif key.starts_line and not before.isspace():
        return _matched(_ASSIGNED, rest)
    else:
        value = _matched(_IN_LINE, rest)
    if before.count(b"'") % 2 and b"'" in value:
        return value[: value.rindex(b"'")]
    value = value.rstrip(b",;")
    while value and (opener := _CLOSERS.get(value[-1])) and _is_open(before, opener, value[-1]):
        before, value = before + value[-1:], value[:-1].rstrip(b",;")
    return value


def _is_open(before: bytes, opener: int, closer: int) -> bool:
    return before.count(opener) > before.count(closer)


def _is_statement(key: Key, rest: bytes) -> bool:
    is_assigned = key.sign == b"=" and (rest.endswith(b";") or _DECLARED.search(key.before))
    return bool(is_assigned) or is_expression(b"", rest, in_code=False)


def _is_in_code(key: Key, after: bytes, padded: bool) -> bool:
    if key.name.startswith((b"self.", b"this.")) or key.before.endswith((b"$", b"@", b"->")) or key.quote:
        return True
    if key.sign == b"=" and ((key.spaced and key.before) or key.before.endswith((b", ", b"("))):
        return True
    if key.before.endswith((b"--set ", b"--set-string ", b",")) and key.sign == b"=" and b"--set" in key.before:
        return False
    return after.startswith((b",", b")")) or (padded and after.startswith((b";", b" }")))


def _matched(pattern: re.Pattern[bytes], text: bytes) -> bytes:
    found = pattern.match(text)
    assert found
    return found[0]
