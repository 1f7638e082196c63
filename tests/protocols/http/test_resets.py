"""A connection that its target resets or cuts never passes for one that ended."""

import os
import socket
import ssl
import threading
from contextlib import closing
from functools import cache

import httpx
import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect
from websockets.sync.server import serve

from tests.harness.https import by_listener, https_listener, tunnel_url
from tests.harness.pki import Pair
from tests.harness.sockets import Server
from tests.harness.waiting import DEADLINE, until
from tests.harness.web import Web, reset
from tests.protocols.http.support import CPF, STARS

pytestmark = pytest.mark.sample(4)

ROW = f"7,{CPF}\n".encode()
BODIES = {
    "text/csv": ROW * 3,
    "application/json": b'{"a": 1}\n' * 3,
    "text/event-stream": b"data: 1\n\n" * 3,
    "application/pdf": b"%PDF\0",
}
MASKED = ["masked", "secure"]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return Pair(tmp_path_factory.mktemp("pki"), "web")


@pytest.fixture(scope="module")
def tls_web(pair):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pair.certificate, pair.key)
    with closing(Web(context)) as server:
        yield server


@pytest.fixture(scope="module")
def gateway(start_module_bastion, web, tls_web, pair):
    def by_request(connection):
        asked = connection.recv(16)
        connection.sendall(b"half")
        if asked == b"reset":
            reset(connection)

    def vanish(peer):
        peer.send(peer.recv())
        peer.socket.shutdown(socket.SHUT_RDWR)

    def half_an_answer(handler):
        handler.unframed(b": working\n\n", "text/event-stream")
        reset(handler.connection)

    with closing(Server(by_request)) as raw, serve(vanish, "127.0.0.1", 0) as sockets:
        threading.Thread(target=sockets.serve_forever, daemon=True).start()
        targets = {
            **{name: {"protocol": name, "url": web.url} for name in ("llm", "elasticsearch")},
            **{name: {"protocol": "http", "url": web.url} for name in ("masked", "open")},
            "mcp": {"protocol": "mcp", "url": web.url + web.script(half_an_answer)},
            "secure": {"protocol": "http", "url": tls_web.url, "ca_file": pair.certificate},
            "cluster": {"protocol": "kubernetes", "url": tls_web.url, "ca_file": pair.certificate}
            | {"headers": {"Authorization": "Bearer the-clusters-own-token"}},
            "sockets": {"protocol": "http", "url": f"http://127.0.0.1:{sockets.socket.getsockname()[1]}"},
            "raw": {"protocol": "tcp", "address": raw.address},
        }
        policy = {
            "grant": [
                {"id": "all", "users": ["ana"], "targets": list(targets)},
                {"id": "any", "users": ["ana"], "targets": [*MASKED, "llm", "elasticsearch"], "verbs": ["opaque"]},
            ],
            "mask": [{"id": "personal", "targets": MASKED, "detect": ["cpf"]}],
        }
        yield start_module_bastion(https_listener() | {"targets": targets}, policy)


@pytest.fixture(scope="module")
def user(gateway):
    return gateway.user("ana")


@pytest.fixture(scope="module")
def reach(gateway, user):
    @cache
    def client(target, way="listener"):
        if way == "listener":
            return by_listener(gateway, user, target)
        return httpx.Client(base_url=tunnel_url(user, target), trust_env=False, timeout=DEADLINE)

    return client


def ending_of(gateway, path):
    began = until(lambda: [each for each in gateway.events("action") if path in each.get("text", "")])[0]
    return gateway.event("action.end", session=began["session"], step=began["step"])


def is_an_error(client, path):
    try:
        answer = client.get(path)
    except httpx.RemoteProtocolError:
        return True
    return answer.status_code == 502 and "cut off" in answer.text


def unframed(server, body, media, end, name=None):
    def answer(handler):
        handler.unframed(body, media)
        end(handler.connection)

    return server.script(answer, name=name)


@pytest.mark.parametrize("way", ["listener", "tunnel"])
@pytest.mark.parametrize("target", [*MASKED, "open"])
def test_only_an_orderly_close_ends_an_answer_that_has_no_length(gateway, reach, web, tls_web, target, way):
    server, client = tls_web if target == "secure" else web, reach(target, way)
    for media, body in [*BODIES.items(), ("text/csv", b"a line\n" * 200_000)]:
        whole = client.get(unframed(server, body, media, lambda _: None))
        assert whole.content == (body.replace(CPF.encode(), STARS.encode()) if target in MASKED else body)
        path = unframed(server, body, media, reset)
        assert is_an_error(client, path), media
    ended = ending_of(gateway, path)
    assert ended["outcome"] == "failed" and "cut off" in ended["reason"]


@pytest.mark.parametrize("target", ["open", "secure"])
def test_curl_fails_on_a_reset_that_comes_after_the_first_rows(gateway, user, reach, web, tls_web, target):
    server, go_on = tls_web if target == "secure" else web, threading.Event()
    path = unframed(server, b"a,b\n", "text/csv", lambda connection: go_on.wait(DEADLINE) and reset(connection))
    curl = user.start("curl", "-sN", "--noproxy", "*", str(reach(target, "tunnel").base_url.join(path)))
    assert curl.stdout.readline() == b"a,b\n"
    go_on.set()
    assert curl.wait(DEADLINE) == 18 and ending_of(gateway, path)["outcome"] == "failed"


def test_a_reset_after_a_whole_answer_takes_nothing_from_it(reach, web):
    def answer(handler):
        handler.reply(ROW, "text/csv")
        reset(handler.connection)

    assert reach("open").get(web.script(answer)).content == ROW


@pytest.mark.parametrize("part", [b"\x17\x03", b"\x17\x03\x03\x01\x00", b"\x17\x03\x03\x01\x00half"])
def test_tls_that_ends_inside_a_record_is_cut(reach, tls_web, part):
    path = unframed(tls_web, b"a line\n" * 9000, "text/csv", lambda connection: os.write(connection.fileno(), part))
    assert is_an_error(reach("secure"), path)


def test_tls_may_end_with_its_closing_alert(reach, tls_web):
    assert reach("secure").get(unframed(tls_web, b"a,b\n", "text/csv", ssl.SSLSocket.unwrap)).text == "a,b\n"


@pytest.mark.parametrize(("kind", "start"), [("llm", "/v1/models"), ("elasticsearch", "/_cluster/health")])
def test_the_other_kinds_fail_too(gateway, reach, web, kind, start):
    path = start + unframed(web, b'{"a": 1}\n', "application/json", reset)
    assert is_an_error(reach(kind), path)
    assert gateway.event("action.end", target=kind, reason="the target's answer was cut off")["outcome"] == "failed"


@pytest.mark.parametrize(("name", "path"), [("log", "pods/web/log"), ("events", "events?watch=1")])
def test_a_log_or_a_watch_that_is_reset_does_not_end(reach, tls_web, name, path):
    client, path = reach("cluster"), f"/api/v1/namespaces/default/{path}"
    unframed(tls_web, b"{}\n", "application/json", lambda _: None, name)
    assert client.get(path).text == "{}\n"
    unframed(tls_web, b"{}\n", "application/json", reset, name)
    assert is_an_error(client, path)


def test_an_mcp_stream_that_is_reset_does_not_end(reach):
    with pytest.raises(httpx.RemoteProtocolError):
        reach("mcp").get("/", headers={"accept": "text/event-stream"})


def test_the_bastions_last_words_never_make_up_a_files_length(reach, web):
    def answer(handler):
        handler.head("application/pdf", content_length=100_000)
        handler.wfile.write(b"%PDF")
        handler.close_connection = True

    got = []
    with pytest.raises(httpx.RemoteProtocolError), reach("llm").stream("GET", web.script(answer)) as file:
        got.extend(file.iter_raw())
    assert b"".join(got) == b"%PDF"


def test_a_websocket_whose_target_vanishes_has_failed(gateway, user):
    with connect(tunnel_url(user, "sockets").replace("http", "ws"), proxy=None) as peer:
        peer.send("hello")
        assert peer.recv(DEADLINE) == "hello"
        with pytest.raises(ConnectionClosedError, match="no close frame received"):
            peer.recv(DEADLINE)
    assert gateway.event("action.end", target="sockets", tag="closed with 1006")["outcome"] == "failed"


@pytest.mark.parametrize(("asked", "result"), [(b"reset", "failed"), (b"end", "ok")])
def test_a_tcp_targets_reset_is_logged_and_remarked_on(gateway, user, asked, result):
    done = user.run("ssh", "-v", "-W", "raw:1", "bastion", input=asked)
    assert done.stdout == b"half"
    assert (b"bastion: raw: the target reset the connection" in done.stderr) == (result == "failed")
    assert gateway.event("action.end", target="raw", sent=len(asked))["outcome"] == result
