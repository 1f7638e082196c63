"""What a client can send over HTTP that an SDK would not."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.harness.https import tunnel_url
from tests.harness.mcp_client import (
    call,
    cancel,
    events,
    handshake,
    last,
    mirrored,
    old_call,
    post,
    request,
    text_of,
)
from tests.harness.mcp_server import CPF, NAME
from tests.harness.waiting import DEADLINE, until


def reason(answer):
    return last(answer)["error"]["message"]


@pytest.mark.parametrize(
    "header", [{"mcp_name": "erase"}, {"mcp_method": "ping"}, {"mcp_protocol_version": "2025-11-25"}]
)
def test_a_header_must_agree_with_the_body(web, header):
    answer = post(web(), call("write", text="mismatch"), **header)
    assert (answer.status_code, answer.json()["error"]["code"]) == (400, -32020)
    assert reason(answer).startswith("bastion: ")


def test_a_mirrored_argument_must_agree_and_other_headers_stay_behind(web):
    assert "bastion: the header Mcp-Param-Region" in reason(
        post(web(), call("route", region="eu"), mcp_param_region="us")
    )
    assert text_of(last(post(web(), call("route", region="eu"), mcp_param_region="eu", x_steer="1"))) == "eu True False"


def test_rules_see_arguments_however_they_are_written(web, mcp_server):
    assert "no-drop" in reason(post(web(), call("write", text="drop\ntable x")))
    message = call("write", text="drop table y")
    escaped = json.dumps(message).replace("drop", "\\u0064rop")
    assert "no-drop" in reason(web().post("", content=escaped, headers=mirrored(message)))
    assert "no-cpf" in reason(post(web(), call("write", text=CPF)))
    assert "must read all of this" in reason(post(web(), call("write", text="table z" + " " * (1 << 20))))
    del message["id"]
    assert post(web(), message).status_code == 403
    assert not [mark for mark in mcp_server.marks if "table" in mark or CPF in mark]


@pytest.mark.parametrize(
    ("message", "why"),
    [
        (request("resources/read", uri="crm://payroll"), "no grant allows resources/read of crm://payroll"),
        (request("resources/read", uri="crm://customers/%2e%2e/payroll"), "`..` step"),
        (request("tools/call", name="echo", NAME="erase"), "`name` must be written in just that way"),
        (request("subscriptions/listen", notifications={"resourceSubscriptions": ["crm://payroll"]}), "no grant"),
        (request("subscriptions/listen", notifications={"resourceSubscriptions": ["crm://scan"] * 101}), "up to 100"),
        (request("subscriptions/listen", notifications={"resourceSubscriptions": "crm://scan"}), "must be a list"),
        (request("tools/call"), "tools/call needs `name`, as printable text"),
        (request("completion/complete", ref={"uri": "crm://customers/\u202e"}), "needs `uri`, as printable text"),
        (request("tasks/list"), "not understood (the effects of tasks/list are not known)"),
        (
            request(
                "completion/complete",
                ref={"type": "ref/prompt", "name": "greet"},
                argument={"name": "name", "value": "An"},
            ),
            "would spell it out",
        ),
        (call("picture"), "cannot be masked, since it holds an image"),
        (request("resources/read", uri="crm://scan"), "cannot be masked"),
    ],
)
def test_refusals_are_json_rpc_errors(web, message, why):
    response = last(post(web(), message))
    assert response["id"] == 1 and why in response["error"]["message"]


def test_filter_allows_a_completion_and_its_values_stay_masked(web, gateway):
    prompt, argument = {"type": "ref/prompt", "name": "greet"}, {"name": "name", "value": "An"}
    response = last(post(web("vera"), request("completion/complete", ref=prompt, argument=argument)))
    assert {value.strip("*") for value in response["result"]["completion"]["values"]} == {""}
    gateway.event("action", user="vera", filtered=["name"])


def test_opaque_lets_a_blob_through_unrecorded(web, gateway):
    data = last(post(web("vera"), call("picture")))["result"]["content"][0]["data"]
    assert base64.b64decode(data) == b"\x89PNG" + CPF.encode()
    event = gateway.event("action", user="vera", text="tools/call picture")
    gateway.event("action.end", session=event["session"], step=event["step"])
    assert not [path for path, stored in gateway.stored().items() if data.encode() in stored]


@pytest.mark.parametrize("id", [CPF, 52998224725, 2**70])
def test_an_id_comes_back_as_it_was(web, id):
    assert last(post(web(), call("echo", id, text="x")))["id"] == id


def test_a_list_is_not_for_shared_caches(web):
    assert last(post(web(), request("tools/list")))["result"]["cacheScope"] == "private"


def test_what_is_not_mcp_is_an_error_that_says_so(web):
    assert "the target answered HTTP 404 Not Found" in reason(post(web("ana", "wrong"), request("tools/list")))
    assert web().get("/.well-known/anything").status_code == 404
    assert "no query and no WebSocket" in reason(web().post("?tool=erase", json=old_call("echo", text="x")))
    assert "no query and no WebSocket" in reason(
        web().get("", headers={"connection": "upgrade", "upgrade": "websocket"})
    )
    assert web().put("").status_code == 405
    assert web().post("", content=b"{").json()["error"]["code"] == -32700
    assert post(web("ana", "small"), call("echo", text="x" * 200_000)).status_code == 413


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_a_session_belongs_to_the_user_who_got_it(web, version):
    headers, message = handshake(web(), version), old_call("echo", text="mine")
    bare = headers | {"mcp-session-id": headers["mcp-session-id"].rpartition(".")[0]}
    for http, shown in ((web("bruno"), headers), (web(), bare), (web("ana", "small"), headers)):
        for method in ("POST", "GET", "DELETE"):
            answer = http.request(method, "", json=message if method == "POST" else None, headers=shown)
            assert answer.status_code == 404 and "not given to you" in reason(answer)
    assert text_of(last(web().post("", json=message, headers=headers))) == "mine"
    assert web().delete("", headers=headers).status_code == 200
    assert web().post("", json=message, headers=headers).status_code == 404


def test_each_message_of_a_batch_passes_the_gate_by_itself(web, mcp_server):
    batch = [old_call("lookup", 1), old_call("erase", 2, text="in a batch"), cancel(9), old_call("product", 3)]
    found, refused, other = last(web().post("", json=batch, headers=handshake(web(), "2025-03-26")))
    assert [each["id"] for each in (found, refused, other)] == [1, 2, 3]
    assert NAME not in json.dumps(found) and "Kettle" in text_of(other) and "no grant" in refused["error"]["message"]
    assert "in a batch" not in mcp_server.marks


def test_a_batchs_answers_share_one_limit(web):
    small, batch = web("ana", "small"), [old_call("echo", id, text="word ", times=12_000) for id in (1, 2)]
    first, second = last(small.post("", json=batch, headers=handshake(small, "2025-03-26")))
    assert len(text_of(first)) == 60_000 and "the batch's answers are larger" in second["error"]["message"]


def test_a_result_cannot_be_had_as_another_tools_by_sharing_its_id(web, mcp_server):
    headers = handshake(web())
    with web().stream(
        "POST", "", json=old_call("steps", 7, {"progressToken": 1}, names=["twin"]), headers=headers
    ) as one:
        first = events(one)
        assert next(first)["method"] == "notifications/progress"
        # Or the target would send the first call's result to this one's stream.
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(web().post, "", json=old_call("steps", 7, names=["other-twin"]), headers=headers)
            until(lambda: "at other-twin" in mcp_server.marks or other.done())
            mcp_server.release("twin")
            assert next(first)["id"] == 7 and not other.done()
            mcp_server.release("other-twin")
            assert "result" in last(other.result(DEADLINE))


def test_only_the_listening_stream_can_be_resumed(web):
    headers = handshake(web())
    assert b"\nid:" not in web().post("", json=old_call("lookup"), headers=headers).content
    assert web().get("", headers=headers | {"last-event-id": "1"}).status_code == 404
    with web().stream("GET", "", headers=headers) as stream:
        web().post("", json=old_call("announce"), headers=headers)
        lines = stream.iter_lines()
        next(text for text in lines if "notifications/message" in text)
        event_id = next(text for text in lines if text.startswith("id: "))[4:]
    web().post("", json=old_call("announce", 2), headers=headers)
    with web().stream("GET", "", headers=headers | {"last-event-id": event_id}) as stream:
        assert set("".join(next(events(stream))["params"]["data"].values())) == {"*"}


def test_a_cancellation_reaches_the_running_call(web, mcp_server):
    headers = handshake(web())
    with web().stream("POST", "", json=old_call("steps", 4, {"progressToken": 1}, names=["stop"]), headers=headers):

        def cancelled():
            assert web().post("", json=cancel(4), headers=headers).status_code == 202
            return "cancelled stop" in mcp_server.marks

        until(cancelled)


def test_a_tunnel_needs_no_token(user):
    with httpx.Client(base_url=tunnel_url(user("ana"), "crm") + "/mcp", trust_env=False, timeout=DEADLINE) as http:
        assert text_of(last(post(http, call("echo", text=CPF)))) == "*" * len(CPF)


def playing(web, body, media="application/json", status=200):
    """What the client gets when the target answers this."""
    text = f"HTTP/1.1 {status} X\r\ncontent-type: {media}\r\nconnection: close\r\n\r\n{body}"
    return post(web("ana", "faulty"), call("echo", text=text.encode().hex()))


@pytest.mark.parametrize(
    ("body", "media", "status", "why"),
    [
        ('{"jsonrpc":"2.0","id":1,"result":{"a":"' + CPF, "application/json", 200, "not valid JSON"),
        ('data: {"jsonrpc":"2.0","id":2,"result":{}}\n\n', "text/event-stream", 200, "ended with no response"),
        ('{"id":1,"result":{}}', "application/json", 200, "not JSON-RPC"),
        (f'data: ["{CPF}"]\n\n', "text/event-stream", 200, "not JSON-RPC"),
        ('{"jsonrpc":"2.0","id":1,"result":{"requestState":"a"}}', "application/json", 200, "the protocol's own keys"),
        (CPF, "application/octet-stream", 200, "cannot be read"),
        (f"who is {CPF}?", "text/plain", 401, "HTTP 401 who is ***"),
    ],
)
def test_a_targets_fault_is_an_error_for_the_call(web, body, media, status, why):
    answer = playing(web, body, media, status)
    assert (answer.status_code, answer.json()["id"]) == (502, 1) and why in reason(answer) and CPF not in answer.text


def test_an_event_id_that_no_header_can_hold_ends_the_call(web):
    assert "cannot be written as HTTP" in reason(playing(web, "id: spaced \nretry: 0\n\n", "text/event-stream"))


def test_cursors_and_numbers_stay_intact_and_an_encoded_address_is_masked(web):
    result = '{"nextCursor":"' + CPF + '","n":1.10,"content":[{"uri":"crm://ana%40example.com"}]}'
    text = playing(web, '{"jsonrpc":"2.0","id":1,"result":' + result + "}").text
    assert f'"nextCursor":"{CPF}"' in text and '"n":1.10' in text and "example.com" not in text


@pytest.mark.parametrize("method", ["GET", "DELETE"])
def test_a_target_that_distrusts_the_bastion_does_not_send_the_client_to_sign_in(web, method):
    answer = web("ana", "faulty").request(method, "")
    assert answer.status_code == 502 and "the target answered HTTP 401" in reason(answer)
