"""Enrolling and renewing: from a token or a signature to a row and a certificate."""

import asyncio
import hmac
import logging
from dataclasses import dataclass
from typing import Any

import asyncssh
from sqlalchemy import Row

from bastion.audit.transactions import AuditedTransaction
from bastion.base.clock import stamp
from bastion.config.fleet import JoinEntry, WorkloadEntry, join_tokens
from bastion.fleet import rows
from bastion.fleet.request import EnrolmentRequest
from bastion.fleet.rules import EnrolmentRules, Registration, accepts, kept_claims, plain_ip
from bastion.identity.authorities import public_line
from bastion.identity.issuer import audiences, peek, same_issuer, wrong_audience
from bastion.services import Services
from protocols.contract import Code, Refused
from protocols.settings.secret import SecretError
from protocols.settings.values import public_key

log = logging.getLogger(__name__)
# Each entry that takes a token, with the claims to keep.
Vouched = list[tuple[str, dict[str, Any]]]


@dataclass(frozen=True)
class EnrolmentReply:
    name: str
    address: str
    labels: dict[str, str]
    registration: str
    certificate: str
    expires: str
    # In seconds. Two renewals in a row can fail before the host is lost.
    renew_after: float
    # For TrustedUserCAKeys, and for the next request. During a rotation each holds both keys.
    targets_ca: str
    tls_ca: str | None


@dataclass(frozen=True)
class EnrollingHost:
    """The two ends of the request's connection."""

    client: str
    ip: str
    own_ip: str | None


async def enrol(services: Services, token: str, asked: EnrolmentRequest, peer: EnrollingHost) -> EnrolmentReply:
    vouched = await (_workload if token.startswith("eyJ") and token.count(".") == 2 else _join)(services, token)
    # Were there a choice of entry, there would be a choice of labels and so of masks.
    if len(vouched) != 1:
        raise Refused(
            Code.NOT_ACCEPTED, f"the token matches {len(vouched)} `fleet` entries, and must match exactly one"
        )
    ((name, claims),) = vouched
    try:
        key = public_key(asked.key)
    except ValueError as error:
        raise Refused(Code.BAD_KEY, f"the body must be the host's public key: {error}") from None
    line, terms = public_line(key), services.inventory.rules
    if asked.signature and not asked.is_signed_by(line):
        raise Refused(Code.SIGNATURE, "the signature is not this key's, or is not of this query")
    signed = asked.signed_at(services.clock.now()) if asked.signature else None
    if (entry := terms.settings.fleet.get(name)) is None:
        raise Refused(Code.NOT_ACCEPTED, f"fleet.{name} has just been withdrawn")
    if entry.via and not asked.ip:
        raise Refused(Code.USAGE, "a host behind a connector must give its `address`, as the connector knows it")
    host = Registration(asked.name, name, line, asked.ip or _bare(peer.ip), asked.port, asked.labels, claims)
    if objection := terms.violation(host):
        raise Refused(*objection)
    if not entry.via and peer.own_ip and host.ip == _bare(peer.own_ip) and not plain_ip(host.ip).is_loopback:
        raise Refused(Code.HOST_ADDRESS, f"{host.address} is the bastion's own address")

    def work(change: AuditedTransaction) -> Row[Any]:
        row = rows.enrol(change, host, key.get_fingerprint(), entry, signed)
        more = {"labels": terms.target(host).labels, "via": entry.via, "claims": claims, "signed": signed is not None}
        _note(change, "host.enroll", row, peer, **more)
        return row

    return await _answer(services, terms, await services.transactions.run(work))


async def renew(services: Services, asked: EnrolmentRequest, peer: EnrollingHost) -> EnrolmentReply:
    """Without the key, a name that is enrolled looks like one that is not."""
    if not asked.signature:
        raise Refused(Code.USAGE, "the body must be the host key's signature of the query, from `ssh-keygen -Y sign`")
    signed, terms = asked.signed_at(services.clock.now()), services.inventory.rules
    unknown = Refused(Code.NOT_FOUND, f"no host is enrolled as {asked.name} with this key; enrol with a token")
    # Checked before the write lock is taken, which strangers must not be able to hold.
    keys = await services.storage.store.read(lambda db: rows.named(db, asked.name, "live"))
    proven = [row.fingerprint for row in keys if asked.is_signed_by(rows.registration(row).key)]
    if not proven:
        raise unknown

    def work(change: AuditedTransaction) -> Row[Any]:
        row = next(iter(rows.named(change.db, asked.name, "live")), None)
        if row is None or row.fingerprint not in proven or row.expires <= change.now:
            raise unknown
        if asked.registration not in (None, rows.registration(row).digest):
            raise Refused(Code.NOT_FOUND, f"{asked.name} has been enrolled otherwise since; enrol with a token")
        if objection := terms.violation(rows.registration(row)):
            raise Refused(Code.NOT_FOUND, f"{objection[1]}; enrol with a token")
        row = rows.extend(change, row, terms.settings.fleet[row.entry], signed)
        _note(change, "host.renew", row, peer)
        return row

    return await _answer(services, terms, await services.transactions.run(work))


def _bare(ip: str) -> str:
    return str(plain_ip(ip.partition("%")[0]))


def _note(change: AuditedTransaction, kind: str, row: Row[Any], peer: EnrollingHost, **more: object) -> None:
    change.note(kind, {"client": peer.client, **rows.facts(row)}, expires=stamp(row.expires / 1e6), **more)


async def _join(services: Services, token: str) -> Vouched:
    found: Vouched = []
    unread = False
    for name, entry in services.config.settings.fleet.items():
        if isinstance(entry, JoinEntry):
            try:
                known = join_tokens(await services.secrets.get(entry.token))
            except SecretError as error:
                log.error("fleet.%s.token: %s", name, error)
                unread = True
                continue
            if any(hmac.compare_digest(token.encode(), each.encode()) for each in known):
                found.append((name, {}))
    if not found and unread:
        raise Refused(Code.UNAVAILABLE, "the bastion cannot read one of its join tokens; its log says why")
    if not found:
        raise Refused(Code.SIGNATURE, "this is not one of the bastion's join tokens")
    return found


async def _workload(services: Services, token: str) -> Vouched:
    stated = peek(token)
    # The token only picks among configured issuers. Nothing is ever fetched from where it points.
    entries = {
        name: entry
        for name, entry in services.config.settings.fleet.items()
        if isinstance(entry, WorkloadEntry) and same_issuer(stated.get("iss"), entry.issuer)
    }
    if not entries:
        raise Refused(Code.FOREIGN, f"the token is from {str(stated.get('iss'))[:200]!r}, which no `fleet` entry names")
    meant = {name: entry for name, entry in entries.items() if entry.audience in audiences(stated)}
    if not meant:
        raise wrong_audience(stated, next(iter(entries.values())).audience)
    found: Vouched = []
    for name, entry in meant.items():
        claims = kept_claims(
            entry, await services.issuers.get(entry.issuer, entry.ca_file).verify(token, entry.audience)
        )
        if accepts(entry, claims):
            found.append((name, claims))
    return found


async def _answer(services: Services, terms: EnrolmentRules, row: Row[Any]) -> EnrolmentReply:
    await services.inventory.poll()
    host, authorities, now = rows.registration(row), services.storage.authorities, services.clock.now()
    # A CA is made on first use.
    signer, for_logins = await asyncio.to_thread(lambda: (authorities.ssh("fleet"), authorities.public("targets")))
    server, expires = terms.settings.server, row.expires / 1e6
    backdate = server.limits.backdate
    certificate = signer.generate_host_certificate(
        asyncssh.import_public_key(host.key),
        host.name,
        serial=row.seq,
        principals=[host.principal],
        valid_after=int(now - backdate),
        # The registration decides. The margin is for a node whose clock is ahead.
        valid_before=int(expires + backdate) + 1,
        comment=None,
    )
    own_tls = server.listen.console and not server.listen.console.plain and not server.tls
    return EnrolmentReply(
        host.name,
        str(host.address),
        terms.target(host).labels,
        host.digest,
        public_line(certificate),
        stamp(expires),
        round(max(expires - now, 0) / 3, 3),
        for_logins + "\n",
        authorities.public("tls") + "\n" if own_tls else None,
    )
