import asyncio
from collections.abc import Callable

import asyncssh

from protocols.contract import Code, Proof, Refused
from protocols.ssh.authenticator import CONNECTOR, ConnectorLogin, PendingSignIn, SshAuthenticator
from protocols.ssh.internals import ServerConnection, decode_offer

MAX_KEYS = 20

Challenge = bool | tuple[str, str, str, list[tuple[str, bool]]]


class SshLogin(asyncssh.SSHServer):
    """One connection's login, by key or certificate or else by link and code, as the callbacks that asyncssh makes."""

    def __init__(
        self,
        authenticator: SshAuthenticator,
        client: str,
        options: asyncssh.SSHServerConnectionOptions,
        seconds: float,
        done: Callable[[Proof | None], None],
        may_wait: Callable[[], bool],
    ) -> None:
        """`done` is called once: with the proof, or with None if the connection ended first or is a connector's."""
        self._authenticator = authenticator
        self._client = client
        self._done: Callable[[Proof | None], None] | None = done
        self._proof: Proof | None = None
        self._name = ""
        self._connector: ConnectorLogin | None = None
        # This is set once a connector has logged in.
        self.connector: ConnectorLogin | None = None
        self._sign_in: PendingSignIn | None = None
        self._may_wait = may_wait
        self._prompted = self.waiting = False
        self._offers: set[bytes] = set()
        self._tries = 0
        self._refusals_sent: set[str] = set()
        self.connection = ServerConnection(options, self, self._check_key)
        self._timer = self._start_timer(seconds)

    def _start_timer(self, seconds: float) -> asyncio.TimerHandle:
        reason = f"login took longer than {seconds:g} seconds"
        return asyncio.get_running_loop().call_later(seconds, self._disconnect, Code.LOGIN_TIME, reason)

    def _disconnect(self, code: Code, reason: str) -> None:
        self._authenticator.turn_away(self._client, Refused(code, reason))
        self.connection.hang_up(f"bastion: {reason}")

    def _send_refusal(self, refusal: Refused) -> None:
        """A banner shows even in BatchMode, where a bare failure would say only 'Permission denied'."""
        if refusal.code not in self._refusals_sent:
            self._refusals_sent.add(refusal.code)
            self._authenticator.turn_away(self._client, refusal)
            self.connection.send_auth_banner(f"bastion: {refusal}\n")

    def _finish(self, proof: Proof | None) -> None:
        self._timer.cancel()
        done, self._done = self._done, None
        if done:
            done(proof)

    def begin_auth(self, username: str) -> bool:
        self._name = username
        return True

    def auth_completed(self) -> None:
        if self._proof is None:
            self.connector = self._connector
            if self.connector is None:
                self.connection.abort()
        self._finish(self._proof)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._done and self._offers and not self._refusals_sent:
            self._authenticator.turn_away(self._client, Refused(Code.UNKNOWN_KEY, "no key that was offered signed in"))
        self._finish(None)

    def public_key_auth_supported(self) -> bool:
        return True

    async def _check_key(self, blob: bytes, verify: Callable[[asyncssh.SSHKey], bool] | None) -> bool:
        self._offers.add(blob)
        self._tries += 1
        if len(self._offers) > MAX_KEYS or self._tries > 3 * MAX_KEYS:
            self._refusals_sent.add(Code.TOO_MANY_KEYS)
            self._disconnect(Code.TOO_MANY_KEYS, f"more than {MAX_KEYS} keys were offered; set IdentitiesOnly=yes")
            return False
        offer = decode_offer(blob)
        if offer is None:
            return False
        if self._name.startswith(CONNECTOR):
            connector = self._authenticator.connector(self._name.removeprefix(CONNECTOR), offer, self._client)
            if connector is None or verify is None:
                return connector is not None
            self._connector = connector if verify(offer.key) else None
            return self._connector is not None
        try:
            log_in = await self._authenticator.examine(offer, self._client)
            if log_in is None or verify is None:
                return log_in is not None
            if not verify(offer.key):
                return False
            self._proof = await log_in()
        except Refused as refusal:
            self._send_refusal(refusal)
            return False
        return True

    def kbdint_auth_supported(self) -> bool:
        # A link is handed out once a connection, so that asking again does not buy more guesses or time.
        # Signing in again would not get a locked user any further.
        pointless = self._prompted or Code.LOCKED in self._refusals_sent or self._name.startswith(CONNECTOR)
        return self._authenticator.signs_in and not pointless

    async def get_kbdint_challenge(self, username: str, lang: str, submethods: str) -> Challenge:
        self._prompted = True
        try:
            if not self._may_wait():
                raise Refused(Code.THROTTLED, "too many people are signing in; try again shortly")
            self.waiting = True
            self._sign_in = await self._authenticator.sign_in(self._client)
        except Refused as refusal:
            self._send_refusal(refusal)
            return False
        self._timer.cancel()
        self._timer = self._start_timer(self._sign_in.seconds)
        # A route leads to a host, and `bastion login` signs in under the name `bastion` and needs no agent.
        for_verbs = self._name != "bastion" and "+" not in self._name
        return "", "", "", [((self._sign_in.advice if for_verbs else "") + self._sign_in.prompt, True)]

    async def validate_kbdint_response(self, username: str, responses: asyncssh.auth.KbdIntResponse) -> Challenge:
        if self._sign_in is None or len(responses) != 1:
            return False
        try:
            self._proof = await self._sign_in.redeem(responses[0])
        except Refused as refusal:
            if refusal.code == Code.WRONG_CODE:
                return "", "", "", [(f"{refusal}\n{self._sign_in.prompt}", True)]
            # A client that cannot ask for a code was kept out by what it has already been told.
            if refusal.code != Code.NO_CODE or not self._refusals_sent:
                self._send_refusal(refusal)
            return False
        return True
