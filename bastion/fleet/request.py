"""What a host sends to `/v1/hosts`: a query that says what it asks for, and its key's signature of that query."""

from dataclasses import dataclass
from urllib.parse import parse_qsl

import asyncssh

from bastion.base.clock import stamp
from bastion.config.reader import unknown
from bastion.fleet import NAMESPACE
from bastion.fleet.rules import NAME, VALUE, plain_ip
from protocols.contract import Code, Refused

MAX_QUERY_BYTES = 4096
MAX_LABELS = 32
SKEW_SECONDS = 300
_FIELDS = ("name", "address", "port", "label", "time", "registration")
_SIGNATURE = b"-----BEGIN SSH SIGNATURE-----"


@dataclass(frozen=True)
class EnrolmentRequest:
    """A host's request to enrol or renew, parsed but not yet verified."""

    name: str
    ip: str | None
    port: int
    labels: dict[str, str]
    time: float | None
    registration: str | None
    key: str
    query: bytes
    signature: bytes

    def is_signed_by(self, key: str) -> bool:
        signers = f'host namespaces="{NAMESPACE}" {key}\n'.encode()
        try:
            return asyncssh.validate_sshsig(self.query, self.signature, "host", signers)
        except (ValueError, asyncssh.Error):
            return False

    def signed_at(self, now: float) -> int:
        """The request's time in microseconds. Raises Refused unless it is close to `now`."""
        if self.time is None:
            raise Refused(Code.USAGE, "a signed request needs `time`, in seconds since 1970")
        if not abs(self.time - now) <= SKEW_SECONDS:
            raise Refused(
                Code.CLOCK, f"`time` is over {SKEW_SECONDS} seconds off; the bastion's clock says {stamp(now)}"
            )
        return int(self.time * 1e6)


def read(query: bytes, body: bytes) -> EnrolmentRequest:
    """The body is a public key, a signature, or the one and then the other."""
    if len(query) > MAX_QUERY_BYTES:
        raise Refused(Code.TOO_LARGE, f"the query is larger than {MAX_QUERY_BYTES} bytes")
    key, begins, rest = body.replace(b"\r\n", b"\n").partition(_SIGNATURE)
    fields: dict[str, str] = {}
    labels: dict[str, str] = {}
    try:
        for name, value in parse_qsl(query.decode(errors="replace").lower(), keep_blank_values=True):
            if name not in _FIELDS:
                raise ValueError(unknown("field", name[:100], _FIELDS))
            into = fields
            if name == "label":
                into, (name, _, value) = labels, value.partition("=")
                if not (VALUE.fullmatch(name) and VALUE.fullmatch(value)) or len(labels) == MAX_LABELS:
                    raise ValueError(
                        f"give up to {MAX_LABELS} labels as KEY=VALUE, each side up to 63 of a-z 0-9 _.:/-"
                    )
            if into.setdefault(name, value) != value:
                raise ValueError(f"{name} is given twice")
        if not NAME.fullmatch(fields.get("name", "")):
            raise ValueError("`name` must be a letter and then up to 127 letters, digits, dots, dashes and underscores")
        text = key.decode("utf-8-sig", errors="replace")
        place, digest = (_ip(fields), _port(fields)), fields.get("registration")
        return EnrolmentRequest(fields["name"], *place, labels, _time(fields), digest, text, query, begins + rest)
    except ValueError as error:
        raise Refused(Code.USAGE, str(error)) from None


def _ip(fields: dict[str, str]) -> str | None:
    try:
        return str(plain_ip(fields["address"])) if "address" in fields else None
    except ValueError:
        raise ValueError("`address` must be an IP address, with no port or zone; a name is not taken") from None


def _port(fields: dict[str, str]) -> int:
    text = fields.get("port", "22")
    if not (text.isascii() and text.isdigit() and 0 < int(text) < 65536):
        raise ValueError("`port` must be a number from 1 to 65535")
    return int(text)


def _time(fields: dict[str, str]) -> float | None:
    try:
        return float(fields["time"]) if "time" in fields else None
    except ValueError:
        raise ValueError("`time` must be in seconds since 1970") from None
