"""`[targets.NAME]` in bastion.toml, for HTTP and what rides on it."""

import re
from functools import cached_property
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, model_validator

from bastion.config.connectors import ViaConnector
from protocols.http.headers import OURS_TO_SET
from protocols.http.model import HttpSettings
from protocols.settings.model import Seconds, Text, lower, lower_keys
from protocols.settings.secret import Location, Secret
from protocols.settings.values import Endpoint, Size, endpoint


def _url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not re.fullmatch(r"[!-~]+", text) or re.search("[?#@]", text):
        raise ValueError('write it like "https://HOST[:PORT][/PATH]"; a credential goes in `headers`')
    endpoint(parts.netloc, 80)
    return text


def _header(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9!#$%&'*+.^_`|~-]+", name) or name in OURS_TO_SET:
        raise ValueError(f"{name!r} is not a header that a target can set")
    return name


class HttpTarget(ViaConnector):
    protocol: Literal["http", "elasticsearch", "mcp", "llm", "kubernetes"]
    url: Annotated[Text, AfterValidator(_url)]
    headers: Annotated[dict[Annotated[str, AfterValidator(_header)], Secret], BeforeValidator(lower_keys)] = Field({})
    tls: Annotated[Literal["verify-full", "require"], BeforeValidator(lower)] = "verify-full"
    ca_file: Location | None = None
    cert_file: Location | None = None
    key_file: Location | None = None
    # A cookie that the target gives for the bastion's credential is as good as that credential.
    cookies: StrictBool = False
    record: Size = 1 << 20
    max_message: Annotated[Size, AfterValidator(lambda size: min(size or 1 << 30, 1 << 30))] = 32 << 20

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("`key_file` needs `cert_file`")
        return self

    @cached_property
    def address(self) -> Endpoint:
        parts = urlsplit(self.url)
        return endpoint(parts.netloc, 443 if parts.scheme == "https" else 80)

    @cached_property
    def for_handler(self) -> HttpSettings:
        own = {key: getattr(self, key) for key in type(self).model_fields.keys() - HttpTarget.model_fields.keys()}
        return HttpSettings(self.protocol, self.url, self.cookies, self.max_message or 0, **own)


class LlmTarget(HttpTarget):
    mask_prompts: StrictBool = True


class McpTarget(HttpTarget):
    # How long a held call that asked for no progress waits, before it is told to try again.
    patience: Seconds = 25


class KubernetesTarget(HttpTarget):
    # Put before the user's name and each of their groups, when the bastion impersonates them.
    prefix: str = ""


KINDS: dict[str, type[HttpTarget]] = {
    **dict.fromkeys(("http", "elasticsearch"), HttpTarget),
    "mcp": McpTarget,
    "llm": LlmTarget,
    "kubernetes": KubernetesTarget,
}
