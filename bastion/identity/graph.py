import asyncio
import math
import re
from pathlib import Path

from bastion.base.clock import Clock
from bastion.config.providers import GraphAccess
from bastion.identity.web import ProviderHttpClient, failed
from protocols.contract import Code, Refused
from protocols.settings.secret import SecretError

MAX_PAGES = 100
SECONDS = 25
# This is well inside the hour that Entra's tokens last.
TOKEN_SECONDS = 600


class Graph:
    """A client of Microsoft Graph, for the groups that Entra leaves out of a token when there are too many.

    The user's token says where to ask. That is ignored: only the configured address ever sees our access token.
    """

    def __init__(self, access: GraphAccess, ca_file: Path | None, folder: Path, clock: Clock) -> None:
        self._access = access
        self._web = ProviderHttpClient(ca_file)
        self._folder = folder
        self._clock = clock
        self._token = ""
        self._token_time = -math.inf

    async def groups(self, object_id: object) -> list[str]:
        """Returns all of a user's groups, nested ones too, or raises Refused. It never returns only some."""
        if not isinstance(object_id, str) or not re.fullmatch(r"[0-9a-fA-F-]{36}", object_id):
            raise Refused(Code.CLAIM, "the provider sent no object id to ask about; with OIDC, add the `profile` scope")
        try:
            async with asyncio.timeout(SECONDS):
                return await self._pages(object_id)
        except TimeoutError:
            raise failed(self._access.url, "no answer in time") from None
        except Refused:
            # A permission that is granted later shows only in a new token.
            self._token_time = -math.inf
            raise

    async def _pages(self, object_id: str) -> list[str]:
        root, wanted = self._access.url.rstrip("/"), self._access.group_name
        headers = {"Authorization": f"Bearer {await self._access_token()}"}
        url: object = f"{root}/v1.0/users/{object_id}/transitiveMemberOf?$select={wanted}&$top=999"
        groups: list[str] = []
        for _ in range(MAX_PAGES):
            page = await self._web.json("GET", url, headers=headers)
            listed = page.get("value")
            if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
                raise failed(root, "its answer is not a list of groups")
            # Directory roles and administrative units come in the same list.
            names = (item.get(wanted) for item in listed if item.get("@odata.type") == "#microsoft.graph.group")
            groups += [name for name in names if isinstance(name, str)]
            if (url := page.get("@odata.nextLink")) is None:
                if not groups:
                    raise failed(root, f"it shows no group's {wanted}; check the application's permissions")
                return groups
            if not str(url).startswith(f"{root}/"):
                raise failed(root, "its next page is at another address")
        raise failed(root, f"its answer has more than {MAX_PAGES} pages")

    async def _access_token(self) -> str:
        access = self._access
        if self._clock.monotonic() - self._token_time > TOKEN_SECONDS:
            assert access.client_secret
            try:
                secret = await asyncio.to_thread(access.client_secret.read, self._folder)
            except SecretError as error:
                raise Refused(Code.PROVIDER, f"the bastion's secret for it cannot be read: {error}") from None
            form = {
                "grant_type": "client_credentials",
                "client_id": access.client_id,
                "client_secret": secret,
                "scope": f"{access.url.rstrip('/')}/.default",
            }
            token = (await self._web.json("POST", access.token_url, data=form)).get("access_token")
            if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token):
                raise failed(access.token_url, "it sent no access token")
            self._token, self._token_time = token, self._clock.monotonic()
        return self._token
