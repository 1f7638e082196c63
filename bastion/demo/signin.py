"""Signing an account in as a person would: ssh shows a link, a browser follows it, the code goes back."""

import re
import shlex

import asyncssh
import click
import httpx

from bastion.demo.provider import DemoAccount


class _SigningInClient(asyncssh.SSHClient):
    def __init__(self, account: DemoAccount, password: str) -> None:
        self._form = {"account": account.name, "password": password}
        self.problem = ""

    def kbdint_auth_requested(self) -> str | None:
        return None if self.problem else ""

    async def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: asyncssh.auth.KbdIntPrompts
    ) -> list[str] | None:
        if not prompts:
            return []
        shown = " ".join([instructions, *(prompt for prompt, _ in prompts)])
        if link := re.search(r"http://\S+/login/[\w-]+", shown):
            async with httpx.AsyncClient(follow_redirects=True, trust_env=False, timeout=60) as browser:
                page = await browser.get(link[0])
                if page.is_success:
                    page = await browser.post(page.url, data=self._form)
            if code := re.search(r'<code id="code">([^<]+)</code>', page.text):
                return [code[1]]
            shown = f"{page.url.path} answered {page.status_code}"
        self.problem = shown
        return None


async def certify(account: DemoAccount, password: str, public_key: str, host: str, port: int, trust: str) -> str:
    """The certificate's line. `trust` is the bastion's known_hosts text."""
    client = _SigningInClient(account, password)
    try:
        async with asyncssh.connect(
            host,
            port,
            username=account.name,
            client_factory=lambda: client,
            known_hosts=trust.encode(),
            preferred_auth="keyboard-interactive",
            client_keys=None,
            agent_path=None,
            gss_host=None,
            x509_trusted_certs=None,
            config=None,
        ) as connection:
            answer = await connection.run(shlex.join(["login", "--key", public_key]), stdin=asyncssh.DEVNULL)
    except (OSError, asyncssh.Error, httpx.HTTPError) as error:
        raise click.ClickException(f"The {account.name} could not sign in: {client.problem or error}") from None
    if answer.exit_status != 0:
        raise click.ClickException(f"The {account.name} got no certificate: {answer.stderr!s}")
    return str(answer.stdout)
