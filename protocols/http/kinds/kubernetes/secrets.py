"""Says where requests and responses contain secrets, whatever the policy's masks say."""

import base64
import json
from dataclasses import replace

from protocols.contract import JsonLayout, JsonPlace
from protocols.http.kinds.kubernetes.bodies import RequestBody
from protocols.http.kinds.kubernetes.calls import ApiCall

KIND = "secret"
STARS = b"********"
# Clients decode a Secret's values, so what replaces one must be base64.
STAND_IN = base64.b64encode(STARS)

# An object alone, in a list, in a watch's event, in a table, and in the table of a watch's event.
_WITHIN = ((), ("items",), ("object",), ("rows", "object"), ("object", "rows", "object"))
# Tools keep copies of a Secret in its annotations. `kubectl apply` parses the first, so its stand-in is an object.
_COPIES = (
    "kubectl.kubernetes.io/last-applied-configuration",
    "kapp.k14s.io/original",
    "objectset.rio.cattle.io/applied",
    "banzaicloud.com/last-applied",
    "openshift.io/token-secret.value",
)
_COPY = json.dumps(json.dumps({"metadata": {"annotations": {"bastion/masked": STARS.decode()}}})).encode()
_VALUES = tuple(JsonPlace((*top, key), KIND, b'"%b"' % STAND_IN) for top in _WITHIN for key in ("data", "stringdata"))
_ELSEWHERE = (
    *(JsonPlace((*top, "metadata", "annotations", *key.split(".")), KIND, _COPY) for top in _WITHIN for key in _COPIES),
    # This is the value of each operation in a JSON patch.
    JsonPlace(("value",), KIND),
)
_IN_A_SECRET = (*_VALUES, *_ELSEWHERE)
_TOKENS = (JsonPlace(("spec", "token"), KIND), JsonPlace(("status", "token"), KIND))
# Counters and ids, any of which may happen to have a CPF's check digits.
_SPARED = tuple((*top, "metadata", key) for top in _WITHIN for key in ("resourceversion", "uid", "continue"))


def is_secret(call: ApiCall) -> bool:
    return (call.group, call.resource) == ("", "secrets")


def of_response(call: ApiCall) -> JsonLayout:
    tokens = call.resource == "tokenreviews" or (call.resource, call.subresource) == ("serviceaccounts", "token")
    return JsonLayout((call.resource,), _IN_A_SECRET if is_secret(call) else _TOKENS if tokens else (), _SPARED)


def of_kind(kind: str) -> JsonLayout:
    """The layout of Secrets whose values are known to be of a narrower kind."""
    return JsonLayout(("secrets",), (*(replace(place, kind=kind) for place in _VALUES), *_ELSEWHERE), _SPARED)


def of_request(call: ApiCall, body: RequestBody) -> JsonLayout:
    """The layout of a request. A Secret is masked as one even if it is sent to another resource."""
    named = isinstance(body.document, dict) and body.document.get("kind") == "Secret"
    return JsonLayout((call.resource,), _IN_A_SECRET if named else of_response(call).places)
