"""SAML providers: what is known of each, and the spending of their assertions, once."""

import asyncio
import hashlib
import logging
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sqlalchemy import Connection, delete, insert, select

from bastion.base.clock import Clock
from bastion.config.providers import SamlProvider
from bastion.config.settings import Settings
from bastion.identity.issuer import FETCH_GAP_SECONDS, FRESH_SECONDS, STALE_SECONDS, Claims
from bastion.identity.web import ProviderHttpClient, failed
from bastion.store.database import Store
from bastion.store.tables import spent_assertions
from protocols.contract import Code, Refused

# These load lxml and xmlsec, which most bastions never need. They are imported in threads, at first use.
if TYPE_CHECKING:
    from bastion.identity.saml_messages import SamlExchange
    from bastion.identity.saml_metadata import Idp

# A spent assertion is remembered this long past its expiry, for nodes whose clocks are behind.
_MARGIN_SECONDS = 3600

log = logging.getLogger(__name__)


@dataclass
class _Published:
    web: ProviderHttpClient
    idp: "Idp | None" = None
    fetched: float = -math.inf
    tried: float = -math.inf
    failure: str = ""
    fetching: asyncio.Lock = field(default_factory=asyncio.Lock)


def _described(data: bytes, issuer: str | None) -> "Idp":
    from bastion.identity.saml_metadata import described

    return described(data, issuer)


def request_id(cookie: str) -> str:
    """Only the browser that holds the cookie can have asked under this id."""
    return "_" + hashlib.sha256(f"saml {cookie}".encode(errors="replace")).hexdigest()


def _unusable(name: str, error: ValueError) -> Refused:
    return Refused(Code.PROVIDER, f"identity.{name} cannot be used: {error}")


class Saml:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._published: dict[tuple[object, ...], _Published] = {}

    async def metadata(self, settings: Settings, name: str, provider: SamlProvider) -> bytes:
        """Ours. It needs nothing of the provider's, whose administrator may want this first."""

        def write() -> bytes:
            from bastion.identity.saml_metadata import ours, own_key

            try:
                return ours(settings.entity_id(name), settings.server.callback_url, own_key(provider))
            except ValueError as error:
                raise _unusable(name, error) from None

        return await asyncio.to_thread(write)

    async def request_url(self, settings: Settings, name: str, provider: SamlProvider, cookie: str) -> str:
        exchange = await self._exchange(settings, name, provider, cookie, FRESH_SECONDS)
        return await asyncio.to_thread(exchange.request_url, self._clock.now())

    async def finish(self, settings: Settings, name: str, provider: SamlProvider, cookie: str, posted: str) -> Claims:
        exchange = await self._exchange(settings, name, provider, cookie, FRESH_SECONDS)
        try:
            assertion = await asyncio.to_thread(exchange.read, posted, self._clock.now())
        except Refused as refusal:
            if refusal.code != Code.SIGNATURE or not provider.metadata_url:
                raise
            # The provider may have changed its keys since we looked.
            exchange = await self._exchange(settings, name, provider, cookie, 0)
            assertion = await asyncio.to_thread(exchange.read, posted, self._clock.now())
        await self._spend(f"{exchange.idp.issuer} {assertion.id}", assertion.expires)
        claims = assertion.claims
        # A transient NameID is new at each sign-in, so then the name itself is all that tells people apart.
        lasting = "NameID" if "NameID" in claims and not assertion.transient else provider.user_claim
        subject = claims.get(provider.subject_claim or lasting)
        if provider.subject_claim and not isinstance(subject, str):
            raise Refused(Code.CLAIM, f"{name} must send one {provider.subject_claim!r}, which is its `subject_claim`")
        return claims if subject is None else {**claims, "sub": subject}

    async def _spend(self, name: str, expires: float) -> None:
        key = hashlib.sha256(name.encode()).hexdigest()

        def spend(db: Connection) -> None:
            db.execute(delete(spent_assertions).where(spent_assertions.c.expires < int(self._clock.now() * 1e6)))
            if db.scalar(select(spent_assertions.c.id).filter_by(id=key)):
                raise Refused(Code.REPLAYED, "this SAML answer has been used before; open the terminal's link again")
            db.execute(insert(spent_assertions).values(id=key, expires=int((expires + _MARGIN_SECONDS) * 1e6)))

        await self._store.write(spend)

    async def _exchange(
        self, settings: Settings, name: str, provider: SamlProvider, cookie: str, max_age: float
    ) -> "SamlExchange":
        fetched = await self._fetched(provider, max_age) if provider.metadata_url else None

        def build() -> "SamlExchange":
            from bastion.identity.saml_messages import SamlExchange
            from bastion.identity.saml_metadata import on_disk, own_key

            try:
                idp, own = fetched or on_disk(provider), own_key(provider)
                idp.check_current(self._clock.now())
            except ValueError as error:
                raise _unusable(name, error) from None
            return SamlExchange(idp, settings.entity_id(name), settings.server.callback_url, request_id(cookie), own)

        return await asyncio.to_thread(build)

    async def _fetched(self, provider: SamlProvider, max_age: float) -> "Idp":
        url, asked = provider.metadata_url, self._clock.monotonic()
        known = self._published.setdefault(
            (url, provider.ca_file, provider.issuer), _Published(ProviderHttpClient(provider.ca_file))
        )
        if asked - known.fetched >= max_age:
            async with known.fetching:
                # Whoever waited while another asked takes that one's result.
                if known.tried < asked:
                    await asyncio.sleep(max(known.tried + FETCH_GAP_SECONDS - self._clock.monotonic(), 0))
                    await self._fetch(provider, known)
        if known.idp is None or self._clock.monotonic() - known.fetched >= STALE_SECONDS:
            raise Refused(Code.PROVIDER, known.failure)
        return known.idp

    async def _fetch(self, provider: SamlProvider, known: _Published) -> None:
        url = provider.metadata_url
        try:
            status, data = await known.web.fetch("GET", url, "application/samlmetadata+xml, application/xml, */*")
            if status != 200:
                raise ValueError(f"it answered {status}")
            known.idp = await asyncio.to_thread(_described, data, provider.issuer)
            known.fetched = self._clock.monotonic()
        except (Refused, ValueError) as error:
            known.failure = str(error if isinstance(error, Refused) else failed(url, error))
            log.warning("%r", known.failure)
        known.tried = self._clock.monotonic()
