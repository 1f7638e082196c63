"""The ids of scrolls and points in time.

The target's own id lets anyone read on. So the client gets it sealed, for that user and target, together with what was
decided when it was opened. Any connection or node can then go on with it, and nothing has to be kept.
"""

import base64
import hashlib
import json
import zlib
from dataclasses import asdict, dataclass

from protocols.contract import Code, FieldMasks, JsonLayout, JsonPlace, Pair, Refused, Session


@dataclass(frozen=True)
class Handle:
    # Names the result, for the rules that count it.
    name: str
    indices: tuple[str, ...]
    pairs: tuple[Pair, ...]
    layout: JsonLayout
    touches: tuple[str, ...]
    blind: bool
    # Of the masks that its layout was made for.
    masks: str
    scroll: bool
    id: str = ""


def fingerprint(fields: FieldMasks) -> str:
    return hashlib.sha256(ascii((fields.masked, sorted(fields.revealed))).encode()).hexdigest()[:16]


def seal(session: Session, handle: Handle) -> str:
    plain = json.dumps(asdict(handle), default=bytes.decode).encode()
    return base64.urlsafe_b64encode(session.signer.encrypt(zlib.compress(plain))).decode().rstrip("=")


def unseal(session: Session, text: object) -> Handle:
    try:
        packed = session.signer.decrypt(base64.urlsafe_b64decode(f"{text}=="))
    except ValueError:
        packed = None
    if packed is None:
        raise Refused(Code.FOREIGN_ID, "this scroll or point in time is not one that you opened through the bastion")
    facts = json.loads(zlib.decompress(packed))
    layout = facts["layout"]
    places = (
        JsonPlace(tuple(p["path"]), p["kind"], p["stand_in"] and p["stand_in"].encode()) for p in layout["places"]
    )
    pairs = (Pair(p["verb"], p["object"], aliases=tuple(p["aliases"]), wild=p["wild"]) for p in facts["pairs"])
    facts["layout"] = JsonLayout(tuple(layout["scopes"]), tuple(places), tuple(map(tuple, layout["spared"])))
    facts.update(pairs=tuple(pairs), indices=tuple(facts["indices"]), touches=tuple(facts["touches"]))
    return Handle(**facts)
