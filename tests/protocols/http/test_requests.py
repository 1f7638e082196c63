"""Who gets in, and what the target is asked."""

import base64
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import pytest

from protocols.http.describe import MAX_READ
from tests.harness.https import trusting, url_of
from tests.harness.people import decide, listed, matching
from tests.harness.postgres import listener_ca, token
from tests.harness.sockets import read_all
from tests.harness.waiting import DEADLINE, until
from tests.protocols.http.support import CPF, CREDENTIAL, STARS

pytestmark = pytest.mark.sample(4)


def raw(tunnel, request):
    with socket.create_connection(("127.0.0.1", urlsplit(tunnel).port), DEADLINE) as connection:
        connection.sendall(request.replace("HOST", "Host: localhost\r\nConnection: close").encode())
        return read_all(connection).decode()


def as_written(client, method, path, **options):
    target = client.base_url.raw_path.rstrip(b"/") + path.encode()
    return client.request(method, "/", extensions={"target": target}, **options)


def test_curl_with_a_token_and_what_the_target_sees(bastion, ana, web):
    secret = token(ana, "crm")
    spoofed = (
        "X-Forwarded-For: 10.0.0.1",
        "X_HTTP_Method_Override: DELETE",
        "Cookie: a=1; __Host-bastion=2",
        "X-Mine: 3",
    )
    options = [word for header in (f"Authorization: Bearer {secret}", *spoofed) for word in ("-H", header)]
    done = ana.run(
        "curl", "-fsS", "--cacert", listener_ca(bastion), *options, url_of(bastion, "crm") + "/contacts?a=%2F"
    )
    asked = web.asked[-1]
    assert asked.path == "/api/contacts?a=%2F" and asked.headers.pop("authorization") == f"Bearer {CREDENTIAL}"
    assert asked.headers.keys() == {"host", "accept-encoding", "accept", "user-agent", "cookie", "x-mine"}
    assert (
        asked.headers["cookie"] == "a=1" and b"/api/contacts" in done.stdout and CREDENTIAL.encode() not in done.stdout
    )
    assert [
        path for path, data in bastion.stored().items() if CREDENTIAL.encode() in data or secret.encode() in data
    ] == []


def test_each_request_needs_its_own_token_wherever_sdks_put_it(bastion, ana, web):
    secret, url = token(ana, "crm"), url_of(bastion, "crm") + "/x"
    basic = base64.b64encode(f"anyone:{secret}".encode()).decode()
    with httpx.Client(verify=trusting(bastion), trust_env=False) as client:
        for headers in (
            {"x-api-key": secret, "authorization": "Bearer placeholder"},
            {"api-key": secret},
            {"authorization": f"Basic {basic}"},
            {"authorization": f"ApiKey {bastion.issuer.token('ana')}"},
        ):
            assert client.get(url, headers=headers).status_code == 200 and secret not in str(web.asked[-1])
        count = len(web.asked)
        for headers, place in (
            ({}, url),
            ({"api-key": "bst_wrong"}, url),
            ({"api-key": secret}, url_of(bastion, "open")),
        ):
            assert client.get(url, headers={"api-key": secret}).status_code == 200
            refused = client.get(place, headers=headers)
            assert refused.status_code in (401, 403) and "token" in refused.json()["message"]
        assert len(web.asked) == count + 3


def test_connections_are_kept_alive_on_both_sides(either, web):
    for _ in range(3):
        either.get("/x")
    assert len({asked.port for asked in web.asked[-3:]}) == 1


def test_a_target_that_closes_idle_connections(crm, web):
    def and_close(handler):
        handler.reply(b"{}")
        handler.close_connection = True

    path = web.script(and_close)
    assert [crm.get(path).status_code for _ in range(5)] == [200] * 5


@pytest.mark.parametrize(
    ("path", "forwarded"),
    [
        ("/public//a/./b/../%63%2fd", "/api/public/a/c%2Fd"),
        ("/public/../private", 403),
        ("/public/%2e%2E/private", 403),
        ("/public/..%2Fprivate", 400),
        ("/public/%252e%252e/private", 400),
        ("/public/..;/private", 400),
        ("/public/a%5C..%5Cb", 400),
        ("/public/%00", 400),
        ("/public/%zz", 400),
        ("/publicity", 403),
    ],
)
def test_the_path_that_is_checked_is_the_one_forwarded(client_for, web, path, forwarded):
    count, answer = len(web.asked), as_written(client_for("crm", "vera"), "GET", path)
    assert (web.asked[-1].path if len(web.asked) > count else answer.status_code) == forwarded


def test_a_grant_with_no_verbs_only_reads(client_for):
    vera = client_for("crm", "vera")
    assert vera.head("/public/x").status_code == 200
    for method, path in (("POST", "/public/x"), ("PROPFIND", "/public/x"), ("GET", "/public/x?_method=DELETE")):
        assert "no grant allows" in vera.request(method, path).json()["message"]


@pytest.mark.parametrize("path", ["/admin/x", "/ADMIN/x", "/admin", "/admin;a=1/x", "/admin%2Fx", "/x/../admin/x"])
def test_a_rule_holds_for_other_spellings(client_for, path):
    assert "no-admin" in as_written(client_for("ruled"), "GET", path).json()["message"]


def test_matches_reads_the_body_or_refuses_it(client_for):
    ruled = client_for("ruled")
    assert ruled.post("/query", content=b'{"q": "keep"}').status_code == 200
    assert "no-drop" in ruled.post("/query", content=b'{"q": "dr\\u006fp all"}').text
    assert "no-drop" in ruled.post("/query", data={"q": "drop all"}).text
    assert "no-drop" in ruled.post("/query", content='{"q": "drop all"}'.encode("utf-16")).text
    assert "opaque" in ruled.post("/other", data={"a": 1, "_method": "DELETE"}).text
    assert "no-drop" in ruled.get("/query?q=drop+%61ll").text
    assert "must read all of this" in ruled.post("/query", content=b" " * (3 << 20) + b"drop all").text
    assert ruled.post("/other", content=b" " * (3 << 20)).status_code == 200


def test_a_retry_uses_the_approval_only_with_the_same_body(client_for, dpo, web):
    ruled, body = client_for("ruled"), {"order": 7, "cpf": CPF, "diagnosis": "gout"}
    with pytest.raises(httpx.ReadTimeout):
        ruled.post("/refunds", json=body, timeout=httpx.Timeout(DEADLINE, read=1))
    [request] = until(lambda: matching(listed(dpo, "requests", "--all"), rule="refunds", state="abandoned"))
    assert request["arguments"] == [f'{{"order":7,"cpf":"{STARS}","diagnosis":"***"}}']
    dpo.verb("approve", request["id"], "--reason", "ok")
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(ruled.post, "/refunds", json=body | {"diagnosis": "flu"})
        decide(dpo, "deny", rule="refunds")
        assert other.result().status_code == 403
    assert ruled.post("/refunds", json=body).status_code == 200
    assert [CPF in asked.body.decode() for asked in web.asked if asked.path == "/api/refunds"] == [True]


def test_both_directions_stream(either, web):
    heard = threading.Event()

    def listen(handler):
        pieces = handler.body()
        first = next(pieces)
        heard.set()
        handler.reply(b"%d" % len(first + b"".join(pieces)), "text/plain")

    def talk():
        yield b"first"
        assert heard.wait(DEADLINE)
        yield from [bytes(1 << 16)] * 64

    assert either.post(web.script(listen, eager=True), content=talk()).text == str(5 + (4 << 20))


def test_redirects_are_passed_on_and_pages_get_no_foothold(crm, client_for, web):
    headers = {"set_cookie": "sid=1", "access_control_allow_origin": "*", "x_owner": "ana%40example.com"}
    path = web.serving(b"", "text/html", 302, location=f"{web.url}/api/next?x=1", **headers)
    answer = crm.get(path)
    assert (answer.status_code, answer.headers["location"]) == (302, "/crm/next?x=1") and web.asked[-1].path.endswith(
        path
    )
    assert answer.headers["content-security-policy"] == "sandbox" and answer.headers["x-owner"] == "*" * 15
    assert not {"set-cookie", "access-control-allow-origin"} & set(answer.headers)
    assert client_for("open").get(path).headers["set-cookie"] == "sid=1"
    assert "set-cookie" not in client_for("open").get(web.serving(b"", set_cookie="bastion-login=x")).headers


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://evil.example"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
        {"host": "rebound.example:80"},
    ],
)
def test_a_page_cannot_use_an_open_tunnel(tunnel, web, headers):
    count = len(web.asked)
    assert httpx.post(tunnel, headers=headers, trust_env=False).status_code == 403 and len(web.asked) == count
    assert httpx.get(tunnel, headers={"origin": tunnel, "sec-fetch-site": "same-origin"}, trust_env=False).is_success


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ("POST / HTTP/1.1\r\nHOST\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        ("POST / HTTP/1.1\r\nHOST\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400),
        ("POST / HTTP/1.1\r\nHOST\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 501),
        ("POST / HTTP/1.1\r\nHOST\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        ("GET / HTTP/1.1\r\nHOST\r\nAuthorization : bst_quoted\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\nHOST\r\nX: LONG\r\n\r\n", 431),
        ("GET http://127.0.0.1/ HTTP/1.1\r\nHOST\r\n\r\n", 400),
        ("CONNECT 127.0.0.1:1 HTTP/1.1\r\nHOST\r\n\r\n", 400),
        ("GET / HTTP/1.0\r\n\r\n", 400),
        ("TRACE / HTTP/1.1\r\nHOST\r\n\r\n", 400),
    ],
)
def test_bad_requests_are_refused_and_reach_nothing(tunnel, web, request_, status):
    count, answer = len(web.asked), raw(tunnel, request_.replace("LONG", "x" * 70_000))
    assert answer.startswith(f"HTTP/1.1 {status} ") and "bst_quoted" not in answer and len(web.asked) == count


def test_a_body_that_breaks_while_it_is_forwarded_is_the_clients_fault(tunnel, web):
    heard = threading.Event()

    def listen(handler):
        heard.set()
        handler.rfile.read()

    head = f"POST {web.script(listen, eager=True)} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    with socket.create_connection(("127.0.0.1", urlsplit(tunnel).port), DEADLINE) as connection:
        # More than a rule would read, so that it is forwarded before it is whole.
        connection.sendall(b"%b%x\r\n%b\r\n" % (head.encode(), MAX_READ + 1, bytes(MAX_READ + 1)))
        assert heard.wait(DEADLINE)
        connection.sendall(b"zz\r\n")
        connection.shutdown(socket.SHUT_WR)
        answer = read_all(connection)
    assert answer.startswith(b"HTTP/1.1 400 ") and b"not framed as it says" in answer


def test_each_leg_says_why_it_failed(client_for):
    assert client_for("secure").get("/x").json()["path"] == "/x"
    for target, reason in (
        ("untrusted", "certificate cannot be verified"),
        ("not-tls", "TLS with the target failed"),
        ("down", "connection refused"),
    ):
        answer = client_for(target).get("/x")
        assert answer.status_code == 502 and reason in answer.json()["message"]


def test_config_connect_and_check(bastion, ana):
    assert url_of(bastion, "crm") + "/" in ana.verb("config", "crm").splitlines()
    done = ana.run("bastion", "-F", ana.config, "connect", "open", "--", "sh", "-c", "curl -s $TUNNEL_URL/by-connect")
    assert b'"/by-connect"' in done.stdout, done.stderr
    lines = bastion.run("check", "--connect").stdout
    assert "ok: secure: connected, with its certificate verified" in lines and "failed: untrusted: " in lines


def test_explain(bastion):
    assert "no-admin" in bastion.local("explain", "ana", "ruled", "get", "/admin/x")


def test_what_a_request_holds_is_stored_masked(bastion, crm, tunnel, web):
    secret = crm.headers["authorization"].split()[1]
    assert crm.get("/x", params={"access_token": secret}).status_code == 400
    assert crm.get("/x", headers={"x-auth-token": secret}).is_success and secret not in str(web.asked[-1])
    httpx.get(tunnel + web.serving({}), params={"key": secret}, trust_env=False)
    crm.post("/x", files={"diagnosis": (None, "Brontalgia")})
    crm.post("/x", data={"patient[0][diagnosis]": "Cervoplexy"})
    crm.post("/last-form", content="e=formy%40example.com")
    bastion.event("action", text="POST /last-form")
    for value in (secret, "Brontalgia", "Cervoplexy", "formy"):
        assert [path for path, data in bastion.stored().items() if value.encode() in data] == []
