"""The guards, against a stand-in that plays back an API server's answers and its faults."""

import base64
import json
from contextlib import closing

import httpx
import pytest
import yaml
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.harness.console import Visitor
from tests.harness.https import https_listener
from tests.harness.waiting import DEADLINE
from tests.protocols.http.kinds.kubernetes.stand_in import (
    ANSWERS,
    CPF,
    EXIT,
    HERE,
    MASKS,
    PASSWORD,
    PERSON,
    SECRET,
    STARS,
    refusal,
    run,
)

ON = {"targets": ["k8s", "bare"]}
POLICY = {
    "roles": {"auditor": ["security"]},
    "grant": [
        {"id": "all", "users": ["ana", "keeper"], **ON, "verbs": ["read", "write", "admin"]},
        {"id": "own", "users": ["narrow"], **ON, "objects": ["default/pods/log", "default/secrets", "/nodes"]},
        {"id": "values", "users": ["keeper"], **ON, "reveal": ["secret"]},
        {"id": "search", "users": ["keeper"], **ON, "filter": ["age"]},
        {"id": "files", "users": ["keeper"], **ON, "verbs": ["opaque"]},
    ],
    "rule": [
        {"id": "no-wipe", **ON, "when": {"verbs": ["exec", "update"], "matches": "rm -rf"}, "then": "deny"},
        {"id": "keep", **ON, "when": {"verbs": ["list", "delete"], "objects": ["prod/pods"]}, "then": "deny"},
    ],
    "mask": MASKS,
}


@pytest.fixture(scope="module")
def bastion(bastions, api, provider):
    target = {"protocol": "kubernetes", "url": f"http://{api.address}", "prefix": "corp:"}
    users = {"ana": ["engineering"], "keeper": ["ops"], "narrow": ["ops"], "rita": ["security"]}
    with bastions() as start:
        config = https_listener() | {"targets": {"k8s": target, "bare": target}}
        server = start(config, POLICY, users=users, provider=provider)
        server.auditor = server.user("rita")
        yield server


def test_the_kubeconfig_has_a_token_that_works(bastion):
    config = yaml.safe_load(bastion.user("ana").verb("config", "k8s"))
    cluster, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
    trust = httpx.create_ssl_context(trust_env=False)
    trust.load_verify_locations(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
    headers = {"Authorization": f"Bearer {token}"}
    assert (
        "resources" in httpx.get(f"{cluster['server']}/api/v1", headers=headers, verify=trust, trust_env=False).json()
    )


def test_the_user_is_impersonated_and_the_clients_wishes_are_dropped(as_, api):
    as_("ana").get(f"{HERE}/pods", headers={"Impersonate-Group": "system:masters", "Impersonate-Uid": "0"})
    asked = [(name, value) for name, value in api.requests[-1].headers if name.startswith(b"impersonate")]
    assert asked == [(b"impersonate-user", b"corp:ana"), (b"impersonate-group", b"corp:engineering")]


def test_grants_and_rules_see_namespaces_and_parts(as_):
    narrow, ana = as_("narrow"), as_("ana")
    assert all(narrow.get(path).is_success for path in ("/api/v1", "/api/v1/nodes", f"{HERE}/pods/app/log"))
    assert "get of default/pods " in refusal(narrow.get(f"{HERE}/pods/app"))
    assert "list of default/secrets" in refusal(narrow.get(f"{HERE}/secrets"))
    assert "rule keep" in refusal(ana.get("/api/v1/pods"))
    assert "rule keep" in refusal(ana.delete("/api/v1/namespaces/prod"))


def test_secrets_are_masked_in_every_shape_and_never_stored(as_, bastion):
    ana, keeper = as_("ana", "bare"), as_("keeper", "bare")
    for path in (path for path, answer in ANSWERS.items() if PASSWORD in str(answer)):
        assert PASSWORD not in ana.get(path).raise_for_status().text and PASSWORD in keeper.get(path).text
    assert "not in JSON" in refusal(keeper.get(f"{HERE}/secrets/db?yaml=1"))
    assert PASSWORD not in refusal(ana.patch(f"{HERE}/secrets/db?bad=1", json={"data": {"a": PASSWORD}}))
    assert PASSWORD in keeper.patch(f"{HERE}/secrets/db?bad=1", json=[{"op": "add", "value": PASSWORD}]).text
    ana.post(f"{HERE}/configmaps", json=SECRET).raise_for_status()
    ana.post(f"{HERE}/secrets", content=f"data: {PASSWORD}", headers={"Content-Type": "application/yaml"})
    bastion.event("action.end", user="keeper", status=422)
    assert [path for path, data in bastion.stored().items() if PASSWORD.encode() in data] == []


def test_a_mask_is_not_written_back_and_a_value_is_not_copied_out(as_, api):
    bare, ana, secret, person = as_("ana", "bare"), as_("ana"), f"{HERE}/secrets/db", f"{HERE}/configmaps/person"
    shown = ana.get(person).json()
    assert shown == PERSON | {"data": {"note": STARS, "line": "/****/"}, "age": None}
    api.requests.clear()
    assert "data.a.b in the Secret holds a mask" in refusal(
        bare.put(secret, json=bare.get(secret).json() | {"metadata": {}})
    )
    assert "data.note in the object holds a mask" in refusal(ana.put(person, json=shown | {"age": 41}))
    assert "age in the object would become NULL" in refusal(ana.put(person, json=shown | {"data": {}}))
    for operation in ({"op": "copy", "from": "/data", "path": "/a"}, {"op": "test", "path": "/data/a", "value": "x"}):
        assert "copy, move or test" in refusal(bare.patch(secret, json=[operation]))
    assert "must read all" in refusal(ana.put(person, content="a: b", headers={"Content-Type": "application/yaml"}))
    assert {request.method for request in api.requests} == {b"GET"}
    assert ana.patch(person, json={"data": {"line": "/****/"}}).is_success


def test_filter_allows_a_selector_on_a_masked_field(as_, bastion):
    answer = as_("keeper").get(f"{HERE}/configmaps?fieldSelector=age=40")
    assert answer.status_code != 403, answer.text
    assert bastion.event("action", user="keeper", filtered=["age"])["grants"] == ["all", "search"]


def test_a_query_is_no_way_round_a_mask(as_, api):
    ana = as_("ana")
    assert ana.get(f"{HERE}/pods/app/log?limitBytes=14&follow=1").text == '"' + STARS[:13]
    assert api.requests[-1].target.endswith(b"/log?follow=1")
    for limit in ("0", "-1", "x"):
        assert "limitBytes must be a number" in refusal(ana.get(f"{HERE}/pods/app/log?limitBytes={limit}"))
    assert "masked field (age)" in refusal(ana.get(f"{HERE}/configmaps?fieldSelector=a=b,age=40"))
    ana.get("/apis/example.com/v1/namespaces/a/people", headers={"Accept": "application/json;as=Table"})
    assert (b"accept", b"application/json") in api.requests[-1].headers


def test_no_command_runs_unrecorded(as_, api):
    api.requests.clear()
    spdy, socket = ({"Connection": "Upgrade", "Upgrade": name} for name in ("SPDY/3.1", "websocket"))
    keeper = as_("keeper")
    assert "SPDY is not carried" in refusal(keeper.post(f"{HERE}/pods/app/exec?command=text", headers=spdy))
    assert "subprotocols" in refusal(keeper.get(f"{HERE}/pods/app/exec?command=text", headers=socket))
    assert "only for reading" in refusal(keeper.get("/api/v1/nodes/n/proxy/exec/a/b/c", headers=socket))
    assert "can upgrade" in refusal(keeper.get(f"{HERE}/secrets?watch=1", headers=socket))
    assert "exec takes no body" in refusal(keeper.post(f"{HERE}/pods/app/exec", headers=socket, json={"tty": True}))
    assert "rule no-wipe" in run(keeper, "rm&command=-rf")[3]
    assert api.requests == []


def test_a_command_in_a_subprotocol_that_cannot_be_read_is_not_carried(as_):
    with pytest.raises(InvalidStatus) as refused:
        run(as_("ana"), "unversioned")
    assert b"a subprotocol that was not offered" in refused.value.response.body


def test_binary_output_needs_opaque_where_there_are_masks(as_):
    refused = run(as_("ana"), "binary")
    assert 1 not in refused and "no grant allows opaque of default/pods" in refused[3]
    assert run(as_("keeper"), "binary")[1] == run(as_("ana", "bare"), "binary")[1] == f"\0\0{CPF}"


def test_a_command_that_is_cut_off_does_not_look_successful(as_):
    assert "before the command had ended" in run(as_("ana"), "lost")[3]


def test_a_command_is_masked_and_both_recordings_are_shown(as_, bastion, provider):
    channels = run(as_("ana"), "text")
    assert channels[1] == f"it is {STARS}" and "oops" in channels[2]
    assert CPF not in channels[3] and json.loads(channels[3])["details"] == EXIT["details"]
    end = bastion.event("action.end", status=3, masked={"cpf": 1})
    session = end["session"]
    assert json.loads(bastion.auditor.verb("replay", session, "--cast").splitlines()[0])["command"] == "text"
    provider.account("cluster-auditor", groups=["security"])
    with closing(Visitor(bastion.console)) as console:
        console.sign_in("cluster-auditor").raise_for_status()
        page, download = (console.get(f"/sessions/{session}{rest}").text for rest in ("", "/text"))
    assert f"/sessions/{session}.{end['step']}/cast" in page
    for text in (page, download, *(bastion.auditor.verb("replay", session, *form) for form in ((), ("--text",)))):
        assert "exec default/app -- text" in text and STARS in text and CPF not in text


def test_a_port_forward_whose_target_vanishes_has_failed(as_, bastion):
    with connect(f"ws://{as_('ana').base_url.netloc.decode()}{HERE}/pods/gone/portforward", proxy=None) as socket:
        assert socket.recv(DEADLINE) == b"half"
        began = bastion.event("action", text="portforward default/gone")
        assert bastion.event("action.end", session=began["session"], step=began["step"])["outcome"] == "failed"
