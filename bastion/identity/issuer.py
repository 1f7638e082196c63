"""What an OIDC issuer publishes (OpenID Connect Discovery 1.0), and the checking of its tokens."""

import asyncio
import logging
import math
from pathlib import Path
from typing import Any

import orjson
from joserfc import jws
from joserfc.errors import JoseError
from joserfc.jwk import Key, import_key

from bastion.base.clock import Clock, stamp
from bastion.config.providers import GraphAccess
from bastion.identity.graph import Graph
from bastion.identity.web import ProviderHttpClient
from protocols.contract import Code, Refused

# Only public-key algorithms: with HMAC, or none, anyone who can read the keys could sign.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519")
MAX_TOKEN_BYTES = 48 * 1024
FRESH_SECONDS = 600
# While the provider is down, its last keys serve for this long.
STALE_SECONDS = 6 * 3600
# Tokens that name unknown keys cannot make us fetch more often than this.
FETCH_GAP_SECONDS = 2
SKEW_SECONDS = 60

Claims = dict[str, Any]
log = logging.getLogger(__name__)


def _parse(token: str) -> tuple[jws.CompactSignature, Claims]:
    try:
        if len(token) > MAX_TOKEN_BYTES:
            raise Refused(Code.MALFORMED, f"the token is longer than {MAX_TOKEN_BYTES} bytes")
        signed = jws.extract_compact(token.encode(), registry=_registry())
        claims = orjson.loads(signed.payload)
        if not isinstance(claims, dict) or not isinstance(signed.headers(), dict):
            raise ValueError
    except (JoseError, ValueError, TypeError, RecursionError):
        raise Refused(Code.MALFORMED, "the token is not a signed JWT") from None
    return signed, claims


def _registry() -> jws.JWSRegistry:
    # Providers add headers of their own, which RFC 7515 says to ignore.
    registry = jws.JWSRegistry(algorithms=list(ALGORITHMS), strict_check_header=False)
    registry.max_header_length = MAX_TOKEN_BYTES
    return registry


def peek(token: str) -> Claims:
    """Unchecked, and good only for choosing who should check it."""
    return _parse(token)[1]


def audiences(claims: Claims) -> list[object]:
    audience = claims.get("aud")
    return audience if isinstance(audience, list) else [audience]


def same_issuer(one: object, other: str) -> bool:
    return isinstance(one, str) and one.rstrip("/") == other.rstrip("/")


class Issuer:
    def __init__(self, url: str, ca_file: Path | None, clock: Clock) -> None:
        self.url = url
        self._web = ProviderHttpClient(ca_file)
        self._clock = clock
        self._metadata: Claims = {}
        self._keys: list[Key] = []
        self._fetched = self._tried = -math.inf
        self._failure = ""
        self._fetching = asyncio.Lock()

    async def call(self, method: str, url: object, **options: Any) -> Claims:
        """One request to the provider, for a JSON object."""
        return await self._web.json(method, url, **options)

    async def metadata(self) -> Claims:
        await self._refresh(if_before=self._clock.monotonic() - FRESH_SECONDS)
        return self._metadata

    async def _refresh(self, *, if_before: float, insist: bool = False) -> None:
        if self._fetched > if_before:
            return
        # Someone else is already asking, and what we have is good enough meanwhile.
        if self._fetching.locked() and not insist and self._usable():
            return
        async with self._fetching:
            wait = self._tried + FETCH_GAP_SECONDS - self._clock.monotonic()
            if self._fetched <= if_before and (wait <= 0 or (insist and self._tried <= if_before)):
                await asyncio.sleep(max(wait, 0))
                await self._fetch()
        if not self._usable():
            raise Refused(Code.PROVIDER, self._failure)

    def _usable(self) -> bool:
        return self._clock.monotonic() - self._fetched < STALE_SECONDS

    async def _fetch(self) -> None:
        try:
            metadata = await self.call("GET", self.url.rstrip("/") + "/.well-known/openid-configuration")
            if not same_issuer(metadata.get("issuer"), self.url):
                raise Refused(Code.PROVIDER, f"the provider at {self.url} calls itself {metadata.get('issuer')!r}")
            listed = (await self.call("GET", metadata.get("jwks_uri"))).get("keys")
            self._keys = list(filter(None, map(_signing_key, listed if isinstance(listed, list) else [])))
            self._metadata, self._fetched = metadata, self._clock.monotonic()
            self._failure = "" if self._keys else f"the provider at {self.url} lists no signing key that can be used"
        except Refused as refusal:
            log.warning("%r", str(refusal))
            self._failure = str(refusal)
        self._tried = self._clock.monotonic()

    async def verify(self, token: str, audience: str) -> Claims:
        signed, claims = _parse(token)
        asked = self._clock.monotonic()
        if signed.headers().get("alg") not in ALGORITHMS:
            raise Refused(Code.SIGNATURE, "the token is not signed with a public-key algorithm")
        await self.metadata()
        if not self._signed_by_us(signed):
            # The provider may have rotated its keys since we looked.
            await self._refresh(if_before=asked, insist=True)
            if not self._signed_by_us(signed):
                if self._failure:
                    raise Refused(Code.PROVIDER, f"the token's key is not known, and {self._failure}")
                raise Refused(Code.SIGNATURE, f"the token is not signed by any key of {self.url}")
        if not same_issuer(claims.get("iss"), self.url):
            raise Refused(Code.FOREIGN, f"the token is from {str(claims.get('iss'))[:200]!r}, not from {self.url}")
        if audience not in audiences(claims):
            raise wrong_audience(claims, audience)
        self._check_times(claims)
        if not isinstance(claims.get("sub"), str) or not claims["sub"]:
            raise Refused(Code.CLAIM, "the token has no `sub` claim")
        return claims

    def _signed_by_us(self, signed: jws.CompactSignature) -> bool:
        for key in self._keys:
            try:
                if signed.headers().get("kid") in (None, key.kid) and jws.validate_compact(
                    signed, key, registry=_registry()
                ):
                    return True
            except (JoseError, ValueError, TypeError):
                continue
        return False

    def _check_times(self, claims: Claims) -> None:
        now = self._clock.now()
        expires, begins = claims.get("exp"), claims.get("nbf", claims.get("iat", 0))
        if not (isinstance(expires, int | float) and isinstance(begins, int | float)) or not (
            0 <= expires < 1e11 and 0 <= begins < 1e11
        ):
            raise Refused(Code.CLAIM, "the token's `exp`, `nbf` or `iat` is missing or is not a time")
        clock = f"the bastion's clock says {stamp(now)}"
        if now >= expires:
            raise Refused(Code.EXPIRED, f"the token expired at {stamp(expires)}; {clock}")
        if now < begins - SKEW_SECONDS:
            raise Refused(Code.EARLY, f"the token is not valid until {stamp(begins)}; {clock}")


def wrong_audience(claims: Claims, wanted: str) -> Refused:
    return Refused(
        Code.AUDIENCE, f"the token's audience is {str(claims.get('aud'))[:200]!r}; ask for one for {wanted!r}"
    )


def _signing_key(data: Any) -> Key | None:
    """A key of a type that we do not know must not spoil the rest of the set."""
    try:
        return import_key(data) if data["kty"] != "oct" and data.get("use", "sig") == "sig" else None
    except (JoseError, ValueError, TypeError, KeyError):
        return None


class Issuers:
    """Keeps each issuer, and so its keys, across reloads."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._known: dict[tuple[str, Path | None], Issuer] = {}
        self._graphs: dict[tuple[GraphAccess, Path | None], Graph] = {}

    def get(self, url: str, ca_file: Path | None) -> Issuer:
        if (url, ca_file) not in self._known:
            self._known[url, ca_file] = Issuer(url, ca_file, self._clock)
        return self._known[url, ca_file]

    def graph(self, access: GraphAccess, ca_file: Path | None, folder: Path) -> Graph:
        return self._graphs.setdefault(
            (access, ca_file), Graph(access, ProviderHttpClient(ca_file), folder, self._clock)
        )
