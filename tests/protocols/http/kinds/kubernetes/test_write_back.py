"""Writes, standard input and helm's releases, against a stand-in."""

import base64
import json
from urllib.parse import unquote

import pytest
from websockets.sync.client import connect

from protocols.http.kinds.kubernetes.protobuf import MAGIC
from tests.protocols.http.kinds.kubernetes.stand_in import (
    ANSWERS,
    CPF,
    HERE,
    MASKS,
    OUTPUT,
    PASSWORD,
    SECRET,
    STARS,
    V5,
    refusal,
    run,
)

PERSON, DB = f"{HERE}/configmaps/person", f"{HERE}/secrets/db"
NAME = "sh.helm.release.v1.shop.v1"
RELEASE = {"metadata": {"name": NAME}, "data": {"release": PASSWORD}, "type": "helm.sh/release.v1"}
STAND_IN = "KioqKioqKio="
JSON_PATCH, YAML, PROTOBUF = (
    {"Content-Type": f"application/{media}"} for media in ("json-patch+json", "yaml", "vnd.kubernetes.protobuf")
)
POLICY = {
    "grant": [
        {"id": "all", "groups": ["engineering"], "targets": ["*"], "verbs": ["read", "write", "admin"]},
        {"id": "helm", "users": ["bruno"], "targets": ["*"], "reveal": ["helm"]},
    ],
    "mask": MASKS,
}


@pytest.fixture(scope="module")
def bastion(bastions, api):
    target = {"protocol": "kubernetes", "url": f"http://{api.address}"}
    with bastions() as start:
        yield start({"targets": dict.fromkeys(("k8s", "bare"), target)}, POLICY)


def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


def in_protobuf(kind, raw):
    return MAGIC + field(1, field(2, kind)) + field(2, raw)


def encoded(text):
    return base64.b64encode(text.encode()).decode()


@pytest.mark.parametrize(
    "options",
    [
        {"json": {"data": {"a": STAND_IN}}},
        {"json": {"data": {"a": encoded("user=app\npassword=********\n")}}},
        {"json": {"stringData": {"a": "********"}}},
        {"json": {"metadata": {"annotations": {"a": '{"bastion/masked": "********"}'}}}},
        {"json": [{"op": "add", "path": "/data/a", "value": STAND_IN}], "headers": JSON_PATCH},
        {"json": [{"op": "add", "path": "", "value": {"data": {"a": STAND_IN}}}], "headers": JSON_PATCH},
        {"content": f"data:\n  a: {STAND_IN}\n", "headers": YAML},
        {"content": in_protobuf(b"Secret", field(2, field(1, b"a") + field(2, b"********"))), "headers": PROTOBUF},
    ],
    ids=range(8),
)
def test_a_secrets_stand_in_is_refused_in_any_form_with_no_mask_in_the_policy(as_, api, options):
    api.requests.clear()
    assert "in the Secret holds a mask" in refusal(as_("ana", "bare").patch(DB, **options))
    assert api.requests == []


def test_a_password_may_have_stars_of_its_own(as_):
    assert (
        as_("ana").patch(DB, json={"stringData": {"a": "x***y"}, "data": {"b": encoded("***"), "c": None}}).is_success
    )


@pytest.mark.parametrize(
    "options",
    [
        {"json": [{"op": "replace", "path": "/data/note", "value": STARS}], "headers": JSON_PATCH},
        {"content": f"data:\n  note: now {STARS} too\n", "headers": YAML},
        {"content": in_protobuf(b"Pod", field(2, STARS.encode()) + field(5, b"x")), "headers": PROTOBUF},
        {"json": {"binaryData": {"a": encoded(f"note: {STARS}")}}},
    ],
    ids=range(4),
)
def test_a_mask_that_was_shown_is_refused_in_any_form(as_, api, options):
    as_("ana").get(PERSON)
    api.requests.clear()
    assert "holds a mask" in refusal(as_("ana").patch(PERSON, **options))
    assert api.requests == []


def test_a_null_is_meant_only_in_a_patch_that_was_not_read(as_):
    read = {"metadata": {"resourceVersion": "1"}, "age": None}
    as_("ana").get(PERSON)
    assert "with `kubectl patch`" in refusal(as_("bruno").patch(PERSON, json=read))
    assert "would become NULL" in refusal(as_("ana").put(PERSON, json={"age": None}))
    assert as_("ana").patch(PERSON, json={"age": None}).is_success
    assert as_("ana").post(f"{HERE}/configmaps", json={"age": None}).is_success


def test_a_proxy_carries_no_mask_back(as_):
    shown = as_("ana").get(PERSON).json()
    assert "data.note in the body" in refusal(as_("ana").put(f"{HERE}/services/web/proxy/a", json=shown))


def piped(http, *messages):
    url = f"ws://{http.base_url.netloc.decode()}{HERE}/pods/app/exec?stdin=1&command=text"
    with connect(url, subprotocols=[V5], proxy=None) as socket:
        for message in messages:
            socket.send(message)
        return b"".join(socket).decode()


def test_a_command_whose_input_holds_a_mask_never_starts(as_, api):
    shown = run(as_("ana"), "text")[1].encode()
    api.requests.clear()
    said = piped(as_("ana"), b"\0first\n" + shown[:9], b"\0" + shown[9:], b"\xff\0")
    assert "line 2 of standard input holds a mask" in said and api.requests == []
    assert "oops" in piped(as_("ana"), b"\0a *** b\n", b"\xff\0")


def test_a_patch_that_masking_altered_ends_in_failure(as_, monkeypatch):
    patch = f"diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-none\n+{CPF}\n"
    monkeypatch.setitem(OUTPUT, "patch", [b"\1" + patch.encode(), b'\3{"status":"Success"}'])
    ending = json.loads(run(as_("ana"), "patch")[3])
    assert ending["status"] == "Failure" and ending["message"].startswith("bastion: ") and "patch" in ending["message"]
    assert json.loads(run(as_("ana", "bare"), "patch")[3])["status"] == "Success"


def test_helm_is_refused_rather_than_shown_nothing(as_):
    ana = as_("ana", "bare")
    for answer in (
        ana.get(f"{HERE}/secrets?labelSelector=name%3Dshop,owner%3Dhelm"),
        ana.get(f"{HERE}/secrets/{NAME}"),
        ana.post(f"{HERE}/secrets", json=RELEASE),
    ):
        assert 'reveal = ["helm"]' in refusal(answer)
    assert STAND_IN in ana.get(f"{HERE}/secrets?labelSelector=owner=helm", headers={"User-Agent": "kubectl/v1"}).text


def test_the_grant_for_helm_opens_only_releases(as_, api, bastion, monkeypatch):
    bruno, escaped = as_("bruno", "bare"), "metadata.name!=a\\,type=helm.sh/release.v1"
    assert PASSWORD in bruno.get(f"{HERE}/secrets?labelSelector=owner=helm&fieldSelector=a=b").text
    assert unquote(api.requests[-1].target.decode()).endswith("&fieldSelector=type=helm.sh/release.v1,a=b")
    for secret, opened in ((RELEASE, True), (SECRET | {"type": "Opaque"}, False)):
        monkeypatch.setitem(ANSWERS, f"{HERE}/secrets/{NAME}", secret)
        assert (PASSWORD in bruno.get(f"{HERE}/secrets/{NAME}").text) == opened
    for path in (
        f"{HERE}/secrets",
        f"{HERE}/secrets?fieldSelector={escaped}",
        f"{DB}?fieldSelector=type=helm.sh/release.v1",
    ):
        assert PASSWORD not in json.dumps(bruno.get(path).raise_for_status().json())
    bruno.post(f"{HERE}/secrets", json=RELEASE).raise_for_status()
    assert [path for path, data in bastion.stored().items() if PASSWORD.encode() in data] == []
