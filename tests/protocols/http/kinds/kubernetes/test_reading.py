"""How requests are read: paths, bodies and names."""

import contextlib
import json
import random

import pytest

from protocols.contract import Refused
from protocols.http.kinds.kubernetes import bodies, calls
from protocols.http.kinds.kubernetes.adapter import as_json, impersonation_headers
from protocols.http.model import Request

PROTOBUF = "application/vnd.kubernetes.protobuf"


def call(line):
    method, target = line.split()
    return calls.read(calls.canonical(Request(method, *target.partition("?")[::2])))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("GET /api/v1/namespaces/a/pods", "list a pods"),
        ("GET /api/v1/namespaces/a/pods/?watch", "watch a pods"),
        ("GET /api/v1/namespaces/a/pods?watch=FALSE&watch=1", "list a pods"),
        ("GET /api/v1/namespaces/a/pods/p?watch=1", "get a pods p"),
        ("GET /api/v1/watch/namespaces/a/secrets/s", "watch a secrets s"),
        ("GET /api/v1/namespaces/a%2Fsecrets", "list a secrets"),
        ("GET /api/v1/namespaces/a/pods/p/log", "get a pods p log"),
        ("POST /api/v1/namespaces/a/pods/p/exec", "exec a pods p"),
        ("GET /api/v1/namespaces/a/pods/p/attach", "attach a pods p"),
        ("OPTIONS /api/v1/namespaces/a/services/s:80/proxy/x/y", "proxy a services s:80"),
        ("GET /api/v1/proxy/nodes/n/exec", "proxy nodes n"),
        ("PUT /api/v1/namespaces/a/finalize", "update a namespaces a finalize"),
        ("DELETE /apis/apps/v1/namespaces/a/deployments", "deletecollection a deployments"),
        ("PATCH /apis/apps/v1/namespaces/a/deployments/d/scale", "patch a deployments d scale"),
    ],
)
def test_a_path_is_read_as_the_server_reads_it(line, expected):
    found = call(line)
    words = (found.verb, found.namespace, found.resource, found.name, found.subresource)
    assert " ".join(filter(None, words)) == expected and not found.is_free


def test_only_discovery_and_questions_about_oneself_are_free():
    free = ("GET /api", "GET /apis/apps/v1", "GET /openapi/v3/api/v1", "GET /version")
    assert all(call(line).is_free for line in (*free, "POST /apis/authentication.k8s.io/v1/selfsubjectreviews"))
    others = ("GET /metrics", "GET /logs/", "POST /api", "POST /apis/example.com/v1/selfsubjectreviews")
    assert not any(call(line).is_free for line in others)


@pytest.mark.parametrize("line", ["GET /api/v1/%2Fsecrets", "GET /api/v1/watch", "DELETE /api/v1/watch/pods", "X /api"])
def test_a_doubtful_request_is_refused(line):
    with pytest.raises(Refused):
        call(line)


def test_a_query_is_forwarded_with_one_reading():
    assert calls.canonical(Request("GET", "/", "watch=0;a&b=%zz&c=%ff")).query == "watch=0%3Ba&b=%25zz&c=%FF"


def test_every_form_of_answer_is_asked_for_in_json():
    assert as_json(f"{PROTOBUF};as=Table;v=v1, application/yaml, */*", True) == (
        "application/json;as=Table;v=v1,application/json"
    )
    assert as_json("application/json;as=Table;v=v1", False) == as_json("", True) == "application/json"


def test_no_name_becomes_one_of_the_clusters_own():
    groups = ("system:masters", " system:masters", "a,System:nodes", "a\nb", "", "ops")
    assert impersonation_headers("", "ana", groups) == [("impersonate-user", "ana"), ("impersonate-group", "ops")]
    assert impersonation_headers("b:", "ana", groups[:1])[1] == ("impersonate-group", "b:system:masters")
    for prefix, user in (("", "system:admin"), ("sys", "tem:admin"), ("", "ana ")):
        with pytest.raises(Refused, match="cannot be a user's name"):
            impersonation_headers(prefix, user, ())


def field(number, data):
    size, length = len(data), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + data


def encoded(kind, name, data):
    entries = b"".join(field(2, field(1, key.encode()) + field(2, value.encode())) for key, value in data.items())
    return b"k8s\x00" + field(1, field(2, kind.encode())) + field(2, field(1, field(1, name.encode())) + entries)


def body(data, media=PROTOBUF):
    return bodies.read(Request("POST", "/", "", [("content-type", media)], data))


def test_protobuf_is_read_whole_and_damage_is_only_ever_refused():
    rng = random.Random(7)
    for _ in range(300):
        data = {f"k{n}": "".join(rng.choices('aé"\n*', k=rng.randrange(200))) for n in range(rng.randrange(1, 4))}
        sent = bytearray(encoded("ConfigMap", "it", data))
        assert json.loads(body(bytes(sent)).text) == {"kind": "ConfigMap", "metadata": {"name": "it"}, "data": data}
        sent[rng.randrange(4, 36) % len(sent)] = rng.randrange(256)
        with contextlib.suppress(Refused):
            found = body(bytes(sent[: rng.choice((len(sent), rng.randrange(5, len(sent))))]))
            assert found.unread or json.loads(found.text) == found.document


def test_a_body_that_cannot_be_read_says_so():
    assert "Pod in protobuf" in body(encoded("Pod", "it", {})).unread
    assert body(b"a: b", "application/apply-patch+yaml").unread
    assert body(b"[" * 200 + b"]" * 200, "").unread is None
    for bad in (b'{"a":1,"a":2}', b"[" * 201 + b"]" * 201, b"[" * 99999, b"{", "{}".encode("utf-16"), b" " * 5_000_000):
        with pytest.raises(Refused):
            body(bad, "application/json")


def test_protobuf_with_too_many_fields_is_refused():
    with pytest.raises(Refused, match="more than 20000 fields"):
        body(encoded("ConfigMap", "it", {}) + field(9, b"") * 20_000)
