"""Passwords that are given to a program's option: `mysql -pX`, `curl -u a:X`, `--password X`."""

import re
from collections.abc import Callable
from functools import cache, partial

from bastion.masking.detectors.contract import Span
from bastion.masking.detectors.secrets.headers import cookies
from bastion.masking.detectors.secrets.names import STEM, looks_generated, strength_of
from bastion.masking.detectors.secrets.places import Place, last_line, placed
from bastion.masking.detectors.secrets.shell import Word, first_word
from bastion.masking.labels import Strength

# Published ports, and the tests of `find`, follow the names of databases too.
_NO_PASSWORD = re.compile(rb"(?:[\d.]+:)?\d+:\d+(?:/\w+)?|rint[0f]?|rune|erm|ath")
_PATH = re.compile(rb"(?:~|\.\.?|/[a-z]+)/[\w./-]*|[\w./-]+\.(?:pem|key|crt|json|txt|ya?ml|env)|(?:file|env|fd):.*")
# Help texts and manuals put these after an option.
_METAVARIABLE = re.compile(
    rb"[\[<{].*[\]>}][,.]?|[A-Z_]*(?:PASS|PASSWORD|PASSWD|PWD|SECRET|TOKEN|KEY|PHRASE)[,.]?|TEXT|STRING|VALUE|ARG"
    rb"|(?:string|strings|value|arg|option|options|flag|argument|parameter|switch|is|was|and|or|to|in|on|for|if|the|as"
    rb"|with|via|can|may|must|will|not|requires|instead|when|e|o|y|ou|para)[,.:]?|[=,/|]"
)


def _given(take: Callable[[Word], list[Span]], *, attached: bool = False) -> Place:
    def read(before: bytes, rest: bytes) -> list[Span]:
        # Two spaces set an option's description apart from it.
        if rest.startswith(b" " if attached or before.endswith(b" ") else b"  ") and not before.endswith(b"\n"):
            return []
        if attached and re.match(rb"\\?[\"'], ?\\?[\"']", rest):
            return []
        word = first_word(before, rest)
        if word is None or (word.is_option and not attached):
            return []
        is_usage = word.text in (b"password", b"passphrase") and last_line(before).lstrip().startswith((b"-", b"["))
        if is_usage or (
            not word.is_quoted and (_NO_PASSWORD.fullmatch(word.text) or _METAVARIABLE.fullmatch(word.text))
        ):
            return []
        return take(word)

    return Place(read)


def _password(word: Word) -> list[Span]:
    if word.is_quoted and re.fullmatch(rb"--[a-z][a-z-]+(?:=.*)?", word.text):
        return []
    if word.text.startswith(b"pass:"):
        return word.secret_after(b":")
    return [] if _PATH.fullmatch(word.text) or word.text == b"stdin" else word.secret()


_ATTACHED = _given(Word.secret, attached=True)
_PASSWORD = _given(_password)
_TOKEN = _given(lambda word: word.secret() if looks_generated(word.text) else [])
_UNLESS_NAME = _given(lambda word: [] if re.fullmatch(rb"[a-z_-]+|\w+=.*|\w+://.*", word.text) else word.secret())
_AFTER_COLON = _given(partial(Word.secret_after, separator=b":"))
_AFTER_PERCENT = _given(partial(Word.secret_after, separator=b"%"))
_AFTER_COMMA = _given(partial(Word.secret_after, separator=b","))
_COOKIES = Place(cookies)

_MYSQL = rb"mysql(?!d\b|d_)\w*|mariadb(?:-\w+)?|mariabackup|xtrabackup|innobackupex"
_LOGIN = rb"(?:docker|podman|buildah|skopeo|nerdctl|oras|crane|registry|az|acr|oc|cf|fly|argocd)(?: -\S+ \S+)? login"
# The programs, their options, and what those take.
_PROGRAMS = (
    (_MYSQL + rb"|7z[ar]?|rar|unrar", "-p", _ATTACHED),
    (rb"sshpass(?= (?:-[ve] |-P ?\S+ )*-p\Z)", "-p", _PASSWORD),
    (_LOGIN + rb"|mongo(?:sh|dump|restore|export|import|stat|top|files)?", "-p", _PASSWORD),
    (rb"cqlsh|cypher-shell|mycli|mydumper|myloader|couchbase-cli|rabbitmqadmin|beeline|xfreerdp", "-p", _PASSWORD),
    (rb"useradd|usermod|rdesktop|influx|pt-[a-z-]+|security add-\w+-password|jmxterm", "-p", _PASSWORD),
    (rb"(?:redis|valkey|keydb)-(?:cli|benchmark)", "-a", _PASSWORD),
    (rb"sqlcmd|bcp|osql|isql|tsql|mssql-cli|ipmitool|mosquitto_[ps]ub|zip|unzip", "-P", _PASSWORD),
    (rb"ldap(?:search|add|modify|delete|passwd|whoami|compare|modrdn)|dsconf", "-w", _PASSWORD),
    (rb"ldappasswd", "-s -a", _PASSWORD),
    (rb"slappasswd", "-s", _PASSWORD),
    (rb"ssh-keygen", "-N -P", _PASSWORD),
    (rb"snmp(?:walk|get|set|bulkwalk)", "-A -X -c", _PASSWORD),
    (rb"openssl (?:enc|aes\S*|des\S*)", "-k -K", _PASSWORD),
    (rb"gh secret set", "-b --body", _PASSWORD),
    (rb"keyvault secret set", "--value", _PASSWORD),
    (rb"secretsmanager", "--secret-string", _PASSWORD),
    (rb"curl|etcdctl", "-u -U --user --proxy-user", _AFTER_COLON),
    (rb"https?|xh", "-a --auth", _AFTER_COLON),
    (rb"ab", "-A -P", _AFTER_COLON),
    (rb"skopeo|podman|buildah", "--creds --src-creds --dest-creds", _AFTER_COLON),
    (rb"smb(?:client|map|get|cacls|tree)|rpcclient|net|samba-tool|winexe", "-U --user", _AFTER_PERCENT),
    (rb"lftp", "-u", _AFTER_COMMA),
    (rb"curl", "-b --cookie", _COOKIES),
)
_OPTIONS = sorted({option for _, options, _ in _PROGRAMS for option in options.split()})
_TAKERS = {
    option.encode(): [(names, place) for names, its, place in _PROGRAMS if option in its.split()] for option in _OPTIONS
}
_ANY_TAKER = {option: b"|".join(names for names, _ in takers) for option, takers in _TAKERS.items()}
# The table of labels has no words for these.
_OTHER_NAMES = re.compile(rb"(?:src|dest)?(?:store|key)pass|pass(?:in|out)|oauth2-bearer")
# In YAML and in indented JSON, each argument has a line of its own.
_NEXT_LINE = rb"\"?\r?\n {0,32}- |\",\r?\n"
_OPTION = re.compile(
    rb"[\s\"'](?:-[a-zA-Z]{0,5}(u) |-([A-Za-z])|(--?[\w.\x80-\xff-]++)(?:[ =]|\\?[\"'],|%b))\Z" % _NEXT_LINE
)
_LONGEST_OPTION = 96
_SAME_COMMAND = re.compile(rb"(?:'[^'\n]*+'|\"[^\"\n]*+\"|\\\r*\n\r?|[^\r\n|;&]|(?<! )[&|](?! ))*+")
_LINE_START = re.compile(rb"(?s).*(?<![\\\r\n])\r*\n|")
# To PostgreSQL's programs `--password` asks for a prompt, and a database's name follows. Docker's `--secret` is a name.
_EXCEPTIONS = {b"--password": rb"psql|pg_\w+", b"--secret": rb"(?:docker|podman) (?:build\w*|service|run)"}


@cache
def _program(names: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"[^\w.-](?=\w)(?:(?<=\\)n)?(?:%b)(?:\.exe)?(?=[ \t]|\\?[\"'],? ?\\?[\"'])" % names)


def _is_given_to(names: bytes, line: bytes) -> bool:
    """Whether the command that `line` ends in is one of these programs. A folder such as `/var/lib/mysql` is none."""
    ends = [
        found.end()
        for found in _program(names).finditer(line)
        if not found[0].startswith(b"/") or line.endswith((b"bin", b"."), 0, found.start())
    ]
    return bool(ends and _SAME_COMMAND.fullmatch(line, ends[-1]))


def _place_of(option: bytes, line: bytes) -> Place | None:
    """What the option takes, in the command that `line` ends in."""
    # Most lines name none of the programs, which one search can tell.
    if option not in _TAKERS or not _program(_ANY_TAKER[option]).search(line):
        return None
    return next((place for names, place in _TAKERS[option] if _is_given_to(names, line)), None)


def _locate(before: bytes) -> Place | None:
    found = _OPTION.search(before, max(0, len(before) - _LONGEST_OPTION))
    if found is None:
        return None
    option = found[3] or b"-" + (found[1] or found[2])
    earlier = _LINE_START.match(before)
    line = b" " + before[earlier.end() if earlier else 0 :]
    if place := _place_of(option, line):
        return place
    # In `mysql -psecret shop`, the word is a short option with its value.
    if len(option) > 2 and option[1:2] != b"-" and _place_of(option[:2], line):
        return None
    name = option.lstrip(b"-")
    if not found[3] or before.endswith(b"=") or re.match(rb"(?:no|ask|with|without|show|print|generate)-", name):
        return None
    strength = Strength.SURE if _OTHER_NAMES.fullmatch(name) else strength_of(name)
    if strength is None:
        return None
    if option in _EXCEPTIONS and _is_given_to(_EXCEPTIONS[option], line):
        return _UNLESS_NAME
    return _PASSWORD if strength == Strength.SURE else _TOKEN


OPTIONS = placed(
    (
        rb"[\s\"']-[%b]" % "".join(option[1] for option in _OPTIONS if len(option) == len("-p")).encode(),
        rb" -[a-zA-Z]{1,5}u ",
        rb" (?:%b)[ =]" % "|".join(option for option in _OPTIONS if option.startswith("--")).encode(),
        rb"[\s\"']-[\w.-]*%b[\w\x80-\xff-]*(?: |\\?[\"'],|%b)" % (STEM, _NEXT_LINE),
    ),
    _locate,
    effort=150,
)
