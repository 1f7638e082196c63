"""Passwords that a command or a statement takes by position, or that are piped into one."""

import re
from collections.abc import Callable
from itertools import islice

from bastion.masking.detectors.contract import Span
from bastion.masking.detectors.secrets.names import looks_generated, strength_of
from bastion.masking.detectors.secrets.places import Place, last_line, matching, placed, unless_placeholder
from bastion.masking.detectors.secrets.shell import Word, first_word, open_quote, words
from bastion.masking.labels import Strength

_MOST_WORDS = 8


def _among(choose: Callable[[list[Word]], list[Span]]) -> Place:
    return Place(lambda before, rest: choose(list(islice(words(before, rest), _MOST_WORDS))))


def _operands(given: list[Word]) -> list[Word]:
    return [word for word in given if not word.is_option]


def _nth(index: int) -> Place:
    return _among(lambda given: [span for word in _operands(given)[index : index + 1] for span in word.secret()])


def _batch(given: list[Word]) -> list[Span]:
    """With `-b`, the password follows the user and, unless there is an `-n`, the file."""
    flags = b"".join(word.text for word in given if re.fullmatch(rb"-[A-Za-z]{1,5}", word.text))
    operands = [word for word in given if not re.fullmatch(rb"-[A-Za-z]{1,5}", word.text)]
    index = 2 - (b"n" in flags) + (b"C" in flags)
    return operands[index].secret() if b"b" in flags and len(operands) > index else []


def _after_salt(given: list[Word]) -> list[Span]:
    operands = _operands(given)[any(word.text == b"-salt" for word in given) :]
    return operands[0].secret() if operands and all(word.text != b"-in" for word in given) else []


def _setting(given: list[Word]) -> list[Span]:
    match _operands(given):
        case [name, value, *_] if strength := strength_of(name.text.rpartition(b":")[2]):
            return value.secret() if strength == Strength.SURE or looks_generated(value.text) else []
    return []


def _token(given: list[Word]) -> list[Span]:
    first = _operands(given)[:1]
    return [
        span for word in first if re.fullmatch(rb"[^=]*[\dA-Z._-][^=]*=*|root", word.text) for span in word.secret()
    ]


def _auth(given: list[Word]) -> list[Span]:
    """Redis takes a password, or a user and a password. Mail servers list their mechanisms after the same word."""
    if len(given) not in (1, 2) or re.fullmatch(rb"[A-Z-]+\d?|failed:?|error:?|required|ok|=", given[-1].text):
        return []
    return given[-1].secret()


def _oracle(given: list[Word]) -> list[Span]:
    for word in given:
        if login := re.fullmatch(rb"(?:userid=)?[\w$#]+/(?:\\?\"(.+?)\\?\"(?:@.*)?|(.+)@[^@]*|(.+))", word.text):
            return word.secret(*login.span(login.lastindex or 0))
    return []


_READS_PASSWORD = (
    rb"(?:sudo +(?:-\w+ +)*?)?(?:(?:/\w+)*/)?(?:(chpasswd)|sudo +(?:-[ugp] *\S* +|-\S+ +)*?(?:-[A-Za-z]*S|--stdin)"
    rb"|passwd\b|smbpasswd|kinit|cryptsetup|su\b|[^|;]{0,200}--(?:password-stdin|passphrase-fd|with-token|stdinpass))"
)
_PIPE = re.compile(rb"\\?[\"']* *\| *" + _READS_PASSWORD)
_ECHOED_SO_FAR = re.compile(rb" *(?:-[neE]+ +)*(?:[\"'\\].*|[^ |]* *(?:\|.*)?|%s\S* .*)")


def _piped(before: bytes, rest: bytes) -> list[Span]:
    if b"|" not in rest:
        return []
    given = _operands(list(islice(words(before, rest), 3)))
    word = next((word for word in given if not word.text.startswith(b"%s")), None)
    pipe = word and _PIPE.match(rest, word.start + len(word.text))
    if not word or not pipe or not _ECHOED_SO_FAR.fullmatch(rest[: pipe.end()]):
        return []
    return word.secret_after(b":") if pipe[1] else word.secret()


def _here_string(before: bytes, rest: bytes) -> list[Span]:
    command = re.split(rb"[;|&<\r\n]", before[-200:-3])[-1]
    reader = re.search(rb"(?<![\w/-])" + _READS_PASSWORD, command)
    if not reader or not (word := first_word(before, rest)):
        return []
    return word.secret_after(b":") if reader[1] else word.secret()


def _after_pass(before: bytes, rest: bytes) -> list[Span]:
    word = None if rest[:1].isspace() else first_word(before, rest)
    return word.secret() if word else []


_SQL_STRING = re.compile(
    rb"""\s*+[NE]?(?:('"'"'|'\\''|\\'|\\"|''(?=\w)|\$\$)(.+?)\1|(')((?:''|\\'(?=.*')|[^'])++)'|(")([^"]++)")(?!\w)"""
)
_BARE_PASSWORD = re.compile(rb"(?i)(?!password\b|values\b|random\b)[^\s;'\"\\]+")
_STATEMENT = re.compile(rb"(?i)\b(?:create|alter|grant|set|change|with|encrypted|login|options)\b|PASSWORD(?-i:(?<=D))")


def _sql_string(before: bytes, rest: bytes, start: int = 0) -> list[Span]:
    account = re.match(rb"(?i)for \S+ ?=", rest)
    if not (found := _SQL_STRING.match(rest, account.end() if account else start)):
        return []
    group = found.lastindex or 0
    # The quote may end a string that has the word in it, as in `input('New password ')`.
    if found[group - 1] == open_quote(before) and (found[group][:1] in b" ),;" or not _STATEMENT.search(before[-160:])):
        return []
    return unless_placeholder(rest, found.span(group))


def _identified(before: bytes, rest: bytes) -> list[Span]:
    if not (method := re.match(rb"(?i)(?:(?:with|via) \S+ )?(?:by|as|using) ", rest)):
        return []
    if re.search(rb"\b(?:is|are|was|were|be|been|uniquely) identified \Z", before):
        return []
    # Oracle's passwords need no quotes.
    is_statement = re.search(rb"(?i)\b(?:(?:create|alter) (?:user|role)|grant .* to|connect to) \S+\s+\w+ \Z", before)
    bare = is_statement and _BARE_PASSWORD.match(rest, method.end())
    return _sql_string(before, rest, method.end()) or (unless_placeholder(rest, bare.span()) if bare else [])


_SQL_PASSWORD = Place(_sql_string, re.compile(rb"(?i)\s*(?:[NE]?(?:['\"\\$].*)?|fo?|for(?: \S* ?(?:=.*)?)?)"))
# The text that ends where each place begins. It is a trigger too.
_FORMS = (
    (rb"(?:echo|printf) ", Place(_piped, _ECHOED_SO_FAR)),
    (rb"(?:htpasswd|mosquitto_passwd) ", _among(_batch)),
    (rb"(?:rabbitmqctl (?:add_user|change_password|authenticate_user)|wpa_passphrase|net user) ", _nth(1)),
    (rb"ConvertTo-SecureString ", _nth(0)),
    (rb"openssl passwd -(?:[156]|apr1) ", _among(_after_salt)),
    (rb"mc (?:alias set|config host add) ", _nth(3)),
    (rb"(?:vault|bao) (?:login|unseal|operator unseal) ", _among(_token)),
    (rb"(?:configure set|config set|CONFIG SET|git config|setx|setenv|user-secrets set) ", _among(_setting)),
    (rb"(?:sqlplus|sqlldr|expdp|impdp|rman|dgmgrl|SQL> conn|SQL> connect) ", _among(_oracle)),
    (rb"[^<]<<<", Place(_here_string)),
    (rb"pass:", Place(_after_pass)),
    (rb"\.auth\(", matching(rb"[\"'][\w.@-]+[\"'], ?(?:\"([^\"]+)\"|'([^']+)')\)")),
    (rb"(?:AUTH|auth)\"? ", _among(_auth)),
    (rb"(?i:password[ (])", _SQL_PASSWORD),
    (rb"(?i:identified )", Place(_identified)),
)
_ENDING = re.compile(rb"(?:(?<!\w)|(?=\W|.<)|(?<=\\n))(?:%b)\Z" % b"|".join(b"(%b)" % form for form, _ in _FORMS))
_LONGEST_FORM = 40
_BEFORE_AUTH = re.compile(rb"(?:^AUTH|(?:\d\]?(?:\(TX\))?> |-cli (?:.* )?|\] \")(?i:auth)\"?) \Z")
_BEFORE_PASS = re.compile(rb"-pass(?:in|out|word)?[ =][\"']?pass:\Z")
_TAKES_NEW_PASSWORD = re.compile(rb"\b(?:mysqladmin|mariadb-admin|nmcli) .*password \Z")


def _locate(before: bytes) -> Place | None:
    line = last_line(before)
    found = _ENDING.search(line, max(0, len(line) - _LONGEST_FORM))
    if found is None:
        return None
    place = _FORMS[(found.lastindex or 0) - 1][1]
    if place is _SQL_PASSWORD and _TAKES_NEW_PASSWORD.search(line):
        return _nth(0)
    needed = {b"auth": _BEFORE_AUTH, b"pass:": _BEFORE_PASS}.get(found[0].lower().rstrip(b'" '))
    return None if needed and not needed.search(line) else place


ARGUMENTS = placed(tuple(form for form, _ in _FORMS), _locate)
