"""Who saw this person's data? Each test uses a customer of its own."""

import re
import sqlite3
from contextlib import closing

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bastion.audit.subjects import SubjectHasher, contains_hash
from tests.harness.people import listed
from tests.harness.samples import CPFS
from tests.harness.waiting import until

pytestmark = pytest.mark.sample(4)


def reads(bastion, value, *keys):
    return [tuple(read[key] for key in keys) for read in listed(bastion.auditor, "audit", "subject", value)]


def unattributed(bastion):
    return int(re.search(rb"anyone: (\d+)", bastion.auditor.ssh("bastion", "audit subject nobody").stderr)[1])


def rest(bastion, value):
    return [read["id"] for read in listed(bastion.auditor, "audit", "subject", value, "--unattributed")]


def last_step(bastion):
    return "{session}.{step}".format(**bastion.events("action")[-1])


def test_who_why_and_who_allowed_it(bastion, ana, dpo, connection):
    sql = "select name, email from customers where cpf = %s"
    connection.execute(sql, [CPFS[0]])
    request = ana.verb("request", "see-email", "--basis", "consent", "--no-wait", "--reason", "complaint").strip()
    dpo.verb("approve", request, "--reason", "ok")
    assert connection.execute(sql, [CPFS[0]]).fetchone()[1] == "Client.1@example.com"
    connection.execute("select cpf from customers where id = 7011")
    ana.verb("revoke", request)
    assert reads(bastion, CPFS[10], "shown", "approver") == [("masked", [])]
    assert len(reads(bastion, "Someone <mailto:client.1@example.com>", "id")) == 2
    keys = ("user", "target", "how", "shown", "revealed", "purpose", "basis", "approver")
    assert reads(bastion, "CLIENT.1@Example.com", *keys) == [
        ("ana", "shop", "returned", "masked", [], ["customer support"], ["contract"], []),
        ("ana", "shop", "returned", "revealed", ["email"], ["customer support"], ["consent", "contract"], ["petra"]),
    ]
    bare = re.sub(r"\D", "", CPFS[0])
    assert reads(bastion, bare, "how") == reads(bastion, bare[:3] + " " + bare[3:], "how") == [("asked",)] * 2
    assert len(reads(bastion, f"{CPFS[0]}, client.1@example.com", "id")) == 4
    assert bastion.events("subject", user="rita")
    for value in (CPFS[0], bare, "client.1@example.com"):
        assert [path for path, data in bastion.stored().items() if value.encode() in data.lower()] == []


def test_a_subject_field_is_followed_through_views_and_names(bastion, connection):
    connection.execute("select customer as c, name from contacts order by 1 offset 1 limit 1")
    connection.execute("select name from customers where id in (7002, 1)")
    connection.execute("select name from customers where id = any(%s)", [[7002]])
    connection.execute("prepare one as select 1 from customers where id = $1; execute one(7002)")
    connection.execute("select count(*) from customers where id > 7002 union select id - 1 from notes")
    assert reads(bastion, "7002", "how", "fields") == [
        ("returned", ["customers.id"]),
        *[("asked", ["customers.id"])] * 3,
    ]


def test_free_text_terminals_and_refused_questions(bastion, ana, connection):
    connection.execute("select body from notes")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        connection.execute(f"delete from customers where cpf = '{CPFS[3]}'")
    ana.ssh("deploy+web-1@bastion", f"printf %s%s {CPFS[3][:5]} {CPFS[3][5:]}")
    ana.ssh("deploy+web-1@bastion", f"true {CPFS[3]}")
    assert reads(bastion, CPFS[3], "target", "how", "shown") == [
        ("shop", "returned", "masked"),
        ("shop", "asked", "refused"),
        ("web-1", "returned", "masked"),
        ("web-1", "asked", "nothing to mask"),
    ]


def test_a_read_shows_while_its_action_is_still_running(bastion, ana):
    ana.start("ssh", "deploy+web-1@bastion", f"printf '%s%s\\n' {CPFS[4][:5]} {CPFS[4][5:]}; cat")
    assert until(lambda: reads(bastion, CPFS[4], "how", "shown")) == [("returned", "masked")]


def test_reads_that_name_nobody_are_counted(bastion, ana, connection):
    before = unattributed(bastion)
    connection.execute("select id, name from customers where id > 7025")
    connection.execute("select id from notes")
    assert unattributed(bastion) == before
    connection.execute("select name from customers")
    ana.ssh("deploy+web-1@bastion", "echo ops@example.com 4111 1111 1111 1111")
    assert ana.run("scp", "deploy+web-1@bastion:/etc/passwd", ana.home).returncode == 0
    assert unattributed(bastion) == before + 3 == len(rest(bastion, "nobody"))
    assert texts(bastion, "nobody", "--unattributed")[-3] == "select name from customers"


def looked_up(bastion, words):
    done = bastion.auditor.ssh("bastion", f"audit subject {words}")
    return done.returncode, done.stderr.decode()


def texts(bastion, value, *options):
    return [read["text"] for read in listed(bastion.auditor, "audit", "subject", value, *options)]


def test_a_pasted_value_gives_the_same_list_and_says_how_it_was_read(bastion, connection):
    connection.execute("select cpf from customers where id = 7013")
    connection.execute("select email from customers where id = 7013")
    cpf, address = CPFS[12], "client.13@example.com"
    expected = reads(bastion, f"{cpf}, {address}", "id")
    assert len(expected) >= 2
    dashed = cpf.replace("-", "\N{EN DASH}\N{ZERO WIDTH SPACE}")
    for typed in (f"CPF {dashed}; Ana Souza <{address}>", f"mailto:{address}\n{cpf}"):
        assert reads(bastion, typed, "id") == expected
    assert f"read as CPF {cpf}; e-mail address {address}\n" in looked_up(bastion, f"cpf:{dashed}, {address}")[1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("529.982.247-26", "check digits are wrong"),
        (f"{CPFS[0]} 52998224726", "check digits are wrong"),
        ("Maria da Silva", "looks like a name"),
        ("7001 --since 2026-02-01 --until 2026-01-01", "--since must be before --until"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(bastion, words, cause):
    status, said = looked_up(bastion, words)
    assert status == 1 and cause in said and "no read" not in said


def test_what_a_field_has_held_is_found_even_if_it_is_no_cpf(bastion, connection):
    connection.execute("select cpf from oddities")
    assert texts(bastion, "123.456.789-00") == texts(bastion, "11144477735") == ["select cpf from oddities"]
    connection.execute("select email from oddities")
    assert texts(bastion, "second@example.org") == ["select email from oddities"]


@pytest.mark.parametrize(
    ("expression", "values", "settled"),
    [
        ("upper(cpf)", [CPFS[14]], True),
        ("name || 'x' || replace(replace(cpf, '.', ''), '-', '')", [CPFS[14]], True),
        ("string_agg(cpf, ',')", [CPFS[14], CPFS[15]], True),
        ("row_to_json(c)", [CPFS[14], "7015", "client.15@example.com"], True),
        ("json_agg(json_build_object('id', id, 'n', name))", ["7015", "7016"], True),
        ("c", [CPFS[14], "client.15@example.com"], True),
        ("id::text, upper(name)", ["7015"], True),
        ("upper(email)", ["client.15@example.com"], False),
        ("name || email", [], False),
        ("string_agg(translate(cpf, '.-', '') || repeat('1', id - 7015), ',')", [CPFS[14]], False),
        ("md5(cpf)", [], False),
    ],
)
def test_a_read_through_an_expression_is_attributed_or_listed(bastion, connection, expression, values, settled):
    connection.execute(f"select {expression} from customers c where id between 7015 and 7016")
    last = last_step(bastion)
    for value in values:
        assert (last, "returned", "masked") in reads(bastion, value, "id", "how", "shown")
    assert settled or not values or last not in rest(bastion, values[0])
    assert (last in rest(bastion, "nobody")) != settled


@pytest.mark.parametrize(
    ("sql", "settled"),
    [
        ("select upper(name) from customers where id = 7017", True),
        ("select max(name) from customers where id in (7017, 7018) and id > 0", True),
        ("select c.name, n.id from customers c left join notes n on n.id = c.id where c.id = 7017", True),
        ("select name from customers where id = 7017 or id > 7020", False),
        ("select name from customers where id = 7017 + 1", False),
        ("select b.name from customers a, customers b where a.id = 7017", False),
        ("select n from (select id, max(name) over () n from customers) t where id = 7017", False),
    ],
)
def test_a_read_is_attributed_to_whom_it_sought_only_if_it_holds_nobody_else(bastion, connection, sql, settled):
    connection.execute(sql)
    last = last_step(bastion)
    assert (last, "asked") in reads(bastion, "7017", "id", "how")
    assert (last in rest(bastion, "nobody")) != settled


def test_an_id_that_may_be_anything_s_is_not_taken_for_a_person_s(bastion, connection):
    plan = "json_build_object('id', 7026)"
    connection.execute(f"select json_build_object('id', id, 'n', name, 'plan', {plan}) from customers where id < 7002")
    assert last_step(bastion) in rest(bastion, "7026")
    connection.execute("select json_build_object('c', c.id, 'n', name, 'id', n.id) from customers c, notes n")
    assert last_step(bastion) in rest(bastion, "7003")


def test_a_withheld_result_is_not_listed_as_seen(bastion, connection):
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="withheld"):
        connection.execute("select id, cpf from mailing where id in (7022, 7023, 7024)")
    last = last_step(bastion)
    found = reads(bastion, f"7022 {CPFS[21]}", "id", "how", "shown", "outcome")
    assert [read[1:] for read in found if read[0] == last] == [("asked", "refused", "refused")]


def test_only_an_auditor_looks_and_the_hashes_are_evidence_too(bastion, ana, connection):
    assert b"auditor role" in ana.ssh("bastion", "audit subject 7001").stderr
    assert b"give a CPF" in bastion.auditor.ssh("bastion", "audit subject ...").stderr
    connection.execute("select cpf from customers where id = 7020")
    assert reads(bastion, CPFS[19], "how") and "\t" not in bastion.audit("audit", "export")
    with closing(sqlite3.connect(bastion.state / "bastion.db", isolation_level=None, timeout=30)) as db:
        row = db.execute("select * from subject_hashes order by seq desc").fetchone()
        db.execute("delete from subject_hashes where (seq, how, field) = (?, ?, ?)", row[:3])
        failed = bastion.run("audit", "verify").returncode
        db.execute("insert into subject_hashes values (?, ?, ?, ?)", row)
    assert (failed, bastion.run("audit", "verify").returncode) == (1, 0)


@settings(derandomize=True, max_examples=100)
@given(st.integers(0, 10**11 - 1), st.lists(st.sampled_from(["", ".", "-", " ", "/"]), min_size=11, max_size=11))
def test_a_number_hashes_the_same_however_it_is_written_but_only_under_one_key(number, marks):
    hasher, written = SubjectHasher(b"one"), "".join(map("".join, zip(f"{number:011}", marks, strict=True))).encode()
    assert hasher(written) == hasher(b"%d" % number) != SubjectHasher(b"two")(written)
    assert hasher(written) != hasher(b"%d" % (number + 1))


def test_a_hash_that_lies_across_two_others_is_not_found():
    assert not contains_hash(b"aaaabbbbccccdddd", b"bbbbcccc") and contains_hash(
        b"aaaabbbbbbbbbbbbbbbbbbbb", b"bbbbbbbb"
    )


@settings(derandomize=True, max_examples=100)
@given(st.sampled_from(["0019.- ", "0aB. ", "aB@. ", "a\0.0", "Éa0"]), st.booleans(), st.data())
def test_a_column_hashes_as_its_values_do_alone(alphabet, addresses, data):
    texts = data.draw(st.lists(st.text(alphabet, min_size=1, max_size=5), min_size=9, max_size=12))
    hasher, values = SubjectHasher(b"one"), [f"{text}{'@X ' * addresses}".encode() for text in texts]
    assert hasher.each(values) == b"".join(map(hasher, values))


def test_hashes_stay_as_they_are_stored():
    """The value is from `openssl dgst -hmac` and `b2sum`."""
    assert SubjectHasher(b"one")(b"529.982.247-25").hex() == "eba98cebe094aa18"
