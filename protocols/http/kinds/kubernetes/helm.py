"""Handles Helm's releases, each of which it keeps in a Secret.

Helm ignores a release that it cannot decode, so it is either shown them or refused. A Secret's type cannot be changed,
which lets a grant reveal releases alone.
"""

import contextlib
import re
from dataclasses import replace
from urllib.parse import urlencode

from protocols.contract import FieldMasks
from protocols.http.kinds.kubernetes import secrets
from protocols.http.kinds.kubernetes.bodies import RequestBody
from protocols.http.kinds.kubernetes.calls import ApiCall
from protocols.http.model import Request
from protocols.http.sliced_json import loads

KIND = "helm"
_TYPE = "helm.sh/release.v1"
_PREFIX = "sh.helm.release.v1."
# This term goes first in a selector, where nothing before it can escape it.
_TERM = f"type={_TYPE}"
_OWNER = re.compile(r"(?:^|,)\s*owner\s*(?:==?\s*helm|in\s*\(\s*helm\s*\))\s*(?:,|$)")
_MASKED = (
    "helm's releases are Secrets, which are masked for you, so it would find none; "
    f'ask for a grant with `reveal = ["{KIND}"]`'
)


def _is_from_helm(request: Request, call: ApiCall, body: RequestBody) -> bool:
    """Whether a request comes from helm or a program built on it. kubectl works with masked releases."""
    if not secrets.is_secret(call) or request.header("user-agent").startswith("kubectl"):
        return False
    if call.verb == "list":
        whole = "as=" not in request.header("accept")
        return whole and any(map(_OWNER.search, request.values("labelSelector")))
    return call.name.startswith(_PREFIX) if call.verb == "get" else call.verb == "create" and _is_release(body.document)


def _is_release(secret: object) -> bool:
    return isinstance(secret, dict) and secret.get("type") == _TYPE


def leak(fields: FieldMasks, request: Request, call: ApiCall, body: RequestBody) -> str | None:
    """Why helm is refused, if it is. That includes an install, since it takes a masked history for an empty one."""
    masked = fields.revealed.isdisjoint((KIND, secrets.KIND))
    return _MASKED if masked and _is_from_helm(request, call, body) else None


def is_granted(fields: FieldMasks, call: ApiCall) -> bool:
    return secrets.is_secret(call) and KIND in fields.revealed and secrets.KIND not in fields.revealed


def narrowed(request: Request, call: ApiCall) -> Request:
    """Anyone can label a Secret as helm's, so helm's own list is limited to the type of releases."""
    if call.verb != "list" or not _is_from_helm(request, call, RequestBody()):
        return request
    others = [pair for pair in request.parameters if pair[0] != "fieldSelector"]
    selector = ",".join(filter(None, (_TERM, request.first("fieldSelector"))))
    return replace(request, query=urlencode([*others, ("fieldSelector", selector)]))


def lists_only_releases(request: Request, call: ApiCall) -> bool:
    """Whether a list or a watch selects only releases. The server ignores a selector beside a name."""
    return call.verb in ("list", "watch") and not call.name and request.first("fieldSelector").split(",")[0] == _TERM


def is_one_release(body: bytes) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        return _is_release(loads(body))
    return False
