"""Encrypts the ids of scrolls and points in time, which are both called cursors here.

The target's own id lets anyone read on. So the client gets it encrypted, for that user and target, together with what
was decided when it was opened. Any connection or node can then continue it, and nothing has to be stored.
"""

import base64
import hashlib
import json
import zlib
from dataclasses import asdict, dataclass, replace

from pydantic import TypeAdapter

from protocols.contract import Code, FieldMasks, JsonLayout, Pair, Refused, Session


@dataclass(frozen=True)
class CursorState:
    """The content of an encrypted id. Clients keep it as JSON, so its fields keep their names."""

    # The name of the result, for the rules that count it.
    name: str
    indices: tuple[str, ...]
    pairs: tuple[Pair, ...]
    layout: JsonLayout
    touches: tuple[str, ...]
    blind: bool
    # The fingerprint of the masks that the layout was made for.
    masks: str
    scroll: bool
    id: str = ""
    # The kinds that the search of a scroll filters by, so that each page needs that `filter` too.
    filters: tuple[str, ...] = ()


_STATE = TypeAdapter(CursorState)


def fingerprint(fields: FieldMasks) -> str:
    return hashlib.sha256(ascii((fields.masked, sorted(fields.revealed))).encode()).hexdigest()[:16]


def encrypt(session: Session, cursor: CursorState, target_id: str) -> str:
    plain = json.dumps(asdict(replace(cursor, id=target_id)), default=bytes.decode).encode()
    return base64.urlsafe_b64encode(session.signer.encrypt(zlib.compress(plain))).decode().rstrip("=")


def decrypt(session: Session, text: object) -> CursorState:
    try:
        packed = session.signer.decrypt(base64.urlsafe_b64decode(f"{text}=="))
    except ValueError:
        packed = None
    if packed is None:
        raise Refused(Code.FOREIGN_ID, "this scroll or point in time is not one that you opened through the bastion")
    return _STATE.validate_python(json.loads(zlib.decompress(packed)))
