"""The kinds of value in bastion.toml: addresses, URLs, sizes and SSH keys."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlsplit

import asyncssh
from pydantic import AfterValidator, PlainValidator

_SIZES = {"b": 1, "kb": 1 << 10, "mb": 1 << 20, "gb": 1 << 30}


@dataclass(frozen=True)
class Endpoint:
    """A host and a port."""

    host: str
    port: int
    # Written as http://HOST:PORT.
    plain: bool = False

    def __str__(self) -> str:
        return f"{bracketed(self.host)}:{self.port}"


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def hostname(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9_]([a-z0-9_.-]{0,251}[a-z0-9_])?", text.lower()):
        try:
            return str(ipaddress.ip_address(text))
        except ValueError:
            raise ValueError(f"{text!r} is not a host name or an IP address") from None
    return text.lower()


def endpoint(text: object, default: int | None = None) -> Endpoint:
    found = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::([0-9]{1,5}))?", text.strip()) if isinstance(text, str) else None
    port = int(found[3] or default or 0) if found else 0
    if not found or not 0 < port < 65536:
        raise ValueError(f'{text!r} is not an address; write "HOST:PORT", with an IPv6 address in brackets')
    return Endpoint(hostname(found[1] or found[2]), port)


def default_port(port: int | None) -> PlainValidator:
    return PlainValidator(lambda text: endpoint(text, port))


def _web_endpoint(text: object) -> Endpoint:
    scheme, _, rest = str(text).lower().rpartition("://")
    if scheme not in ("", "http", "https"):
        raise ValueError(f'{text!r} is not an address; write "HOST:PORT" or "http://HOST:PORT"')
    found = endpoint(rest.rstrip("/"))
    return Endpoint(found.host, found.port, plain=scheme == "http")


def safe_url(text: str) -> str:
    parts = urlsplit(text)
    if not parts.hostname or not (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname))):
        raise ValueError(f"{text!r} must start with https://, or with http:// on loopback")
    return text


def _size(text: object) -> int | None:
    compact = str(text).lower().replace(" ", "").replace("ib", "b")
    if compact == "all":
        return None
    if found := re.fullmatch(r"([0-9]{1,9})([kmg]?b)", compact):
        return int(found[1]) * _SIZES[found[2]]
    raise ValueError(f'{text!r} is not a size; write it like "64KB" or "10MB", or "all"')


def public_key(text: object) -> asyncssh.SSHKey:
    """Accepts one line of an OpenSSH public key, and none of the other formats that the library could read."""
    line = text.strip() if isinstance(text, str) else ""
    if "PRIVATE KEY" in line:
        raise ValueError("this is a private key; give the public one, from the .pub file")
    if "-cert-v01@" in line.partition(" ")[0]:
        raise ValueError("this is a certificate; give the public key itself")
    try:
        if "\n" in line or len(line) > 16384 or not line.startswith(("ssh-", "ecdsa-", "sk-")):
            raise ValueError
        key = asyncssh.import_public_key(" ".join(line.split()[:2]))
    except ValueError:
        raise ValueError('this is not an OpenSSH public key, which is one line like "ssh-ed25519 AAAA..."') from None
    if key.get_algorithm() == "ssh-dss" or (key.get_algorithm() == "ssh-rsa" and key.pyca_key.key_size < 2048):  # type: ignore[union-attr]
        raise ValueError("this key is too weak; use Ed25519, ECDSA, or RSA of 2048 bits or more")
    return key


Address = Annotated[Endpoint, default_port(None)]
SshAddress = Annotated[Endpoint, default_port(22)]
WebAddress = Annotated[Endpoint, PlainValidator(_web_endpoint)]
Hostname = Annotated[str, AfterValidator(hostname)]
Url = Annotated[str, AfterValidator(safe_url)]
Size = Annotated[int | None, PlainValidator(_size)]
MessageSize = Annotated[Size, AfterValidator(lambda size: min(size or 1 << 30, 1 << 30))]
PublicKey = Annotated[asyncssh.SSHKey, PlainValidator(public_key)]
