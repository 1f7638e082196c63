"""Why a receiver did not take a message. Nothing said here contains the address, which is a secret."""

import os
import socket
import ssl
from collections.abc import Callable
from typing import TypeVar

from bastion.config.secret import Secrets
from protocols.settings.secret import Secret, SecretError

T = TypeVar("T")
LONGEST_ASKED = 3600


class Undelivered(Exception):
    """A failed attempt. It is `rejected` if the fault may be in this message alone. `wait` is in seconds."""

    def __init__(self, cause: str, *, rejected: bool = False, wait: float = 0) -> None:
        super().__init__(cause)
        self.rejected = rejected
        self.wait = wait


async def read_secret(secrets: Secrets, key: str, secret: Secret, read: Callable[[str], T]) -> T:
    try:
        return read(await secrets.get(secret))
    except (SecretError, ValueError) as error:
        raise Undelivered(f"its `{key}` is unusable: {error}") from None


def network_cause(error: BaseException) -> str | None:
    """The cause in the bastion's own words, since a library's may quote the address."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "its certificate is not trusted, has expired, or is for another name"
        if isinstance(cause, ssl.SSLError):
            about_ours = any(word in str(cause) for word in ("ALERT_CERTIFICATE", "BAD_CERTIFICATE", "UNKNOWN_CA"))
            return "it wants a client certificate that it trusts" if about_ours else "TLS failed"
        if isinstance(cause, socket.gaierror):
            return "its name does not resolve"
        if isinstance(cause, OSError) and cause.errno:
            return os.strerror(cause.errno).lower()
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__ or cause.__context__
    return None
