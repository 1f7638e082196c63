"""What is shaped like an e-mail address and is none: a login on a host, an algorithm's name, a URL's password."""

import re

from bastion.masking.detectors.secrets.connections import ends_credentials

# After a domain, these leave the decision open.
UNDECIDED = rb"(?::|'(?:s ?)?)?"
_REACH = 240

_SYSTEM_USERS = frozenset(
    b"root ubuntu ec2-user centos debian fedora core azureuser opc vagrant postgres mysql oracle www-data nobody "
    b"deploy deployer ansible jenkins pi bitnami rabbit".split()
)
_FORGE_USERS = frozenset({b"git", b"hg"})
_FORGES = frozenset(b"github.com gitlab.com bitbucket.org ssh.dev.azure.com vs-ssh.visualstudio.com".split())
_NOT_PEOPLE = _SYSTEM_USERS | _FORGE_USERS
_PRIVATE_ENDINGS = b"internal local localdomain localhost lan home corp intranet private svc arpa consul".split()
_PRIVATE = re.compile(rb".*\.(?:%b)" % b"|".join(_PRIVATE_ENDINGS))
_MACHINE = re.compile(
    rb"(?i)(?:[^.]*\d[^.]*|(?:[^.]+-)?(?:web|db|app|api|bastion|jump|host|server|node|gateway|gw|cache|worker|prod|staging"
    rb"|dev|nas|vm|box|laptop|desktop|pc|i?mac\w*|localhost|raspberrypi)(?:-[^.]+)?)\..+"
)
_NO_MAIL_HOST = re.compile(
    rb".+\.(?:compute(?:-1)?\.amazonaws\.com|cloudapp\.azure\.com|ec2\.internal|cluster\.local)"
    rb"|(?i:(?:[^.]+-)?(?:(?:web|db|app|api|host|server|node|cache|worker|vm)-?\d+|bastion|jump|laptop|desktop)\b.+)"
)
# In `example.com.br` and `example.co.uk`, two labels are the suffix.
_SUBDOMAIN = re.compile(rb"[^.]+\.(?!(?:com?|org|net|gov|gob|edu|ac)\.[a-z]{2}\Z)[^.]+\..+")
_SSH_VENDORS = frozenset(
    b"openssh.com openssh.org libssh.org lysator.liu.se ssh.com putty.projects.tartarus.org".split()
)
# With any other name, domain and last label, only a subdomain or what stands around it can make it no address.
UNUSUAL = _NOT_PEOPLE | _SSH_VENDORS | frozenset(_PRIVATE_ENDINGS)
_SSH_NAME = re.compile(
    rb"[a-z\d]+(?:-[a-z\d]+)+|[a-z]+\d{2,}\w*|zlib|f?statvfs|hardlink|fsync|lsetstat|limits|keepalive|ping|eow|tun|query"
)
_SSH_COMMAND = re.compile(
    rb"(?<![\w-])(?:ssh|sftp|mosh|autossh|ssh-copy-id|ProxyJump)"
    rb"(?: +(?:-[46AaCfGgKkMNnqsTtVvXxYy]+|-[BbcDEeFIiJLmOoPpRSWw] *+(?:\"[^\"]*\"|\S++)|--\S+))*(?: +-J)? +\Z"
    rb"|\b(?:ssh|sftp|scp|rsync|s?ftps?|postgres(?:ql)?|mysql|rediss?|amqps?|mongodb(?:\+srv)?)://\Z"
)
_COMMAND_HINT = re.compile(rb"s(?:sh|ftp|cp|ync|qlplus)|mosh|Jump|git |://|oracle|pdp")
# Each of those, and each URL, has one of these pairs.
HINTS = (b"sh", b"ft", b"cp", b"yn", b"ql", b"Ju", b"gi", b"cl", b"dp", b":/", b":\\")
_COPY_COMMAND = re.compile(rb"\b(?:scp|rsync|sshfs|git (?:clone|remote|push|pull|fetch)) [^\r\n]*\Z")
_ORACLE_LOGIN = re.compile(rb"(?:jdbc:oracle:\w+:|\b(?:sqlplus|expdp|impdp)(?: -\w+)* )[\w$#]+/\S*\Z")


def is_no_address(text: bytes, start: int, at: int, end: int) -> bool:
    """Whether `text[start:end]`, whose `@` is at `at`, names something other than a mailbox."""
    # A cell of a table is no destination or prompt. This spares most addresses the cost of the rest.
    if text[start - 1] in b",|;\t<" and text[end] in b",|;\t>\r\n" and text[start:at] not in _NOT_PEOPLE:
        return _is_ssh_name(text[start:at], text[at + 1 : end])
    local, domain, after = text[start:at], text[at + 1 : end], text[end : end + 4]
    before = text[max(0, start - _REACH) : start]
    before = before[before.rfind(b"\n") + 1 :]
    if (b":/" in before or rb":\/" in before) and ends_credentials(text, at):
        return True
    if local in _FORGE_USERS or _is_ssh_name(local, domain):
        return True
    if (domain in _FORGES and after[:1] == b":" and after[1:2].isalnum()) or _is_login_on_host(
        local, domain, before, after
    ):
        return True
    if not _COMMAND_HINT.search(before):
        return False
    # A bastion's user may be an address, with the host after another sign.
    is_destination = _SSH_COMMAND.search(before) and after[:1] not in (b"@", b"+", b"%", b"#")
    return bool(is_destination or (after[:1] == b":" and _COPY_COMMAND.search(before)) or _ORACLE_LOGIN.search(before))


def _is_ssh_name(local: bytes, domain: bytes) -> bool:
    return domain in _SSH_VENDORS and _SSH_NAME.fullmatch(local) is not None


def _is_login_on_host(local: bytes, domain: bytes, before: bytes, after: bytes) -> bool:
    # A shell's prompt is `ana@host:~$ ` or `[ana@host ~]$ `.
    is_prompt = (
        before == b"[" and after.startswith(b" ") and _MACHINE.fullmatch(domain) and _SUBDOMAIN.fullmatch(domain)
    )
    if is_prompt or after.startswith(b":~"):
        return True
    if _PRIVATE.fullmatch(domain):
        if local in _SYSTEM_USERS or _MACHINE.fullmatch(domain) or after.startswith((b":/", b"'s p")):
            return True
    elif not _SUBDOMAIN.fullmatch(domain):
        return False
    is_login = b"." not in local and _NO_MAIL_HOST.fullmatch(domain) is not None
    return is_login or local in _SYSTEM_USERS or after.startswith((b":/", b"'s p"))
