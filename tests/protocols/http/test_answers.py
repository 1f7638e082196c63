"""What comes back."""

import contextlib
import gzip
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.harness.https import trusting, url_of
from tests.harness.people import decide, listed
from tests.harness.postgres import token
from tests.harness.samples import CPFS
from tests.harness.waiting import DEADLINE
from tests.protocols.http.support import CPF, CREDENTIAL, STARS

pytestmark = pytest.mark.sample(4)

DOCUMENT = '{"id": 7501, "big":123456789012345678901234567890, "f": 1.10e0,\n "name": "%s", "note": "%s"}'


@pytest.mark.parametrize(
    ("media", "coding", "encode"),
    [
        ("application/json", "", bytes),
        ("application/json", "gzip", gzip.compress),
        ("application/vnd.api+json; charset=utf-8", "deflate", zlib.compress),
        ("text/plain", "", bytes),
        ("application/json", "", b"\xef\xbb\xbf".__add__),
    ],
)
def test_json_is_masked_and_the_rest_stays_as_it_was(either, web, media, coding, encode):
    body = (DOCUMENT % ("Zuleica", CPF.replace("-", "\\u002d"))).encode()
    path = web.serving(encode(body), media, **({"content_encoding": coding} if coding else {}))
    assert either.get(f"/customers{path}").text == DOCUMENT % ("***", STARS)


def test_a_reveal_and_the_evidence(bastion, client_for, web):
    path = web.serving(DOCUMENT.replace("7501", "7502") % ("Zuleica", CPFS[7]))
    sent = {"name": "Teobaldo", "long": "x" * 2000}
    answer = client_for("crm", "olga").put(f"/customers{path}?name=Odete&page=2", json=sent)
    assert (answer.json()["name"], answer.json()["note"]) == ("Zuleica", STARS)
    began = bastion.event("action", text=f"PUT /customers{path}?name=***&page=2")
    ended = bastion.event("action.end", session=began["session"], step=began["step"])
    assert (ended["status"], ended["masked"], ended["revealed"]) == (200, {"cpf": 1}, {"name": 1})
    replay = bastion.audit("replay", began["session"])
    assert '[request]\n  {"name":"***","long":"xxx' in replay and f'"name": "***", "note": "{STARS}"' in replay
    for value in ("7502", CPFS[7]):
        assert [read["shown"] for read in listed(bastion.auditor, "audit", "subject", value)] == ["revealed"]
    for value in ("Zuleica", "Teobaldo", "Odete", CPFS[7]):
        assert [path for path, data in bastion.stored().items() if value.encode() in data] == []


@pytest.mark.parametrize(
    ("media", "piece", "shown"),
    [
        (
            "text/event-stream",
            'event: a\r\ndata: {"diagnosis": "gout"}\r\n\r\n',
            'event: a\ndata: {"diagnosis": "***"}\n\n',
        ),
        ("text/event-stream", f"id: {CPF}\ndata: and {CPF}\n\n", f"id: {STARS}\ndata: and {STARS}\n\n"),
        ("text/event-stream", ": still here\n", ": still here\n\n"),
        ("application/x-ndjson", f'{{"a": "{CPF}"}}\n', f'{{"a": "{STARS}"}}\n'),
        ("text/plain", f"[12:00] a line with {CPF}\n", f"[12:00] a line with {STARS}\n"),
    ],
)
def test_each_piece_of_a_stream_arrives_before_the_next_is_sent(either, web, media, piece, shown):
    turn, left = threading.Semaphore(0), threading.Event()

    def produce(handler):
        handler.head(media)
        for _ in range(3):
            handler.chunk(piece.encode())
            assert turn.acquire(timeout=DEADLINE)
        handler.rfile.read()
        left.set()

    with either.stream("GET", web.script(produce)) as answer:
        pieces = answer.iter_text()
        for _ in range(3):
            got = ""
            while len(got) < len(shown):
                got += next(pieces)
            assert got == shown
            turn.release()
    assert left.wait(DEADLINE)


@pytest.mark.parametrize("body", [b'{"diagnosis": "gout"}', "gout".encode("utf-16")], ids=["json", "binary"])
def test_a_body_that_comes_after_its_headers_is_still_looked_at(crm, web, body):
    turn, got = threading.Event(), b""

    def late(handler):
        handler.head("text/plain")
        turn.wait(DEADLINE)
        handler.chunk(body)
        handler.chunk()

    with contextlib.suppress(httpx.RemoteProtocolError), crm.stream("GET", web.script(late)) as answer:
        turn.set()
        got = answer.read()
    assert got == (b'{"diagnosis": "***"}' if body[:1] == b"{" else b"")


def test_the_targets_credential_is_starred_wherever_it_is_cut(crm, web):
    turn = threading.Event()

    def echo(handler):
        handler.head("text/plain")
        handler.chunk(b"key\n" + CREDENTIAL[:9].encode())
        turn.wait(DEADLINE)
        handler.chunk(CREDENTIAL[9:].encode() + b" the")
        handler.chunk()

    with crm.stream("GET", web.script(echo)) as answer:
        turn.set()
        assert answer.read().decode() == f"key\n{'*' * len(CREDENTIAL)} the"


UNMASKABLE = {
    "range": ((CPF, "text/plain", 206), {"content_range": "bytes 0-13/99"}),
    "encoding": ((CPF, "text/plain"), {"content_encoding": "compress"}),
    "type": ((CPF, "application/pdf"), {}),
    "charset": ((CPF.encode("utf-16"), "text/plain; charset=utf-16"), {}),
    "wrapped": (('callback({"diagnosis": "gout"})', "application/json"), {}),
    "mislabelled": ((CPF.encode("utf-16"), "application/json"), {}),
}


@pytest.mark.parametrize("case", UNMASKABLE)
def test_what_cannot_be_masked_needs_opaque(bastion, crm, client_for, web, case):
    (body, *arguments), headers = UNMASKABLE[case]
    path, body = web.serving(body, *arguments, **headers), body if isinstance(body, bytes) else body.encode()
    refused = crm.get(path)
    assert refused.status_code == 403 and "cannot be masked" in refused.text and "opaque" in refused.text
    assert client_for("crm", "olga").get(path).content == client_for("open").get(path).content == body
    assert any(
        e["pairs"][0]["verb"] == "opaque" and e["pairs"][0]["object"] == path
        for e in bastion.events("action", user="olga")
        if "pairs" in e
    )


def test_bombs_and_deep_json_are_refused(crm, web):
    assert "nested more than 200" in crm.get(web.serving("[" * 201 + "]" * 201)).text
    with pytest.raises(httpx.RemoteProtocolError):
        crm.get(web.serving(gzip.compress(b" " * (40 << 20)), "text/plain", content_encoding="gzip"))


@pytest.mark.parametrize("target", ["crm", "open"])
def test_an_answer_that_is_cut_off_upstream_is_cut_off_visibly(client_for, web, target):
    def cut(size):
        def answer(handler):
            handler.head(content_length=size + 10)
            handler.wfile.write(b"[" + b" " * size)
            handler.close_connection = True

        return web.script(answer)

    assert "cut off" in client_for(target).get(cut(10)).json()["message"]
    with pytest.raises(httpx.RemoteProtocolError):
        client_for(target).get(cut(3 << 20))


def test_a_compressed_answer_without_its_end_does_not_pass_for_whole(crm, web):
    answer = crm.get(web.serving(gzip.compress(b"some words")[:-8], "text/plain", content_encoding="gzip"))
    assert answer.status_code == 502 and "compressed answer was cut off" in answer.json()["message"]


@pytest.mark.parametrize(
    "headers", [{"upgrade": "h2c"}, {"upgrade": "websocket", "sec_websocket_extensions": "permessage-deflate"}]
)
def test_a_target_may_switch_only_to_a_websocket_that_can_be_read(crm, web, headers):
    def switch(handler):
        handler.reply(b"", status=101, **headers)
        handler.close_connection = True

    answer = crm.get(web.script(switch), headers={"connection": "Upgrade", "upgrade": "websocket"})
    assert answer.status_code == 502 and "not asked for" in answer.json()["message"]


def test_a_recording_keeps_to_its_limit(bastion, client_for, web):
    path = web.serving("word " * 1000, "text/plain")
    assert len(client_for("open").get(path).text) == 5000
    began = bastion.event("action", text=f"GET {path}")
    ended = bastion.event("action.end", session=began["session"], step=began["step"])
    assert (ended["size"], ended["truncated"]) == (5000, True) and "[the rest is kept" in bastion.audit(
        "replay", began["session"]
    )


def test_more_than_ten_records_wait(client_for, dpo, web):
    ruled, records = client_for("ruled"), [{"cpf": cpf, "note": f"is {cpf}"} for cpf in CPFS]
    assert len(ruled.get(web.serving({"data": [*records[:10], *[{"note": "none"}] * 9]})).json()["data"]) == 19
    with ThreadPoolExecutor(1) as pool:
        for body, verb, status in (
            ({"data": records[:11]}, "approve", 200),
            ({"all": " ".join(CPFS[:11])}, "deny", 403),
        ):
            answer = pool.submit(ruled.get, web.serving(body))
            assert decide(dpo, verb, rule="bulk")["counts"]["rows"] == 11
            assert answer.result().status_code == status and CPFS[0] not in answer.result().text


def socket_of(bastion, user):
    headers = {"Authorization": f"Bearer {token(bastion.user(user), 'sockets')}"}
    url = url_of(bastion, "sockets").replace("https", "wss")
    return connect(
        url, ssl=trusting(bastion), additional_headers=headers, subprotocols=["chat"], proxy=None, max_size=None
    )


def test_websockets_are_masked_and_recorded(bastion):
    with socket_of(bastion, "ana") as socket:
        socket.send(iter(['{"diagnosis": "go', f'ut", "n": "{CPF}"}}']))
        assert socket.recv(DEADLINE) == f'{{"diagnosis": "***", "n": "{STARS}"}}' and socket.subprotocol == "chat"
        socket.send("x" * 100_000 + f" {CPF}")
        assert socket.recv(DEADLINE).endswith(STARS) and socket.ping().wait(DEADLINE)
        socket.send("close")
        with pytest.raises(ConnectionClosed, match=r"4001.*asked to"):
            socket.recv(DEADLINE)
    replay = bastion.audit("replay", bastion.event("action.end", target="sockets", tag="closed with 4001")["session"])
    assert '[sent]\n  {"diagnosis": "***"' in replay and CPF not in replay


@pytest.mark.parametrize(
    ("message", "reason"),
    [(CPF.encode(), "cannot be masked"), ("x" * (2 << 20), "larger than")],
    ids=["binary", "large"],
)
def test_a_message_that_cannot_be_masked_ends_the_socket(bastion, message, reason):
    with socket_of(bastion, "ana") as socket, pytest.raises(ConnectionClosed, match=reason):
        socket.send(message)
        socket.recv(DEADLINE)
    with socket_of(bastion, "olga") as socket:
        socket.send(CPF.encode())
        assert socket.recv(DEADLINE) == CPF.encode()


@pytest.mark.parametrize("folder", ["/customers;v=1", "/customers%2F7", "/customers.json", "/Customers%20"])
def test_no_spelling_of_a_path_lifts_a_fields_mask(crm, web, folder):
    assert crm.get(folder + web.serving({"name": "Zuleica"})).json() == {"name": "***"}


def test_text_that_is_nearly_json(crm, web):
    assert "4111" not in crm.get(web.serving("[4111 1111 1111 1111]", "text/plain")).text
    assert (
        b"Souza"
        not in crm.get("/customers" + web.serving(b'data: {"name":"Jo\xe3o Souza"}\n\n', "text/event-stream")).content
    )
