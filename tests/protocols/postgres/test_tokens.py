"""Who gets in by the listener and by a tunnel, as which login, and for how long."""

import json
import time
from datetime import datetime

import psycopg
import pytest

from tests.harness.postgres import PASSWORD, by_forward, by_listener, listener_port, token
from tests.harness.waiting import until


def whoami(dsn):
    with psycopg.connect(dsn) as connection:
        return connection.execute("select current_user, current_database()").fetchone()


def refusal(dsn):
    with pytest.raises(psycopg.OperationalError, match="bastion: ") as caught:
        psycopg.connect(dsn)
    return str(caught.value)


def ending(connection):
    """Waits for the bastion to end the session, and returns what it said."""
    said = []
    connection.add_notice_handler(lambda notice: said.append(notice.message_primary))

    def ended():
        try:
            connection.execute("select 1")
        except psycopg.Error as error:
            said.append(str(error))
        return connection.closed

    until(ended, "the session to end")
    return "\n".join(said)


def post_token(bastion, bearer, **parameters):
    return bastion.http.post("/v1/token", params=parameters, headers={"Authorization": f"Bearer {bearer}"})


def test_the_route_picks_the_login_and_the_maintenance_database_is_the_target_s(bastion, plain, token_of):
    secret = token_of("unlimited", "plain")
    assert whoami(by_listener(bastion, "plain", secret, dbname="postgres")) == ("app", plain.name)
    assert whoami(by_listener(bastion, "reader+plain", secret)) == ("reader", plain.name)


def test_a_login_that_is_not_granted(bastion, token_of):
    assert "reader" in refusal(by_listener(bastion, "reader+plain", token_of("limited", "plain")))


def test_a_token_for_one_login_opens_no_other(bastion, token_of):
    secret = token_of("unlimited", "reader+plain")
    assert whoami(by_listener(bastion, "reader+plain", secret))[0] == "reader"
    assert "token" in refusal(by_listener(bastion, "app+plain", secret))


def test_in_a_tunnel_the_user_name_picks_a_granted_login(client_of, tunnel):
    dsn = by_forward(client_of("unlimited"), "plain", "reader")
    assert whoami(dsn)[0] == "reader"
    assert whoami(f"{dsn}&user=postgres")[0] == "app"
    assert whoami(f"{tunnel}&user=reader&sslmode=prefer")[0] == "app"


def test_another_target_s_token(bastion, token_of):
    assert "token" in refusal(by_listener(bastion, "ruled", token_of("ana", "shop")))


def test_a_wrong_token_is_refused_and_not_stored(bastion, token_of):
    wrong = token_of("ana", "shop")[:-6] + "wrong1"
    assert "token" in refusal(by_listener(bastion, "shop", wrong))
    assert not [path for path, data in bastion.stored().items() if wrong.encode() in data]


def test_no_token_for_a_target_that_is_not_granted(bastion, client_of, issuer):
    done = client_of("viewer").ssh("bastion", "token", "shop")
    assert done.returncode != 0 and done.stdout == b"" and b"shop" in done.stderr
    assert post_token(bastion, issuer.token("viewer"), target="shop").status_code == 403


def test_a_token_is_listed_for_its_owner_and_never_shown_again(bastion, client_of):
    secret = token(client_of("clerk"), "ruled")
    assert whoami(by_listener(bastion, "ruled", secret))[0] == "app"
    listing = client_of("clerk").verb("tokens", "--json")
    assert {(row["user"], row["target"]) for row in json.loads(listing)} == {("clerk", "ruled")}
    assert secret not in listing and "clerk" not in client_of("viewer").verb("tokens")
    bastion.event("session.end", user="clerk")
    assert not [path for path, data in bastion.stored().items() if secret.encode() in data]


def test_a_token_for_once_ends_with_its_first_session(bastion, client_of):
    dsn = by_listener(bastion, "plain", token(client_of("limited"), "plain", "--once"))
    with psycopg.connect(dsn) as connection:
        assert connection.execute("select 1").fetchone() == (1,)
    assert "token" in refusal(dsn)


def test_a_token_expires_and_takes_its_session_with_it(bastion, client_of, issuer):
    ana = client_of("ana")
    bought = post_token(bastion, issuer.token("ana"), target="shop", **{"for": "4s"}).raise_for_status().text.strip()
    dsns = [by_listener(bastion, "shop", secret) for secret in (bought, token(ana, "shop", "--for", "4s"))]
    with psycopg.connect(dsns[0], autocommit=True) as first, psycopg.connect(dsns[1], autocommit=True) as second:
        assert "expired" in ending(first) and "expired" in ending(second)
    assert "expired" in refusal(dsns[0]) and "expired" in refusal(dsns[1])


def test_a_token_never_outlives_the_login(bastion, client_of, issuer):
    token(client_of("viewer"), "ruled", "--for", "10h")
    post_token(bastion, issuer.token("viewer"), target="ruled", **{"for": "10h"}).raise_for_status()
    rows = json.loads(client_of("viewer").verb("tokens", "--json"))
    assert (
        len(rows) >= 2 and max(datetime.fromisoformat(row["expires"]).timestamp() for row in rows) < time.time() + 3601
    )


def test_a_workload_buys_a_token(bastion, issuer):
    answer = post_token(bastion, issuer.token("ana"), target="shop", once=1)
    dsn = by_listener(bastion, "shop", answer.raise_for_status().text.strip())
    assert whoami(dsn)[0] == "app"
    assert "token" in refusal(dsn)


@pytest.mark.parametrize(
    ("claims", "parameters", "status"),
    [
        ({"aud": "elsewhere"}, {"target": "shop"}, 401),
        ({}, {}, 400),
        ({}, {"target": "shop", "for": "soon"}, 400),
    ],
)
def test_a_bad_request_for_a_token(bastion, issuer, claims, parameters, status):
    assert post_token(bastion, issuer.token("ana", **claims), **parameters).status_code == status


def test_a_workload_s_own_token_is_a_password(bastion, issuer):
    assert whoami(by_listener(bastion, "shop", issuer.token("ana")))[0] == "app"
    assert "grant" in refusal(by_listener(bastion, "shop", issuer.token("viewer")))
    assert "audience" in refusal(by_listener(bastion, "shop", issuer.token("ana", aud="elsewhere")))
    assert "expired" in refusal(by_listener(bastion, "shop", issuer.token("ana", exp=int(time.time()) - 3600)))


def test_a_client_that_declines_tls(bastion, token_of):
    assert "TLS" in refusal(by_listener(bastion, "shop", token_of("ana", "shop"), sslmode="disable"))


def test_config_and_ls_tell_how_to_connect(bastion, client_of, shop):
    text = client_of("ana").verb("config", "shop")
    assert f"@127.0.0.1:{listener_port(bastion)}/" in text and "sslmode=verify-full" in text
    assert PASSWORD not in text and shop.server.address not in text
    [row] = [row for row in json.loads(client_of("ana").verb("ls", "--json")) if row["target"] == "shop"]
    assert (row["protocol"], row["logins"], row["database"]) == ("postgres", ["app"], shop.name)
