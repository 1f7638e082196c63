"""What every page shares, and the console's cookies."""

import re

from starlette.requests import Request
from starlette.responses import Response

from bastion.console.rendering import Templates
from bastion.identity.browsers import BrowserLogins
from bastion.services import Services


class Site:
    def __init__(self, services: Services) -> None:
        self.services = services
        self.templates = Templates(services.clock)
        self.browsers = BrowserLogins(
            services.storage.store, services.logins, services.revocations, services.audit, services.clock
        )

    @property
    def url(self) -> str:
        return self.services.config.settings.server.console_url or ""

    @property
    def _secure(self) -> bool:
        return self.url.startswith("https:")

    def _name(self, purpose: str) -> str:
        # The prefix keeps a sibling domain from planting one. By `bastion`, a proxy on this host knows to strip it.
        return f"__Host-bastion-{purpose}" if self._secure else f"bastion-{purpose}"

    def cookie(self, request: Request, purpose: str) -> str:
        """Empty if there are two, since one of them was planted."""
        pairs = (pair.partition("=") for header in request.headers.getlist("Cookie") for pair in header.split(";"))
        name = self._name(purpose)
        return request.cookies.get(name, "") if sum(key.strip() == name for key, _, _ in pairs) == 1 else ""

    def cookies(self, request: Request, family: str) -> dict[str, str]:
        """Those whose purposes begin with `family`, by purpose. Browsers send the oldest first."""
        start = self._name(family)
        purposes = (family + name.removeprefix(start) for name in request.cookies if name.startswith(start))
        ours = (purpose for purpose in purposes if re.fullmatch(r"[a-z0-9-]+", purpose))
        return {purpose: value for purpose in ours if (value := self.cookie(request, purpose))}

    def set_cookie(self, response: Response, purpose: str, value: str, seconds: int | None) -> None:
        # Lax, so that a link in a notification opens signed in.
        response.set_cookie(self._name(purpose), value, seconds, secure=self._secure, httponly=True, samesite="lax")
