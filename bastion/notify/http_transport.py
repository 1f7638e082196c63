import contextlib
import re
import ssl
from collections.abc import Awaitable, Callable
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import partial

import httpx

from bastion.base.clock import Clock
from bastion.base.http_stack import preload_http
from bastion.config.notify import ReceiverSettings, proxy_url, receiver_url, signing_key
from bastion.config.secret import Secrets
from bastion.notify import webhook
from bastion.notify.failure import LONGEST_ASKED, Undelivered, network_cause, read_secret

# These statuses are about the receiver, and any other message would get the same.
_NOT_THE_MESSAGE = frozenset((401, 404, 405, 407, 408, 410, 429, 502, 503, 504))


def retry_after(header: str, now: float) -> float:
    """Seconds or a date (RFC 9110, section 10.2.3)."""
    try:
        if re.fullmatch(r"[0-9]+", header.strip()):
            seconds = float(header)
        else:
            moment = parsedate_to_datetime(header)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - now
    except (ValueError, OverflowError):
        return 0
    return min(max(seconds, 0), LONGEST_ASKED)


class HttpTransport:
    """The HTTP client of one Slack or webhook receiver. Its errors never contain the address, which is a secret."""

    def __init__(self, receiver: ReceiverSettings, secrets: Secrets, clock: Clock) -> None:
        self._receiver = receiver
        self._secrets = secrets
        self._clock = clock

    async def prepare(self, message_id: str, content: bytes) -> Callable[[ssl.SSLContext], Awaitable[None]]:
        """Fetches the secrets, and returns what makes the attempt."""
        receiver, secrets = self._receiver, self._secrets
        url = await read_secret(secrets, "url", receiver.url, receiver_url)
        proxy = await read_secret(secrets, "proxy", receiver.proxy, proxy_url) if receiver.proxy else None
        if proxy and not url.lower().startswith("https:"):
            raise Undelivered("a `proxy` would see an http:// address and its messages in clear")
        headers = {"Content-Type": "application/json", "User-Agent": "bastion", "Accept-Encoding": "identity"}
        if receiver.kind == "webhook":
            signing = {"secret": receiver.secret, "old_secret": receiver.old_secret}
            keys = [await read_secret(secrets, key, secret, signing_key) for key, secret in signing.items() if secret]
            headers |= webhook.headers(message_id, self._clock.now(), content, keys)
        await preload_http()
        return partial(self._send, url, proxy, headers, content)

    async def _send(
        self, url: str, proxy: str | None, headers: dict[str, str], content: bytes, tls: ssl.SSLContext
    ) -> None:
        try:
            route = proxy and httpx.Proxy(proxy, ssl_context=tls if proxy.lower().startswith("https:") else None)
            client = httpx.AsyncClient(verify=tls, proxy=route, trust_env=False, follow_redirects=False, timeout=None)
            async with client, client.stream("POST", url, headers=headers, content=content) as response:
                if not response.is_success:
                    raise await self._failure(response)
        except httpx.ProxyError:
            raise Undelivered("the proxy refused to connect") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            vague = "it gave no proper answer" if isinstance(error, httpx.ProtocolError) else "it cannot be reached"
            raise Undelivered(network_cause(error) or vague) from None

    async def _failure(self, response: httpx.Response) -> Undelivered:
        status = response.status_code
        cause = f"it answered {status}"
        if status < 400:
            cause += ", and redirects are not followed"
        elif self._receiver.kind == "slack":
            cause += await _slack_error(response)
        wait = retry_after(response.headers.get("Retry-After", ""), self._clock.now())
        return Undelivered(cause, rejected=status >= 400 and status not in _NOT_THE_MESSAGE, wait=wait)


async def _slack_error(response: httpx.Response) -> str:
    """Slack's error code, like `channel_is_archived`. Other bodies are dropped, since they may quote the address."""
    with contextlib.suppress(httpx.HTTPError):
        async for start in response.aiter_raw():
            return f" ({start.decode()})" if re.fullmatch(rb"[a-z_]{1,40}", start) else ""
    return ""
