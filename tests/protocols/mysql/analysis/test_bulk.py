"""Long statements, which are analysed without their repeated items."""

import random

import pytest

from protocols.mysql import describe, statement_analysis
from protocols.mysql.analysis import tokens
from protocols.mysql.analysis.tokens import Dialect
from protocols.sql.collapsing import Collapsed
from protocols.transport import scanning
from tests.harness.bulk_statements import repeated, told

RANDOM = random.Random(18)
STRINGS = ["'a{}@example.com'", "'it\\'s {}'", "'é{}, (x)'", "\"a''{}\"", "'a***{}\\0'", "''", "N'{}'", "_binary '{}'"]
NUMBERS = ["{}", "-{}", "{}.25", "{}e3", "0x{}", "x'a{:03}'", "NULL"]


def number():
    return RANDOM.choice(NUMBERS).format(RANDOM.randrange(999))


def string():
    return RANDOM.choice(STRINGS).format(RANDOM.randrange(999))


def row():
    return f"({number()},{RANDOM.choice([string(), 'DEFAULT', 'now()', f'lower({string()})'])}, {string()})"


def both(session, sql, monkeypatch, parameters=()):
    """What the gate is told, which must be the same as if no item were left out."""
    found = told(session.describe(sql), parameters)
    with monkeypatch.context() as patch:
        patch.setattr(describe, "SHORTEST", len(sql))
        assert found == told(session.describe(sql), parameters)
    return found


BULK = {
    "dump": ("INSERT INTO `customers` (`id`, `email`, `city`) VALUES {}", [row], ","),
    "upsert": ("insert customers (id, name, city) value {} on duplicate key update name = values(name)", [row], ",\n"),
    "in": ("select name from customers where email in ({}) and city = 'x'", [lambda: f"'é{RANDOM.random()}'"], ","),
    "delete": ("delete from orders where id in ({})", [number], ", "),
    "or": ("select name from customers where {} order by 1", [lambda: f"(id = 1 and city = {string()})"], " OR "),
    "case": (
        "update `customers` set `name` = case {} else null end where id in (1, 2)",
        [lambda: f"WHEN (`customers`.`id` = {RANDOM.randrange(99)}) THEN {string()}"],
        " ",
    ),
}


@pytest.mark.parametrize("kind", BULK)
def test_the_gate_is_told_the_same_as_by_a_whole_analysis(session, monkeypatch, kind):
    RANDOM.seed(kind)
    sql = repeated(RANDOM, *BULK[kind])
    decided = []
    has_decided = Collapsed.has_decided
    monkeypatch.setattr(Collapsed, "has_decided", lambda *a: decided.append(has_decided(*a)) or decided[-1])
    assert both(session, sql, monkeypatch)["understood"]
    assert decided == [False]


@pytest.mark.parametrize(
    "odd", ["(select max(name) from customers)", "peek(1)", "'a' 'b'", "1 /*! , (select name from customers) */", "@v"]
)
def test_one_odd_value_among_the_rows_is_seen(session, monkeypatch, odd):
    rows = [f"({n}, 'note number {n}')" for n in range(400)]
    rows[300] = f"(300, {odd})"
    sql = f"insert into orders (id, note) values {', '.join(rows)}"
    assert odd in tokens.collapse(sql, session.describer.context().dialect).kept
    both(session, sql, monkeypatch)


def test_a_pattern_that_decides_something_is_not_left_out(session, monkeypatch):
    tests = ["email like 'a@example.com'"] * 300
    tests[200] = "email like 'a%'"
    assert both(session, f"select 1 from customers where {' or '.join(tests)}", monkeypatch)["leak"]


def test_a_doubt_names_its_character_in_the_whole_statement(session):
    sql = f"insert into orders (id) values {'(1),' * 3000}(1.e)"
    assert session.describe(sql).action.doubt.endswith(f"character {sql.index('1.e') + 1}")


def test_parameters_share_the_fate_of_those_that_are_kept(session, monkeypatch):
    sql = f"insert into customers (id, email, city) values {'(?, ?, ?), ' * 800}(?, 'x', ?)"
    sql += " on duplicate key update city = ?"
    values = [b"%d" % n for n in range(sql.count("?"))]
    assert both(session, sql, monkeypatch, values)["arguments"][-6:] == ("2397", "***", "2399", "2400", "2401", "2402")


PIECES = [
    *(
        "1",
        "22",
        "1.5",
        "1.",
        ".5",
        "1e",
        "1e5",
        "0x1f",
        "0b1",
        "1a",
        "?",
        "$",
        "@",
        "-",
        "-- ",
        "#",
        "/*",
        "*/",
        "/*!",
    ),
    *(
        "'",
        "''",
        "'a'",
        "'\\'",
        "\\",
        "x'1f'",
        "x'1''f'",
        "b'2'",
        "n'a'",
        "_latin1",
        '"',
        '"a"',
        "`",
        "\n",
        " ",
        "\xa0",
    ),
    *("(", ")", ",", ".", "é", "null", "a", " or ", " when ", " then ", " select ", " in ", "->"),
]
LISTS = [
    ("insert t values {}", "({}, 7)", ","),
    ("select a in ({}), 2", "{}", ","),
    ("select {} from t", "a = {}", " or "),
    ("select case {} end", "when a then {}", " "),
]
DIALECTS = [Dialect(True, 101100, frozenset(modes)) for modes in ([], ["ANSI_QUOTES"], ["NO_BACKSLASH_ESCAPES"])]


def test_what_is_left_out_is_what_the_lexer_takes_for_repeats():
    chance, count = random.Random(18), 0
    for _ in range(2000):
        (template, item, joiner), dialect = chance.choice(LISTS), chance.choice(DIALECTS)
        usual = [chance.choice(["1", "'a'", '"a"']), "".join(chance.choices(PIECES, k=chance.randint(1, 2)))]
        values = [chance.choice(usual).replace("a", chance.choice("abnx")) for _ in range(12)]
        values[chance.randrange(12)] = "".join(chance.choices(PIECES, k=chance.randint(1, 3)))
        sql = template.replace("{}", joiner.join(item.replace("{}", each) for each in values))
        if not (collapsed := tokens.collapse(sql, dialect)):
            continue
        count += 1
        kept, whole = list(tokens.scan(collapsed.kept, dialect)), list(tokens.scan(sql, dialect))
        others = [{each[:2] for each in found if each.kind not in tokens.LITERALS} for found in (kept, whole)]
        assert others[0] == others[1], sql
        assert collapsed.replaced(tokens.stars(kept, None)) == tokens.starred(sql, whole, None), sql
        texts = statement_analysis._with_repeats(collapsed, kept, dialect, None).values()
        ours = [value for text in texts for value in ([text.encode()] if isinstance(text, str) else text)]
        assert sorted(ours) == sorted(
            text.encode() for text in statement_analysis.literals_in(whole, dialect, None).values()
        ), sql
    assert count > 300


def test_rows_are_collapsed_only_where_their_places_do_not_matter():
    for head in ("select values", "insert t select values", "insert t set a = values", "insert t.values"):
        assert tokens.collapse(f"{head} (a){', (1)' * 9}", DIALECTS[0]) is None


def test_the_lexer_does_not_depend_on_where_its_windows_end(monkeypatch):
    chance = random.Random(18)
    for _ in range(1500):
        text, dialect = "".join(chance.choices([*PIECES, ";"], k=12)), chance.choice(DIALECTS)
        expected = list(tokens.scan(text, dialect)), tokens.bounds(text, 0, dialect)
        with monkeypatch.context() as patch:
            for module in (tokens, scanning):
                patch.setattr(module, "WINDOW", 8)
            assert (list(tokens.scan(text, dialect)), tokens.bounds(text, 0, dialect)) == expected, text


def test_an_upsert_may_name_the_new_value_as_django_does_on_mariadb(session):
    sql = "insert into customers (id, city) values (1, 'Natal') on duplicate key update `city` = {}(`city`)"
    action = session.describe(sql.format("VALUE")).action
    # MySQL has no such function, and refuses the statement itself.
    assert action.understood and not action.leak
    # In quotes, it is a stored function.
    assert not session.describe(sql.format("`values`")).action.understood
