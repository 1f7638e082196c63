"""Replacing a CA's key: steady, then prepared, then switched, then steady again, with a way back from each."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from bastion.audit.transactions import AuditedTransaction
from bastion.base.clock import stamp
from bastion.identity import revocations
from bastion.identity.keyring import Keyring
from bastion.operations import rotation_preflight
from bastion.operations.caller import Caller
from bastion.services import Services
from protocols.contract import Code, Refused

STEPS = ("prepare", "switch", "finish", "rollback")
_NEXT_STEP = {"steady": "prepare", "prepared": "switch", "switched": "finish"}
_TRUSTED_CA_KEYS = "Put what `ca show targets` prints in each host's TrustedUserCAKeys."
_KNOWN_HOSTS = "`bastion login`, `config` or /v1/known_hosts"
# What there is to do in a phase, before the next step.
_TO_DO = {
    ("users", "switched"): "Wait for the old key's certificates to expire.",
    ("targets", "prepared"): _TRUSTED_CA_KEYS,
    ("targets", "switched"): _TRUSTED_CA_KEYS,
    ("hosts", "prepared"): f"Let every client fetch both keys, with {_KNOWN_HOSTS}.",
    ("hosts", "switched"): "See that clients still connect.",
    ("fleet", "switched"): (
        "Let each host renew with `bastion enroll`, or sign its key again with state/keys/fleet and reload its sshd."
    ),
    ("tls", "prepared"): "Give every client what `ca show tls` or `config --tls-ca` prints.",
    ("tls", "switched"): "See that every client has what `ca show tls` prints.",
}
_AFTER_A_DROP = {
    "targets": f"Hosts still trust the dropped key. {_TRUSTED_CA_KEYS}",
    "hosts": f"Clients trust the dropped key until they next use {_KNOWN_HOSTS}.",
    "tls": "Clients still trust the dropped key. Give them what `ca show tls` prints now.",
}


@dataclass(frozen=True)
class RotationStatus:
    """Where one CA's rotation stands, and what to do next."""

    id: str
    phase: str
    # The fingerprints of the key that signs and of those that are trusted.
    signs: str
    trusted: tuple[str, ...]
    began: str | None
    next: str
    # What keeps the next step from being taken, if that was checked.
    obstacles: tuple[str, ...] = ()


def _status(services: Services, name: str, ring: Keyring, obstacles: list[str], first: str = "") -> RotationStatus:
    command = f"`ca rotate {name} {_NEXT_STEP[ring.phase]}`"
    if ring.rotation:
        onward = f"{_TO_DO[name, ring.phase]} Then run" if (name, ring.phase) in _TO_DO else "Run"
        advice = f"{onward} {command}. The way back is `ca rotate {name} rollback`."
    else:
        advice = first or f"Nothing. {command} begins a rotation."
    signs, *trusted = (services.storage.authorities.fingerprint(name, key) for key in (ring.signer, *ring.trusted))
    began = stamp(ring.rotation.began) if ring.rotation else None
    return RotationStatus(name, ring.phase, signs, tuple(trusted), began, advice, tuple(obstacles))


async def _ring(services: Services, name: str) -> Keyring:
    return await asyncio.to_thread(services.storage.authorities.ring, name, reload=True)


async def status(caller: Caller, name: str) -> RotationStatus:
    caller.require("admin", "ca status")
    ring = await _ring(caller.services, name)
    after = ring.after(_NEXT_STEP[ring.phase])
    obstacles = await rotation_preflight.obstacles(caller, name, ring, after) if after else []
    return _status(caller.services, name, ring, obstacles)


@contextlib.asynccontextmanager
async def _exclusive(services: Services, name: str) -> AsyncIterator[None]:
    """Lets one step run at a time, so that the log never has a step that lost a race."""
    try:
        async with services.storage.store.exclusive(f"rotate-{name}"):
            yield
    except BlockingIOError:
        raise Refused(Code.BUSY, f"someone else is rotating the {name} CA just now; see `ca status {name}`") from None
    except OSError as error:
        raise Refused(Code.CA, f"the {name} CA cannot be written ({error.strerror}); see `ca status {name}`") from None


async def rotate(caller: Caller, name: str, step: str | None, *, force: bool, host_key: bool) -> RotationStatus:
    """With no step it begins a rotation, or tells of the one under way: repeating it never goes further."""
    caller.require("admin", "ca rotate")
    services = caller.services
    if step is None and not host_key and (await _ring(services, name)).rotation:
        return await status(caller, name)
    step = step or "prepare"
    if host_key and (name, step) != ("hosts", "prepare"):
        raise Refused(Code.USAGE, "--host-key goes only with `ca rotate hosts prepare`")
    async with _exclusive(services, name):
        before = await _ring(services, name)
        after = before.after(step)
        if step == "prepare" and before.rotation is None:
            after = services.storage.authorities.prepared(name, before, host_key=host_key)
        if after is None:
            advice = _status(services, name, before, []).next.removeprefix("Nothing. ")
            raise Refused(Code.USAGE, f"the {name} CA is {before.phase}, so `{step}` does not apply. {advice}")
        obstacles = await rotation_preflight.obstacles(caller, name, before, after)
        if obstacles and not force:
            caller.refusal(Code.LOCK_OUT, f"`ca rotate {name} {step}` would lock someone out: {'; '.join(obstacles)}")
            lines = "".join(f"\n  {line}" for line in obstacles)
            cure = "Wait or mend that. If the key is compromised, or you know better, add --force."
            raise Refused(Code.LOCK_OUT, f"`ca rotate {name} {step}` would lock someone out:{lines}\n{cure}")
        await _log(caller, name, step, before, after, obstacles)
        # The step may end the very login that asked for it.
        await asyncio.shield(_apply(services, name, before, after))
    return _status(services, name, after, [], _AFTER_A_DROP.get(name, ""))


async def _log(caller: Caller, name: str, step: str, before: Keyring, after: Keyring, forced: list[str]) -> None:
    audit, authorities = caller.services.audit, caller.services.storage.authorities
    old, new = (authorities.fingerprint(name, key) for key in (before if before.rotation else after).trusted)
    facts = {"ca": name, "change": step, "state": after.phase, "old": old, "new": new}
    if (rotation := before.rotation or after.rotation) and rotation.host:
        facts["host_key"] = authorities.fingerprint("host", rotation.host)
    await audit.commit("ca.rotate", caller.context | facts, forced=bool(forced) or None, reason="; ".join(forced))
    if forced:
        audit.alert(caller.context, f"`ca rotate {name} {step}` was forced", code="ca-forced", ca=name, change=step)


async def _apply(services: Services, name: str, before: Keyring, after: Keyring) -> None:
    """Dropping a key of the users CA keeps its certificates from logging in. What they have open must end too."""
    authorities = services.storage.authorities

    def revoke(change: AuditedTransaction) -> None:
        for key in set(before.trusted).difference(after.trusted):
            for row in rotation_preflight.signed_by(change.db, authorities.fingerprint(name, key), change.now / 1e6):
                revocations.end_credential(change, "certificate", row.serial)

    if name == "users":
        await services.transactions.run(revoke)
    await asyncio.to_thread(authorities.change, name, before, after)
