"""A refusal as the API server would word one."""

import contextlib
import json
import re
from http import HTTPStatus

from protocols.http.sliced_json import loads

_REASONS = {code: HTTPStatus(code).phrase.replace(" ", "") for code in (400, 401, 403, 404, 429, 503)}
_REASONS |= {413: "RequestEntityTooLarge", 422: "Invalid"}


def failure(code: int, message: str) -> bytes:
    facts = {"status": "Failure", "message": message, "reason": _REASONS.get(code, "InternalError"), "code": code}
    return json.dumps({"kind": "Status", "apiVersion": "v1", "metadata": {}, **facts}).encode()


def without_quotes(code: int, original: bytes) -> bytes:
    """Rewrites a write's error, which may quote the whole object as text in which no field can be found."""
    causes: list[str] = []
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        causes = [f"{cause['field']}: {cause['reason']}" for cause in loads(original)["details"]["causes"]]
    named = ", ".join(cause for cause in causes if re.fullmatch(r"[\w.\[\]/-]+: \w+", cause)) or "no field named"
    return failure(code, f"bastion: the server refused this ({named}); its words may quote masked values")
