"""Request bodies in Kubernetes' protobuf encoding, which kubectl's `create` commands and Go programs send.

The wire has numbers where JSON has names, so only the kinds whose fields are listed here can be read.
"""

import base64
from collections.abc import Iterator, Mapping
from typing import Any

from protocols.contract import Malformed

MAGIC = b"k8s\x00"
_MAX_FIELDS = 20_000
_FIXED_SIZES = {1: 8, 5: 4}

# A message's fields by number. Each has a name, ending in [] if it repeats or {} if it is a map, and a type or shape.
Shape = Mapping[int, tuple[str, Any]]
_METADATA: Shape = {
    1: ("name", str),
    2: ("generateName", str),
    3: ("namespace", str),
    5: ("uid", str),
    6: ("resourceVersion", str),
    11: ("labels{}", str),
    12: ("annotations{}", str),
    13: ("ownerReferences[]", {1: ("kind", str), 3: ("name", str), 4: ("uid", str), 5: ("apiVersion", str)}),
    14: ("finalizers[]", str),
}
_NAMED: Shape = {1: ("metadata", _METADATA)}
_BOUND_OBJECT: Shape = {1: ("kind", str), 3: ("name", str)}
_TOKEN_SPEC: Shape = {1: ("audiences[]", str), 3: ("boundObjectRef", _BOUND_OBJECT), 4: ("expirationSeconds", int)}
_SHAPES: Mapping[str, Shape] = {
    "ConfigMap": {**_NAMED, 2: ("data{}", str), 3: ("binaryData{}", bytes), 4: ("immutable", bool)},
    "Secret": {**_NAMED, 2: ("data{}", bytes), 3: ("type", str), 4: ("stringData{}", str), 5: ("immutable", bool)},
    "Namespace": {**_NAMED, 2: ("spec", {1: ("finalizers[]", str)})},
    "ServiceAccount": {
        **_NAMED,
        2: ("secrets[]", {3: ("name", str)}),
        3: ("imagePullSecrets[]", {1: ("name", str)}),
        4: ("automountServiceAccountToken", bool),
    },
    "TokenRequest": {**_NAMED, 2: ("spec", _TOKEN_SPEC)},
    "DeleteOptions": {
        1: ("gracePeriodSeconds", int),
        2: ("preconditions", {1: ("uid", str), 2: ("resourceVersion", str)}),
        3: ("orphanDependents", bool),
        4: ("propagationPolicy", str),
        5: ("dryRun[]", str),
    },
}
_ENVELOPE: Shape = {1: ("type", {1: ("apiVersion", str), 2: ("kind", str)}), 2: ("raw", memoryview)}


def decode(body: bytes) -> tuple[str, dict[str, Any] | None]:
    """Returns the kind, and if that is a known one, the object as JSON would have it. Raises Malformed."""
    budget = iter(range(_MAX_FIELDS))
    envelope = _message(memoryview(body)[len(MAGIC) :], _ENVELOPE, {}, budget)
    named = envelope.get("type", {})
    if (kind := named.get("kind", "")) not in _SHAPES:
        return kind, None
    return kind, _message(envelope.get("raw", memoryview(b"")), _SHAPES[kind], named, budget)


def _message(data: memoryview, shape: Shape, into: dict[str, Any], budget: Iterator[int]) -> dict[str, Any]:
    """A field that comes twice replaces the first, or is merged with it if it is a message."""
    for number, value in _fields(data):
        if next(budget, None) is None:
            raise Malformed(f"it has more than {_MAX_FIELDS} fields")
        if number not in shape:
            continue
        label, form = shape[number]
        name = label.rstrip("[]{}")
        if label.endswith("{}"):
            entry = _value(value, {1: ("key", str), 2: ("value", form)}, {}, budget)
            into.setdefault(name, {})[entry.get("key", "")] = entry.get("value", "")
        elif label.endswith("[]"):
            into.setdefault(name, []).append(_value(value, form, {}, budget))
        elif (found := _value(value, form, into.get(name, {}), budget)) != "":
            into[name] = found
        else:
            into.pop(name, None)
    return into


def _value(value: int | memoryview, form: Any, into: dict[str, Any], budget: Iterator[int]) -> Any:
    if isinstance(value, int) != (form in (int, bool)):
        raise Malformed("a field is not of its type")
    if isinstance(value, int) or form is memoryview:
        return form(value)
    if form is bytes:
        return base64.b64encode(value).decode()
    return str(value, errors="replace") if form is str else _message(value, form, into, budget)


def _fields(data: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        # Go keeps 32 bits of a field's number, so a larger one would be another field to it.
        if tag >> 32 or (wire := tag & 7) not in (0, 2, *_FIXED_SIZES):
            raise Malformed("a field has a tag that does not exist")
        size, at = (_FIXED_SIZES[wire], at) if wire in _FIXED_SIZES else _varint(data, at)
        if wire and at + size > len(data):
            raise Malformed("it is cut off")
        yield tag >> 3, data[at : at + size] if wire else size
        at += size if wire else 0


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << (7 * count)
        if byte < 128:
            return value, at + count + 1
    raise Malformed("a number is cut off")
