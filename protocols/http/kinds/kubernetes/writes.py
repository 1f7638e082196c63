"""Finds the writes that would show a masked value, and describes writes for the write-back guard."""

import base64
import contextlib
import re
from collections.abc import Iterator
from typing import Any

from protocols.contract import FieldMasks, JsonLayout, JsonPlace, Write
from protocols.http import assignments
from protocols.http.assignments import Field
from protocols.http.kinds.kubernetes import secrets
from protocols.http.kinds.kubernetes.bodies import RequestBody
from protocols.http.kinds.kubernetes.calls import ApiCall
from protocols.http.model import Request
from protocols.http.writes import WriteBuilder, erased_by
from protocols.transport import scanning

_COPIED = "a JSON patch could show masked values with copy, move or test; use add, replace and remove"
_ERASURE = "set that key alone to null, with `kubectl patch`"
_HARMLESS_TEST = re.compile(r"/metadata/(resourceVersion|uid|generation|name|finalizers(/[0-9]+)?)")
_WAS_READ = re.compile(rb'resourceVersion|"uid": ?"[0-9a-f]')
_MASKED_SECRET = re.compile(rb"%b|(?<!\*)%b(?!\*)" % (secrets.STAND_IN, re.escape(secrets.STARS)))
# A Secret's values are only ever masked by the stand-in, so any other stars in a password are real.
_STANDING_IN = JsonLayout(places=(JsonPlace(("*",), secrets.KIND, b'"%b"' % secrets.STAND_IN),))
_STARS = re.compile(rb"\*+@|\*{3,}")


def hides_fields(fields: FieldMasks) -> bool:
    return any(kind not in fields.revealed for _, kind in fields.masked)


def hides_values(fields: FieldMasks, call: ApiCall) -> bool:
    """Whether the object may have a value that is masked by its place, and would show if it were moved."""
    return hides_fields(fields) or (secrets.is_secret(call) and secrets.KIND not in fields.revealed)


def leak(fields: FieldMasks, request: Request, call: ApiCall, body: RequestBody) -> str | None:
    if not (call.stores and hides_values(fields, call)):
        return None
    copies = isinstance(body.document, list) and any(map(_reads, body.document))
    return _COPIED if copies or (body.unread and "json-patch" in request.header("content-type").lower()) else None


def _reads(operation: Any) -> bool:
    if not isinstance(operation, dict) or any(key != key.lower() for key in operation):
        return True
    if operation.get("op") == "test":
        return not _HARMLESS_TEST.fullmatch(str(operation.get("path")))
    return operation.get("op") not in ("add", "replace", "remove")


def described(guarded: bool, request: Request, call: ApiCall, body: RequestBody) -> Iterator[Write]:
    """What a request would store. A Secret is checked even if writes are not `guarded`. It blocks."""
    if not (call.stores and (guarded or secrets.is_secret(call))):
        return
    texts = [(path, value.encode(errors="replace")) for path, value in _fields(body) if isinstance(value, str)]
    encoded = list(_decoded(call, texts))
    if secrets.is_secret(call):
        values = [(("data",), body.text)] if body.unread else [*encoded, *texts]
        stand_in = secrets.STAND_IN.decode()
        masked = ((path or ("data",), stand_in) for path, text in values if scanning.search(_MASKED_SECRET, text))
        yield Write("the Secret", assignments.as_json(masked), layout=_STANDING_IN)
    if not guarded:
        return
    was_read = scanning.search(_WAS_READ, body.text) is not None
    # A null in a patch is how a key is removed, unless the patch was built from what was shown.
    erased = frozenset("*") if call.verb == "patch" and not was_read else erased_by(request)
    is_new = call.verb == "create" and not was_read
    builder = WriteBuilder(JsonLayout((call.resource,)), erased, _ERASURE, "insert" if is_new else "update")
    is_yaml = bool(body.unread) and "yaml" in request.header("content-type").lower()
    named = assignments.fields_in(body.text) if is_yaml else _patched(body)
    yield builder.write("the object", [body.text, *assignments.as_json(named)])
    for path, text in encoded:
        yield Write(f"{'.'.join(path)} in the object", [text], how=builder.how, erased=frozenset("*"))
    if body.unread and not is_yaml:
        # The body's fields cannot be found, and the byte of a length or a tag beside a value may be a star too.
        runs = {each for run in set(_STARS.findall(body.text)) for each in (run, run[1:], run[2:])}
        yield Write("the object", sorted(filter(_STARS.fullmatch, runs)), table=call.resource or call.path)


def _patched(body: RequestBody) -> list[Field]:
    """What the operations of a JSON patch set."""
    operations = body.document if isinstance(body.document, list) else ()
    return [
        (assignments.path_of(str(each.get("path"))), each["value"])
        for each in operations
        if isinstance(each, dict) and "value" in each and each.get("op") != "test"
    ]


def _fields(body: RequestBody) -> list[Field]:
    tops = _patched(body) if isinstance(body.document, list) else [((), body.document)]
    return [field for path, top in tops for field in assignments.walk(top, path)]


def _decoded(call: ApiCall, texts: list[tuple[tuple[str, ...], bytes]]) -> Iterator[tuple[tuple[str, ...], bytes]]:
    """Decodes base64 values, since a file that was read masked is encoded once it is in a Secret."""
    key = "data" if secrets.is_secret(call) else "binaryData"
    for path, text in texts:
        with contextlib.suppress(ValueError):
            if path[:1] == (key,):
                yield path, base64.b64decode(text)
