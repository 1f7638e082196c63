"""The pages of a sign-in."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from bastion.core import Core
from bastion.identity.sign_in import SECONDS


class Pages:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._templates = Environment(
            loader=PackageLoader("bastion.console"), autoescape=True, undefined=StrictUndefined, auto_reload=False
        )

    def _page(self, name: str, status: int = 200, **values: object) -> Response:
        return HTMLResponse(self._templates.get_template(f"{name}.html").render(values), status)

    @property
    def _secure(self) -> bool:
        return (self._core.in_force.settings.server.console_url or "").startswith("https:")

    @property
    def _cookie(self) -> str:
        # The prefix keeps a sibling domain from planting one.
        return "__Host-bastion-sign-in" if self._secure else "bastion-sign-in"

    def problem(self, message: str, status: int) -> Response:
        return self._page("problem", status, message=message)

    async def home(self, request: Request, client: str) -> Response:
        server = self._core.in_force.settings.server
        return self._page("home", host=server.hostnames[0], port=server.ssh_port)

    async def style(self, request: Request, client: str) -> Response:
        return Response(self._templates.get_template("style.css").render(), media_type="text/css")

    async def login(self, request: Request, client: str) -> Response:
        link, providers = request.path_params["link"], list(self._core.in_force.settings.people)
        chosen = providers[0] if len(providers) == 1 else request.query_params.get("provider")
        if chosen is None:
            await self._core.sign_ins.client_of(link)
            return self._page("choose", providers=providers)
        url, cookie = await self._core.sign_ins.send_away(link, chosen)
        response = RedirectResponse(url, 303)
        response.set_cookie(self._cookie, cookie, SECONDS, secure=self._secure, httponly=True, samesite="lax")
        return response

    async def callback(self, request: Request, client: str) -> Response:
        shown = await self._core.sign_ins.come_back(request.cookies.get(self._cookie, ""), request.query_params)
        response = self._page("code", user=shown.user, address=shown.client.rpartition(":")[0], code=shown.code)
        response.delete_cookie(self._cookie, secure=self._secure, httponly=True)
        return response
