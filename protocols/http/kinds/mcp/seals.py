"""The target sees one credential for all users, so it cannot tell whose a session is. The client's copy says so."""

import hmac

from protocols.contract import Code, Refused, Session


def sealed(session: Session, purpose: str, value: str) -> str:
    return f"{value}.{session.signer.sign(f'{purpose} {value}')}"


def opened(session: Session, purpose: str, shown: str) -> str:
    value = shown.rpartition(".")[0]
    if not hmac.compare_digest(sealed(session, purpose, value).encode(), shown.encode()):
        raise Refused(Code.NOT_FOUND, f"this {purpose} id was not given to you; start again with `initialize`")
    return value
