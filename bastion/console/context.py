import re

from starlette.requests import Request
from starlette.responses import Response

from bastion.console.rendering import Templates
from bastion.identity.browsers import BrowserLogins
from bastion.services import Services


class ConsoleContext:
    """What every page shares: the services, the templates, the browser logins, and the rules for cookies."""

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

    def _name(self, label: str) -> str:
        # The prefix keeps a sibling domain from planting one. By `bastion`, a proxy on this host knows to strip it.
        return f"__Host-bastion-{label}" if self._secure else f"bastion-{label}"

    def cookie(self, request: Request, label: str) -> str:
        """A cookie's value, which is empty if there are two, since one of them was planted."""
        pairs = (pair.partition("=") for header in request.headers.getlist("Cookie") for pair in header.split(";"))
        name = self._name(label)
        return request.cookies.get(name, "") if sum(key.strip() == name for key, _, _ in pairs) == 1 else ""

    def cookies(self, request: Request, family: str) -> dict[str, str]:
        """The cookies whose labels begin with `family`, by label. Browsers send the oldest first."""
        start = self._name(family)
        labels = (family + name.removeprefix(start) for name in request.cookies if name.startswith(start))
        ours = (label for label in labels if re.fullmatch(r"[a-z0-9-]+", label))
        return {label: value for label in ours if (value := self.cookie(request, label))}

    def set_cookie(self, response: Response, label: str, value: str, seconds: int | None) -> None:
        # Lax, so that a link in a notification opens signed in.
        response.set_cookie(self._name(label), value, seconds, secure=self._secure, httponly=True, samesite="lax")
