"""Long queries, which are parsed in parts and analysed without their repeated items."""

import itertools
import random
import re

import pytest

from protocols.postgres.analysis import tokens
from protocols.postgres.analysis.parsing import parse, split
from protocols.transport import scanning
from tests.harness.bulk_statements import repeated, told
from tests.protocols.postgres.analysis import support

RANDOM = random.Random(18)
STRINGS = ["'a{}@example.com'", "'it''s {}'", "'é{}, (x)'", "E'\\\\{}\\''", "'{}\\'", "'a***{}'", "''", "'-- {};'"]
NUMBERS = ["{}", "-{}", "{}.25", "{}e3", "9{}000000000000000000", "NULL"]


def number():
    return RANDOM.choice(NUMBERS).format(RANDOM.randrange(999))


def string():
    return RANDOM.choice(STRINGS).format(RANDOM.randrange(999))


def cell():
    return RANDOM.choice(["{}", "{}", "{}::varchar(80)", "lower({})", "NULL", "DEFAULT", "N'n'"]).format(string())


def row():
    return f"({number()}, {cell()},{cell()})"


def whole(session, sql, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(support, "split", parse)
        return session.describe(sql)


BULK = {
    "insert": ("insert into customers (id, email, city) values {}", [row], ", "),
    "upsert": (
        " /* é */ INSERT INTO customers (id, name, city) VALUES\n\t{} on conflict (id) do update"
        " set name = excluded.name returning id, 'x', (1), (1), (1), (1), email;",
        [row],
        ",\n\t",
    ),
    "in": ("select name from customers where email in ({}) and city = 'x'", [string], ","),
    "delete": ("delete from orders where id in ({})", [number], ", "),
    "any": ("select 1 from customers where email = any(array[{}])", [string], ","),
    "pairs": ("select 1 from customers where (id, email) in ({})", [lambda: f"({number()}, {string()})"], ", "),
    "or": ("select name from customers where {} order by 1", [lambda: f"(id = 1 and email = {string()})"], " OR "),
    "case": (
        "update customers set name = (case {} else null end)::varchar(80) where id in (1, 2)",
        [lambda: f'WHEN ("customers"."id" = {number()}) THEN ({string()})::varchar(80)'],
        " ",
    ),
    "joined": (
        "update customers c set email = v.e from (values {}) v (i, e) where c.id = v.i",
        [lambda: f"({number()}, {string()})"],
        ",",
    ),
    "sqlalchemy": (
        "INSERT INTO customers (name, profile, salary) SELECT p0::VARCHAR, p1::JSONB, p2::INTEGER FROM (VALUES {})"
        " AS imp_sen(p0, p1, p2, sen_counter) ORDER BY sen_counter RETURNING customers.id",
        [lambda: f"({string()}::VARCHAR, '{{\"ssn\": 1}}'::JSONB, {number()}::INTEGER, {RANDOM.randrange(99)})"],
        ", ",
    ),
    "functions": (
        'INSERT INTO public."events" OVERRIDING SYSTEM VALUE VALUES {}',
        [lambda: f"( {number()}, to_timestamp({string()}, 'YYYY'), now() - interval '{RANDOM.randrange(9)} days')"],
        ",",
    ),
    "leak": ("select id from customers where name in ({})", [string], ", "),
}


@pytest.mark.parametrize("kind", BULK)
def test_the_gate_is_told_the_same_as_by_a_whole_analysis(shared, monkeypatch, kind):
    RANDOM.seed(kind)
    sql = repeated(RANDOM, *BULK[kind])
    collapsed = split(sql)[0].collapsed
    assert len(collapsed.kept) < len(sql) * 0.8
    analysis = shared.describe(sql)
    assert analysis.statement.collapsed or kind == "leak"
    assert told(analysis) == told(whole(shared, sql, monkeypatch))


@pytest.mark.parametrize(
    "odd",
    [
        "(select max(name) from customers)",
        "peek(1)",
        "nextval('customers_id_seq')",
        "'a' /* ' */ || 'b'",
        "'a'\n'b'",
        "$$'), ('$$",
        "set_config('role', 'app', false)",
    ],
)
def test_one_odd_value_among_the_rows_is_seen(shared, monkeypatch, odd):
    rows = [f"({n}, 'note number {n}')" for n in range(400)]
    rows[300] = f"(300, {odd})"
    sql = f"insert into orders (id, note) values {', '.join(rows)}"
    assert odd in split(sql)[0].collapsed.kept
    assert told(shared.describe(sql)) == told(whole(shared, sql, monkeypatch))


@pytest.mark.parametrize(
    ("template", "usual", "odd", "joiner"),
    [
        ("insert into orders (id) values {}", "(nextval('customers_id_seq'))", "(nextval('other.missing'))", ", "),
        ("select 1 from customers where {}", "email like 'a@example.com'", "email like 'a%'", " or "),
        ("select 1 from customers where {}", "profile ->> 'plan' = 'gold'", "profile ->> 'ssn' = '1'", " or "),
        (
            "select case {} end from customers",
            "when salary > 1 then salary / 2",
            "when salary > 1 then salary / 0",
            " ",
        ),
    ],
)
def test_a_constant_that_decides_something_is_not_left_out(shared, monkeypatch, template, usual, odd, joiner):
    items = [usual] * 300
    plain = told(shared.describe(template.format(joiner.join(items))))
    items[200] = odd
    sql = template.format(joiner.join(items))
    found = told(shared.describe(sql))
    assert found == told(whole(shared, sql, monkeypatch))
    assert (found["leak"], found["pairs"]) != (plain["leak"], plain["pairs"]) or "salary" in odd


def test_parameters_share_the_fate_of_those_that_are_kept(shared, monkeypatch):
    numbers = itertools.count(1)
    rows = [lambda: f"(${next(numbers)}::INTEGER, ${next(numbers)}::VARCHAR(80), ${next(numbers)})"]
    sql = repeated(RANDOM, "insert into customers (id, email, city) values {}", rows)
    values = [b"%d" % n for n in range(1, next(numbers))]
    analysis = shared.describe(sql)
    assert analysis.statement.collapsed
    assert told(analysis, values) == told(whole(shared, sql, monkeypatch), values)
    assert told(analysis, values)["arguments"][-5:-3] == ("***", values[-4].decode())


@pytest.mark.parametrize(
    "long",
    [
        "'{}***'".format("é''" * 20_000),
        "E'\\\\x{}\\n'".format("0a" * 40_000),
        "$a${}$ $a$".format("word " * 20_000),
        "/* /* {} */ */ 'x'".format("name = 'Ana' " * 6_000),
        "-- {}\n 'x'".format("word " * 20_000),
    ],
    ids=["plain", "escaped", "dollars", "comment", "line"],
)
def test_the_parser_is_spared_most_of_a_long_string_or_comment(shared, monkeypatch, long):
    sql = f"insert into customers (city, name, email) values ({long}, {long}, 'é@example.com')"
    analysis = shared.describe(sql)
    assert len(analysis.statement.collapsed.kept) < 21_000
    assert told(analysis) == told(whole(shared, sql, monkeypatch))


def test_a_long_string_that_decides_something_is_read_whole(shared, monkeypatch):
    sql = f"""update customers set profile = profile || '{{"plan": "{"x" * 70_000}", "ssn": "1"}}'"""
    assert told(shared.describe(sql)) == told(whole(shared, sql, monkeypatch))
    assert shared.describe(sql).statement.collapsed is None


@pytest.mark.parametrize("first", ["1 values", "values", "values[1]", "values + (1)"])
def test_the_columns_after_one_that_is_named_values_are_not_rows(first):
    sql = f"select {first}, (1), (1), (1), (1), (1), name from t /* {'x' * 8000} */"
    assert split(sql)[0].collapsed is None


def test_a_column_named_values_does_not_move_a_mask(shared):
    inner = "select 1 values, (1), (1), (1), (1), (1), name, 'x', 'y' from customers"
    assert shared.masks(f"select g from ({inner}) t (a, b, c, d, e, f, g) /* {'x' * 8000} */") == "name"


@pytest.mark.parametrize("head", ["do", "create function f() returns text language sql as"])
def test_a_long_body_is_read_whole_whatever_is_in_it(head):
    assert split(f"{head} $${'-' * 70_000}\nselect name from customers$$")[0].collapsed is None


def test_a_national_string_is_starred_and_stored(shared):
    found = told(shared.describe("update customers set name = N'Ana' where id = 1"))
    assert "Ana" not in found["text"]
    assert {b"Ana"} in found["writes"].values()


PIECES = [
    *("1", "22", "1.5", "1.", ".5", "1e", "1e5", "0x1f", "1_0", "$1", "$1a", "$$", "$a$", "a$1", "-", "--", "/*", "*/"),
    *(
        "'",
        "''",
        "'a'",
        "'\\'",
        "e'\\''",
        "e'",
        "x'1f'",
        "x'1''f'",
        "b'2'",
        "n'a'",
        "u&'a'",
        '"',
        '"a"',
        "\\",
        "\n",
        " ",
    ),
    *(
        "(",
        ")",
        ",",
        "[",
        "]",
        "::int",
        ".",
        "é",
        "null",
        "a",
        " or ",
        " when ",
        " then ",
        " select ",
        " in ",
        " as ",
        ";",
    ),
]
LISTS = [
    ("values {}", "({}, 7)", ","),
    ("select a in ({}), 2", "{}", ","),
    ("select array[{}]", "{}", ", "),
    ("select {} from t", "a = {}", " or "),
    ("select case {} end", "when a then {}", " "),
    ("select t.values {}", "({})", ","),
    ("select 1 values, {}", "({})", ","),
    ("select a in ((select 1) union select {})", "{}", ","),
    ("select {}", "a or {}", ","),
]


def outline(node, listed=False):
    """A tree without its constants' values, in which the lists that may be collapsed are sets."""
    if isinstance(node, list):
        return (frozenset if listed else tuple)(map(outline, node))
    if not isinstance(node, dict):
        return node
    if "A_Const" in node:
        return frozenset("number" if key in ("ival", "fval") else key for key in node["A_Const"])
    lists = {"valuesLists", "elements", *["args"] * ("boolop" in node or "CaseWhen" in str(node.get("args"))[:20])}
    if node.get("kind") == "AEXPR_IN":
        node, lists = {**node, "rexpr": node["rexpr"]["List"]["items"]}, {"rexpr"}
    return tuple((key, outline(part, key in lists)) for key, part in node.items() if "location" not in key)


def test_what_is_left_out_is_what_the_real_parser_takes_for_repeats(monkeypatch):
    monkeypatch.setattr("protocols.postgres.analysis.parsing.SHORTEST", 0)
    chance, collapsed = random.Random(18), 0
    for _ in range(1500):
        template, item, joiner = chance.choice(LISTS)
        usual = [chance.choice(["1", "'a'", "''"]), "".join(chance.choices(PIECES, k=chance.randint(1, 2)))]
        values = [chance.choice(usual).replace("a", chance.choice("abex")) for _ in range(12)]
        values[chance.randrange(12)] = (
            "".join(chance.choices(PIECES, k=chance.randint(1, 3))) * chance.randint(0, 1) or "1"
        )
        sql = template.replace("{}", joiner.join(item.replace("{}", each) for each in values))
        ours, theirs = split(sql), parse(sql)
        assert [(each.text, each.offset, bool(each.error)) for each in ours] == [
            (each.text, each.offset, bool(each.error)) for each in theirs
        ], sql
        assert [outline(each.tree) for each in ours] == [outline(each.tree) for each in theirs], sql
        for each in (each for each in ours if each.collapsed):
            collapsed += 1
            starred = each.collapsed.replaced(tokens.stars(each.collapsed.kept.encode("latin-1"), None))
            assert starred.encode("latin-1").decode() == tokens.starred(each.text, None), sql
    assert collapsed > 100


def test_the_lexer_does_not_depend_on_where_its_windows_end(monkeypatch):
    chance = random.Random(18)
    for _ in range(1500):
        text = "".join(chance.choices(PIECES, k=12)).encode()
        expected = [each for each in tokens.scan(text) if each[0] != "space"]
        with monkeypatch.context() as patch:
            for module in (tokens, scanning):
                patch.setattr(module, "WINDOW", 8)
            assert [each for each in tokens.scan(text) if each[0] != "space"] == expected, text


def test_many_statements_are_cut_where_the_parser_cuts_them():
    chance = random.Random(18)
    kinds = ["insert into t values ('é;{}')", "select 1 -- ;\n", "set a = {}", "", "do $$ ; {} $$", "select {} into t"]
    sql = ";".join(chance.choice(kinds).format(n) for n in range(1500))
    ours = split(sql)
    assert ours == parse(sql)
    assert {bool(re.match("insert|select 1 --", each.text)) for each in ours if each.is_outline} == {True}
    routine = "create function f() returns int begin atomic select 1; select 2; end"
    assert split(f"{routine};{sql}") == parse(f"{routine};{sql}")
    assert [each.error for each in split(f"{sql}; selec 1")] == ['syntax error at or near "selec"']
