"""What stands where a value could, and is none: nothing, a reference, a template or a mask."""

import re

_NOTHING = (
    rb"null|nil|none|nan|n/a|undefined|true|false|yes|no|on|off|required|optional|redacted|filtered|hidden|masked"
    rb"|not set|unset|empty|\\n|nulo|nenhum|nenhuma|ninguno|ninguna|sim|n\xc3\xa3o"
)
# Any other word in small letters after a `$` is as likely a password.
_LOWER_CASE = (
    rb"[a-z]{1,4}|[a-z]*_[a-z_]*|[a-z]*(?:pass|pw|secret|token|key|senha|clave|cred|auth|hash|name|nome|addr|value|date)"
    rb"[a-z]*|input|result|reply|answer|line|param|string|user|first|last|street|email|phone|nombre|valor|field|entry"
)
_REFERENCE = (
    # The shell's, and those of template languages, format strings, Windows and SQL drivers.
    rb"\$\{.*|\$\(.*|`.*`|\{\{.*|\{%.*|<%.*|#\{.*|\{[\w.\[\]]*(?:![rs])?\}|%\(\w+\)s|%[sdvq]|%\w+%|\$\d{1,2}|\?|:[a-z_]+"
    rb"|\$(?-i:[A-Z_][A-Z_]*[A-Z0-9_]?|[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+|"
    + _LOWER_CASE
    + rb"|[a-z]+(?:[A-Z][a-z]+)+|env:\w+)"
    # A member of a variable in Perl or PHP, a YAML tag, and a value that SOPS or Jasypt has encrypted.
    rb"|\$\w+(?:->|::|\[['\"$]).*|(?-i:!(?:vault|secret|Ref|Sub|GetAtt)(?: .*)?|ENC[\[(].*[\])])"
    # What documentation and secret stores put there.
    rb"|<[\w .-]*>|[\[(](?:" + _NOTHING + rb"|sensitive[\w ]*)[\])]|(?:op|vault|secretsmanager|ssm)://.*|arn:aws:.*"
)
_PLACEHOLDER = re.compile(
    rb"(?is)%b|%b|[-*.~_ ]*|\*{3,}[;&|].*|x{3,}|(?:\xe2\x80[\xa2\xa6\x93\x94])+" % (_NOTHING, _REFERENCE)
)


def is_placeholder(value: bytes) -> bool:
    return _PLACEHOLDER.fullmatch(value) is not None
