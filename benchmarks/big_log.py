"""A log of any size, written through the real sealer: sessions of 100 events, by 50 users on 20 targets."""

import hashlib
import os
from base64 import b32encode
from collections.abc import Iterator

from bastion.archive.storage import Storage
from bastion.audit import event
from bastion.audit.subjects import SubjectHashes

SESSION = 100
# Five sessions' worth is about what a busy relay seals at once.
_SEALED_TOGETHER = 5
_RECORDED = 10
_CAST = b'{"version":2,"width":80,"height":24,"timestamp":0}\n' + b'[0,"o","a line of masked output\\r\\n"]\n' * 100


def _session(storage: Storage, number: int, time: float, policy: str) -> Iterator[bytes]:
    name, user = b32encode(os.urandom(10)).decode().lower(), f"user{number % 50}@example.com"
    who = {"user": user, "provider": "people", "subject": user, "credential": "certificate 1", "client": "192.0.2.7"}
    where = {"target": f"db-{number % 20}", "protocol": "ssh", "login": "deploy", "session": name, "policy": policy}
    context = who | where
    yield event.encode_unmasked("session.start", time, context)
    for step in range(1, SESSION // 2):
        began = {"text": f"psql -c 'select * from orders where id = {step}'", "decision": "allow", "grants": ["hosts"]}
        ended: dict[str, object] = {"outcome": "ok", "status": 0, "masked": {"cpf": 1}}
        if step % 10 == 0:
            ended["subjects"] = [SubjectHashes("returned", "cpf", os.urandom(8))]
        if step == 1 and number % _RECORDED == 0:
            began["recording"] = ended["recording"] = file = f"{number // 1000}/{name}.1.cast"
            ended["recording_sha256"] = hashlib.sha256(_CAST).hexdigest()
            storage.recordings.put(file, _CAST)
        yield event.encode_unmasked("action", time, {**context, "step": step, **began})
        yield event.encode_unmasked("action.end", time, {**context, "step": step, **ended})
    yield event.encode_unmasked("session.end", time, context)


def grow(storage: Storage, sessions: range, start: float, policy: str) -> None:
    """Session `n` is `n` minutes after `start`."""
    for first in sessions[::_SEALED_TOGETHER]:
        numbers = range(first, min(first + _SEALED_TOGETHER, sessions.stop))
        storage.sealer.add([body for n in numbers for body in _session(storage, n, start + n * 60, policy)])
