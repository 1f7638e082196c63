"""Tells source code and schemas from data. In them a label is a variable's name, and its value is an expression."""

import re

from bastion.masking.labels import labels_of

_TYPE = re.compile(
    rb"(?i)[&*?]?(?:string|str|secretstr|text|n?varchar\d?|n?char|character|citext|(?:tiny|medium|long)text|bytes?|bytea"
    rb"|int(?:eger|\d+)?|(?:big|small|tiny)int|numeric|number|float|bool|boolean|date|datetime|timestamp|localdate"
    rb"|object|array|list|dict|option|optional|any|uuid|jsonb?|enum)"
    rb"(?:[!?;,]?\Z|[(\[<].*[)\]>][!?;,]?\Z|\(\d+\)| (?:[=|]|varying|not null|null|with))"
)
_NAME = rb"[_$@]*+(?:[A-Z]{2,}+|[A-Za-z][a-z]*+)(?:[A-Z][a-z]++|[A-Z]{2,}+|_++[A-Za-z]++|\d\d?+(?![a-z]))*+"
_PATH = rb"[&*!]?%b(?:(?:\??\.|->|::)%b)*+" % (_NAME, _NAME)
_CALL = re.compile(rb"(?=[^(\[]{3}|_\()%b[(\[{](?:.*[()\[\]{}][,;!]?\Z|.*[ \"']|\Z)" % _PATH)
_EXPRESSION = re.compile(
    rb"(?:await|new|lambda|function|async|not|typeof|yield)[ (:]|(?:.* )?[(\[{]\Z|(?:None|null)[),:]"
    rb"|[\w.]++\(\)\Z|[a-z]\w{2,}+\([a-z]++[A-Z_][A-Za-z_]++\)\Z|\w++ (?:in|is) [(\[N]"
    rb"|\w++(?:\.\w++)++\(|\(.*\) ?=>|[(\[{]\*{1,2}[A-Za-z_]++(?:,|\Z)"
    rb"|(?=.*[_.(\[\"'=]|.* None)%b (?:or|and|if|as|[-+*%%?=|&!<>]{1,3}) " % _PATH
)
_REFERENCE = re.compile(_PATH)
_RECEIVER = re.compile(
    rb"[&*!$@]?(?i:self|this|process|os|env|settings|config|conf|cfg|var|local|data|module|args|options|opts|params|req"
    rb"|request|form|body|props|state|user|ctx|secrets)(?:\??\.|->|::)"
)
# People choose these as passwords more often than programmers do as names.
_WEAK_PASSWORDS = (b"secret", b"senha", b"password", b"pass")
# A line that opens a block of a program, or a list of arguments. A diff's sign may be before it.
_OPENS_CODE = re.compile(
    rb"(?:(?:async )?def |class [A-Z_]|for .* in |(?:if|elif|while|with|except) (?:.*[(_.=\[]|not |\w+(?=:))).*:"
    rb"|(?:return|interface|type) .*\{|return \{"
    rb"|(?:.*\b(?:function|func|fn|if|for)\b.*\).*|.*=>) \{|.*\w\(\{?"
)
_INDENTED = re.compile(rb"([-+]?[ \t]*+)(.*)")


def is_in_block(earlier: bytes) -> bool:
    """Whether the line that this text ends in is inside a program's block, where a bare word is no data."""
    depth = None
    for line in reversed(earlier.splitlines()[1:]):
        parts = _INDENTED.fullmatch(line.rstrip())
        assert parts
        if depth is None:
            depth = len(parts[1])
        elif parts[2] and len(parts[1]) < depth:
            return _OPENS_CODE.fullmatch(parts[2]) is not None
    return False


def is_type(value: bytes) -> bool:
    return _TYPE.match(value) is not None


def is_expression(key: bytes, value: bytes, *, in_code: bool) -> bool:
    """`in_code` says that the punctuation around the value is a program's, so that a plain word is a variable."""
    if _CALL.match(value) or _EXPRESSION.match(value) or (key and value.startswith((key + b"[", key + b"."))):
        return True
    if not _REFERENCE.fullmatch(value):
        return False
    last = re.split(rb"\.|->|::", value)[-1]
    if last != value:
        return in_code or _RECEIVER.match(value) is not None or last.lower() in key.lower()
    if not in_code or value.istitle():
        return False
    return value.lower() in key.lower() or b"." in key or (value not in _WEAK_PASSWORDS and _is_variable(value))


def _is_variable(word: bytes) -> bool:
    return b"_" in word or word in (b"value", b"val", b"data", b"raw", b"input") or bool(labels_of(word.decode()))
