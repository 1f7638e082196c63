"""Names that the table of labels calls a secret, where no `=` or `:` follows them."""

import re

from bastion.masking.labels import Strength, labels_of

# For triggers: every such name contains one of these. `labels_of` then decides.
STEM = rb"(?i:pass|pw|secret|segredo|senha|contrase|clave|chave|token|key|psk|auth|credential)"
_GENERATED = re.compile(rb"(?=.*\d)(?=.*[A-Za-z])(?![./~]|.*\.[a-z]{2,4}\Z)[\w+/=.:~-]{12,}")


# To nginx and Apache, this is where a request is passed to.
_DIRECTIVE = re.compile(rb"(?i)(?:proxy|fastcgi|uwsgi|scgi|grpc|memcached)_?pass")


def strength_of(name: bytes) -> Strength | None:
    if _DIRECTIVE.fullmatch(name):
        return None
    labels = labels_of(name.decode(errors="replace"))
    return next((label.strength for label in labels if label.kind == "secret"), None)


def looks_generated(value: bytes) -> bool:
    """Whether a value is a token rather than a word or a file's name."""
    return _GENERATED.fullmatch(value) is not None
